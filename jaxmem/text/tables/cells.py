"""A spreadsheet holds only text, and so does a DataFrame read from one. Lists are parsed here."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from jaxmem.text.columns import MASK, TOKEN_COLUMNS, Wanted, fold
from jaxmem.text.records import RawRow, parse_json, plain

# NumPy writes no commas, and dots for what it leaves out. Such a cell is refused, not scored.
_IDS = re.compile(r"\s*\[(?:[\d\s,]|(?<!\d)-|\.\.\.)*+\]\s*")
_MESSAGES = re.compile(r"""(?=.*?["'](?:role|from)["']\s*:)\s*\[\s*\{.*\]\s*""", re.S)


def with_lists(
    rows: Callable[[], Iterator[RawRow]], names: list[str], wanted: Wanted, where: object
) -> Iterator[RawRow]:
    """A column is parsed if its name says that it holds ids, or if every cell is a list."""
    needed, content = wanted.among(names, where), wanted.require(names, where).content
    named = [name for name in needed if _names_ids(fold(name))]
    others = [name for name in needed if fold(name) in map(fold, content) and name not in named]
    listed = _columns_of_lists(rows(), others)
    for row in rows():
        for name in named + listed:
            if isinstance(row.value, dict) and isinstance(row.value[name], str):
                row.value[name] = _parsed(row.value[name], row.where, is_ids=name in named)
        yield row


def _names_ids(name: str) -> bool:
    return name in TOKEN_COLUMNS or name.endswith(("input_ids", MASK))


def _columns_of_lists(rows: Iterator[RawRow], names: list[str]) -> list[str]:
    """As a rule, the first row settles that there are none."""
    filled: set[str] = set()
    while names and (row := next(rows, None)):
        if isinstance(row.value, dict):
            cells = {name: row.value[name] for name in names if not _is_empty(row.value[name])}
            filled.update(cells)
            names = [name for name in names if name not in cells or _is_list(cells[name])]
    return [name for name in names if name in filled]


def _is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else plain(cell) is None


def _is_list(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_IDS.fullmatch(cell) or _MESSAGES.fullmatch(cell))


def _parsed(cell: str, where: str, *, is_ids: bool) -> Any:
    if not is_ids and not cell.strip():
        return None
    if not is_ids and not _IDS.fullmatch(cell):
        return parse_json(cell, where, "a list of messages in JSON")
    listed = ",".join(cell.strip("[] \n").replace(",", " ").split())
    return parse_json(f"[{listed}]", where, "a list of token ids")
