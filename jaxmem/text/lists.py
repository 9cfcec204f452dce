"""The small tables in which users list things: what to exclude, and pairs of documents."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxmem.core.columns import CANDIDATE, CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.provenance import DataRecord
from jaxmem.core.storage import is_remote, locate
from jaxmem.text.columns import Wanted, fold
from jaxmem.text.formats import TABLE_READERS, format_of
from jaxmem.text.records import as_name, plain
from jaxmem.text.source import Data
from jaxmem.text.tables.in_memory import is_table, read_object

_EXCLUSIONS = Wanted(
    (("reason",), ("id",), ("start",)), "id and reason", besides=("id", "start", "end", "group")
)
_PAIRS = Wanted((("data",), ("document",)), "data and controls", besides=("controls", "control"))


@dataclass(frozen=True)
class Exclusion:
    """All sequences with an id, or those whose suffix touches a range of characters."""

    reason: str
    id: str | None = None
    start: int | None = None
    end: int | None = None
    group: str | None = None


class Exclusions(dict[str, Exclusion]):
    """Each exclusion, by where it is written."""

    described: DataRecord | None = None  # their table, if one was given


def describe_list(data: Data, rows: int) -> DataRecord:
    if not isinstance(data, str | os.PathLike):
        return {"path": None, "rows": rows}
    return {"path": os.fspath(data), "format": _format(locate(data)), "rows": rows}


def _format(path: Path) -> str:
    return format_of(path) if format_of(path) in TABLE_READERS else "csv"


def read_exclusions(data: Data | None) -> Exclusions:
    exclusions = Exclusions()
    for where, row in _rows([] if data is None else data, _EXCLUSIONS):
        if "reason" not in row:
            raise JaxmemError(f"{where}: every exclusion needs a reason")
        start, end = (_whole_number(row, name, where) for name in ("start", "end"))
        is_range = start is not None and end is not None and start < end
        if not is_range and ("id" not in row or (start, end) != (None, None)):
            raise JaxmemError(f"{where}: give an id, or a start and a greater end")
        group = fold(row["group"]) if "group" in row else None
        if group not in (None, CANDIDATE, CONTROL):
            raise JaxmemError(f"{where}: group must be {CANDIDATE} or {CONTROL}")
        name = as_name(row["id"]) if "id" in row else None
        exclusions[where] = Exclusion(str(row["reason"]), name, start, end, group)
    if data is not None:
        exclusions.described = describe_list(data, len(exclusions))
    return exclusions


def read_pairs(data: Data) -> list[tuple[Any, Any]]:
    """Documents with their controls. In a file, paths are relative to the file."""
    if not isinstance(data, str | os.PathLike) and not is_table(data):
        return [(pair[0], pair[1]) for pair in data]  # type: ignore[union-attr]
    pairs = []
    for where, row in _rows(data, _PAIRS):
        names = row.get("data", row.get("document")), row.get("controls", row.get("control"))
        if None in names:
            raise JaxmemError(f"{where}: each row needs the columns data and controls")
        if isinstance(data, str | os.PathLike):
            document, control = (_beside(locate(data), str(name).strip()) for name in names)
            names = document, control
        pairs.append(names)
    return pairs


def _beside(table: Path, name: str) -> str:
    return name if is_remote(name) else str(table.parent / name)


def _rows(data: Data, wanted: Wanted) -> Iterator[tuple[str, dict[str, Any]]]:
    """Rows with their names folded and their empty cells left out."""
    if not isinstance(data, str | os.PathLike):
        rows = read_object(data, wanted, "entry")
    elif not (path := locate(data)).is_file():
        raise JaxmemError(f"no file at {path}")
    else:
        rows = TABLE_READERS[_format(path)](path, wanted)
    for where, value, _ in rows:
        if isinstance(row := plain(value), Mapping):
            cells = {fold(name): plain(each) for name, each in row.items()}
            yield where, {k: v for k, v in cells.items() if v is not None and str(v).strip()}
        elif row is not None:
            raise JaxmemError(f"{where}: expected named fields, such as {wanted.described}")


def _whole_number(row: dict[str, Any], name: str, where: str) -> int | None:
    if name not in row:
        return None
    if not (text := str(row[name]).strip().removesuffix(".0")).isdecimal():
        raise JaxmemError(f"{where}: {name} must be a whole number")
    return int(text)
