"""The user's data as one stream of records."""

import glob
import hashlib
import heapq
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxmem.errors import JaxmemError
from jaxmem.text.formats import TABLE_READERS, extension, lines
from jaxmem.text.records import Columns, RawRow, Record, column_advice, to_record

Data = str | os.PathLike | Iterable[Any]

_BATCH_CHARACTERS = 2_000_000


class Source:
    """A file, a folder, a glob or a Python iterable, to be read once.

    After reading, `describe` gives a fingerprint of every row's id and content. It is the same
    for any file format, compression or line ends.
    """

    def __init__(self, data: Data, text_column: str | None = None):
        self._text_column = text_column
        self._columns: Columns | None = None
        self._digest = hashlib.sha256()
        self._rows = 0
        self.path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        self.name = self.path or "the data"
        if isinstance(data, str | os.PathLike):
            self._raw = _read_files(*find_files(os.fspath(data)), text_column)
        elif isinstance(data, Mapping) or hasattr(data, "columns") or not hasattr(data, "__iter__"):
            # Iterating over these would score the names of their columns.
            raise JaxmemError(f"data must be a path or an iterable of rows, not {type(data)}")
        else:
            self._raw = (RawRow(f"row {row}", value) for row, value in enumerate(data))

    def __iter__(self) -> Iterator[Record]:
        empty = True
        for raw in self._raw:
            if self._rows == 0 and isinstance(raw.value, Mapping):
                self._columns = Columns.require(raw.value, self._text_column, raw.where)
            record = to_record(self._rows, raw, self._columns)
            self._rows += 1
            for part in (record.id, *record.parts):
                data = part.encode() if isinstance(part, str) else part.astype("<i8").tobytes()
                self._digest.update(len(data).to_bytes(8, "little") + data)
            empty = empty and not any(map(len, record.parts))
            yield record
        if empty and self._columns and len(set(self._columns.available) - {"id"}) > 1:
            column = " and ".join(map(repr, self._columns.content))
            advice = column_advice(self._columns.available)
            raise JaxmemError(f"{self.name}: {column} is empty in every row. {advice}")
        if empty:
            raise JaxmemError(f"{self.name}: nothing to score, as it is empty")

    def describe(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "columns": list(self._columns.content) if self._columns else None,
            "rows": self._rows,
            "fingerprint": self._digest.hexdigest(),
        }


def sample(records: Iterable[Record], size: int, seed: int) -> list[Record]:
    """Draws records uniformly in one pass, and keeps their order."""
    draw = random.Random(seed).random
    return sorted(heapq.nsmallest(size, records, key=lambda _: draw()), key=lambda r: r.row)


def batched(records: Iterable[Record], most: int = 256) -> Iterator[list[Record]]:
    """Enough records at a time to keep the tokenizer's threads busy, and fewer if they are long."""
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += sum(map(len, record.parts))
        if len(batch) == most or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def find_files(pattern: str) -> tuple[Path, list[Path]]:
    """The files that a path, a folder or a glob names, and the folder that holds them all."""
    # Unlike Path's methods, these do not raise on a long text that was passed by mistake.
    if os.path.isfile(pattern):  # noqa: PTH113
        return Path(pattern).parent, [Path(pattern)]
    is_folder = os.path.isdir(pattern)  # noqa: PTH112
    search = f"{glob.escape(pattern)}/**" if is_folder else pattern
    found = map(Path, glob.iglob(search, recursive=True))  # noqa: PTH207 (absolute patterns)
    files = sorted(path for path in found if path.is_file())
    if not files:
        raise JaxmemError(f"no file at {pattern[:120]!r} (in Python, give texts in a list)")
    return Path(pattern if is_folder else os.path.commonpath([f.parent for f in files])), files


def _read_files(root: Path, files: list[Path], text_column: str | None) -> Iterator[RawRow]:
    tables = [path for path in files if extension(path) in TABLE_READERS]
    if tables and (other := next((p for p in files if extension(p) not in TABLE_READERS), None)):
        raise JaxmemError(
            f"{tables[0]} is a table but {other} is a text; name one kind with a glob"
        )
    for path in files:
        if tables:
            yield from TABLE_READERS[extension(path)](path, text_column)
        else:
            name, text = path.relative_to(root).as_posix(), "".join(lines(path))
            yield RawRow(str(path), {"id": name, text_column or "text": text})
