"""The user's data as one stream of records."""

import hashlib
import heapq
import itertools
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import AUTOMATIC, Layout
from jaxmem.core.provenance import DataRecord
from jaxmem.core.storage import absolute
from jaxmem.text.columns import ID, PREFIX, SUFFIX, Columns, Wanted, column_advice, fold
from jaxmem.text.conversations import Conversation
from jaxmem.text.files import Files
from jaxmem.text.formats import check_fits_all
from jaxmem.text.membership import Membership
from jaxmem.text.records import BLANK, Content, Pair, RawRow, Record, label_in, plain, to_record
from jaxmem.text.tables.in_memory import read_object

_BATCH_RECORDS, _BATCH_CHARACTERS = 256, 2_000_000


@dataclass(frozen=True)
class Paired:
    """Two inputs of equal length, whose rows are each other's prefixes and suffixes."""

    prefixes: "Data"
    suffixes: "Data"


@dataclass(frozen=True)
class Labelled:
    """The members among an input's rows, or the non-members. Rows keep their numbers."""

    data: "Data"
    membership: Membership


Data = str | os.PathLike | Iterable[Any] | Paired | Labelled


def paired(data: Any, suffixes: Data | None) -> Any:
    return data if suffixes is None else Paired(data, suffixes)


def files_of(data: Any) -> tuple[Any, ...]:
    """The one or two inputs that are read for it."""
    if isinstance(data, Labelled):
        return files_of(data.data)
    return (data.prefixes, data.suffixes) if isinstance(data, Paired) else (data,)


class _Records:
    """A file, a folder, a glob or a Python object, as records."""

    def __init__(
        self,
        data: Data,
        layout: Layout,
        label: str | None,
        side: str | None = None,
        membership: str | None = None,
    ):
        """`label` and `membership` name columns."""
        self._wanted, self._label, self._side = Wanted.of(layout, label, side), label, side
        self._membership = membership
        if membership:
            self._wanted = self._wanted.with_membership(membership)
        self.columns: Columns | None = None
        self.path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        self.name = self.path or ("the suffixes" if side == SUFFIX else "the data")
        self.files = None if self.path is None else Files(self.path, layout.format)
        self._raw = self.files.rows(self._wanted) if self.files else read_object(data, self._wanted)

    def __iter__(self) -> Iterator[Record]:
        has_rows = False
        for row, raw in enumerate(self._filled()):
            value = plain(raw.value)
            if not has_rows and value is not None:
                has_rows = True
                if isinstance(value, Mapping):
                    self.columns = self._wanted.require(value, raw.where)
                self._check_membership()
            record = to_record(row, raw, self.columns, self._label)
            if self._membership and isinstance(value, Mapping):
                record = replace(record, membership=label_in(value, self._membership, raw.where))
            yield record

    def _check_membership(self) -> None:
        if not (column := self._membership):
            return
        if self.columns is None:
            raise JaxmemError(f"label_column names a column, but {self.name} has no columns")
        if fold(column) in map(fold, self.columns.content):
            raise JaxmemError(f"{self.name}: {column!r} cannot hold both the texts and the labels")
        if fold(column) not in map(fold, self.columns.available):
            advice = column_advice(self.columns.available, "label_column")
            raise JaxmemError(f"{self.name}: no column of labels named {column!r}. {advice}")

    def _filled(self) -> Iterator[RawRow]:
        """Blank lines are not rows, unless to drop one would shift the pairs that follow it."""
        blanks = 0
        for raw in self._raw:
            if raw.value is not BLANK:
                yield from itertools.repeat(RawRow(raw.where, BLANK), blanks)
                yield raw
                blanks = 0
            elif self._side:
                blanks += 1

    @property
    def has_ids(self) -> bool:
        return self.columns is not None and ID in map(fold, self.columns.available)

    def describe(self) -> DataRecord:
        return {
            "path": self.path,
            "format": ", ".join(self.files.formats) if self.files else None,
            "files": len(self.files.paths) if self.files else 0,
            "columns": list(self.columns.content) if self.columns else None,
        }


class Source:
    """The data, to be read once.

    After reading, `describe` gives a fingerprint of every row's id and content. It is the same
    for any file format, compression or line ends.
    """

    def __init__(self, data: Data, layout: Layout = AUTOMATIC, label_column: str | None = None):
        self._suffixes: _Records | None = None
        self._membership: Membership | None = None
        if isinstance(data, Labelled):
            self._membership, data = data.membership, data.data
        membership = self._membership.column if self._membership else None
        if isinstance(data, Paired):
            self._input = _Records(data.prefixes, layout, label_column, PREFIX, membership)
            self._suffixes = _Records(data.suffixes, layout, label_column, SUFFIX)
            halves = self._input.files, self._suffixes.files
            check_fits_all(layout.format, [each.paths for each in halves if each])
        else:
            self._input = _Records(data, layout, label_column, None, membership)
        self.name = self._input.name
        self._digest = hashlib.sha256()
        self._rows = self._empty = 0

    def __iter__(self) -> Iterator[Record]:
        records = _pairs(self._input, self._suffixes) if self._suffixes else self._input
        for record in self._membership.rows(records, self.name) if self._membership else records:
            self._rows += 1
            self._empty += record.is_empty
            for part in (record.id, *record.parts):
                data = part.encode() if isinstance(part, str) else part.astype("<i8").tobytes()
                self._digest.update(len(data).to_bytes(8, "little") + data)
            yield record
        if self._empty < self._rows:
            return
        if self.columns and len(set(self.columns.available) - {ID}) > 1:
            column = " and ".join(map(repr, self.columns.content))
            advice = column_advice(self.columns.available)
            raise JaxmemError(f"{self.name}: {column} is empty in every row. {advice}")
        raise JaxmemError(f"{self.name}: nothing to score, as it is empty")

    @property
    def columns(self) -> Columns | None:
        """Known once a row has been read, if the rows have named columns."""
        return self._input.columns

    @property
    def content_columns(self) -> list[str]:
        inputs = filter(None, (self._input, self._suffixes))
        return [name for each in inputs if each.columns for name in each.columns.content]

    @property
    def secret(self) -> bytes:
        """The key for the sequences' hashes. It depends on every row, and is never stored."""
        digest = self._digest.copy()
        digest.update(b"secret")
        return digest.digest()

    def without_folder(self, where: str) -> str:
        """A row's place as a report may show it: from the data's own folder down."""
        files = self._input.files
        return where.removeprefix(f"{str(files.root).rstrip('/')}/") if files else where

    def describe(self) -> DataRecord:
        counts: DataRecord = {"rows": self._rows, "empty": self._empty}
        described = self._input.describe() | counts | {"fingerprint": self._digest.hexdigest()}
        if self._membership:
            described["membership"] = asdict(self._membership)
        if self.columns and self.columns.id != ID:
            described["id_column"] = self.columns.id
        if self._suffixes:
            location = absolute(self._suffixes.path)
            described["suffixes"] = self._suffixes.describe() | {"location": location}
        return described


def _pairs(prefixes: _Records, suffixes: _Records) -> Iterator[Record]:
    both = itertools.zip_longest(prefixes, suffixes)
    unequal: list[tuple[str, str]] = []
    for row, (first, second) in enumerate(both):
        if first is None or second is None:
            longer = row + 1 + sum(1 for _ in both)
            counts = (row, longer) if first is None else (longer, row)
            raise JaxmemError(
                f"{prefixes.name} has {counts[0]:,} rows and {suffixes.name} {counts[1]:,}; "
                "each prefix needs one suffix"
            )
        if first.id != second.id and prefixes.has_ids and suffixes.has_ids:
            unequal.append((first.id, second.id))
        pair = Pair.of(_half(first), _half(second), second.where)
        label = second.label if first.label is None else first.label
        yield replace(first, content=pair, label=label)
    if unequal and sorted(a for a, _ in unequal) == sorted(b for _, b in unequal):
        raise JaxmemError(
            f"{prefixes.name} and {suffixes.name} have the same ids in different orders; "
            "rows are paired by their places, so sort both alike"
        )


def _half(record: Record) -> Content:
    if isinstance(record.content, Pair | Conversation):
        raise JaxmemError(f"{record.where}: with suffixes, each row must be a text or token ids")
    return record.content


def sample(records: Iterable[Record], size: int, seed: int) -> list[Record]:
    """Draws records uniformly in one pass, and keeps their order."""
    draw = random.Random(seed).random
    return sorted(heapq.nsmallest(size, records, key=lambda _: draw()), key=lambda r: r.row)


def batched(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Enough records at a time to keep the tokenizer's threads busy, and fewer if they are long."""
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += sum(map(len, record.parts))
        if len(batch) == _BATCH_RECORDS or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
