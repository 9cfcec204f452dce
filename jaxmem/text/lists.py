"""The small tables in which users list things: what to exclude, and pairs of documents."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxmem.errors import JaxmemError
from jaxmem.storage import is_remote, locate
from jaxmem.text.formats import delimited_rows, extension, find_header, read_jsonl
from jaxmem.text.records import RawRow, fold
from jaxmem.text.source import Data

CANDIDATE, CONTROL = "candidate", "control"


@dataclass(frozen=True)
class Exclusion:
    """All sequences with an id, or those whose suffix touches a range of characters."""

    reason: str
    id: str | None = None
    start: int | None = None
    end: int | None = None
    group: str | None = None


def read_exclusions(data: Data | None) -> dict[str, Exclusion]:
    """Each exclusion, by where it is written."""
    exclusions = {}
    for where, row in _rows([] if data is None else data, {"reason", "id", "start"}):
        if "reason" not in row:
            raise JaxmemError(f"{where}: every exclusion needs a reason")
        start, end = (_whole_number(row, name, where) for name in ("start", "end"))
        is_range = start is not None and end is not None and start < end
        if not is_range and ("id" not in row or (start, end) != (None, None)):
            raise JaxmemError(f"{where}: give an id, or a start and a greater end")
        group = fold(row["group"]) if "group" in row else None
        if group not in (None, CANDIDATE, CONTROL):
            raise JaxmemError(f"{where}: group must be {CANDIDATE} or {CONTROL}, not {group!r}")
        name = str(row["id"]) if "id" in row else None
        exclusions[where] = Exclusion(str(row["reason"]), name, start, end, group)
    return exclusions


def read_pairs(data: Data) -> list[tuple[Any, Any]]:
    """Documents with their controls. In a file, paths are relative to the file."""
    if not isinstance(data, str | os.PathLike):
        return [(pair[0], pair[1]) for pair in data]
    pairs = []
    for where, row in _rows(data, {"data", "document"}):
        names = row.get("data", row.get("document")), row.get("controls", row.get("control"))
        if None in names:
            raise JaxmemError(f"{where}: each row needs the columns data and controls")
        document, control = (_beside(locate(data), str(name).strip()) for name in names)
        pairs.append((document, control))
    return pairs


def _beside(table: Path, name: str) -> str:
    return name if is_remote(name) else str(table.parent / name)


def _rows(data: Data, header_names: set[str]) -> Iterator[RawRow]:
    """Rows with their names folded and their empty cells left out."""
    if not isinstance(data, str | os.PathLike):
        rows: Iterator[RawRow] = (RawRow(f"entry {i}", row) for i, row in enumerate(data))
    elif not (path := locate(data)).is_file():
        raise JaxmemError(f"no file at {path}")
    elif extension(path) in (".jsonl", ".json", ".ndjson"):
        rows = read_jsonl(path, None)
    else:
        header = find_header(path, lambda names: bool(header_names & set(map(fold, names))))
        rows = delimited_rows(path, *header)
    for where, row in rows:
        if not isinstance(row, dict):
            raise JaxmemError(f"{where}: expected named fields, such as {min(header_names)}")
        filled = {k: v for k, v in row.items() if v is not None and str(v).strip()}
        yield RawRow(where, {fold(name): value for name, value in filled.items()})


def _whole_number(row: dict[str, Any], name: str, where: str) -> int | None:
    if name not in row:
        return None
    if not (text := str(row[name]).strip().removesuffix(".0")).isdecimal():
        raise JaxmemError(f"{where}: {name} must be a whole number, not {row[name]!r}")
    return int(text)
