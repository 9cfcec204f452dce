"""The user's data as one stream of records."""

import hashlib
import heapq
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxmem.errors import JaxmemError
from jaxmem.text.files import read_files
from jaxmem.text.layout import AUTOMATIC, Layout
from jaxmem.text.records import Columns, RawRow, Record, column_advice, to_record

Data = str | os.PathLike | Iterable[Any]

_BATCH_CHARACTERS = 2_000_000


class Source:
    """A file, a folder, a glob or a Python iterable, to be read once.

    After reading, `describe` gives a fingerprint of every row's id and content. It is the same
    for any file format, compression or line ends.
    """

    def __init__(self, data: Data, layout: Layout = AUTOMATIC, label_column: str | None = None):
        self._text_column, self._label_column = layout.text_column, label_column
        self._columns: Columns | None = None
        self._digest = hashlib.sha256()
        self._rows = 0
        self.path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        self.name = self.path or "the data"
        if isinstance(data, str | os.PathLike):
            self._raw = read_files(os.fspath(data), layout.text_column, label_column)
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
            record = to_record(self._rows, raw, self._columns, self._label_column)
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

    @property
    def columns(self) -> Columns | None:
        """Known once a row has been read, if the rows have named columns."""
        return self._columns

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
