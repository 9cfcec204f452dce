"""A library's tables of scores, which wait on disk and are read as they are needed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from jaxmem.core.provenance import Provenance
from jaxmem.core.recent import HELD, recent
from jaxmem.core.storage import scratch_file, writing_scratch
from jaxmem.results.groups import Group
from jaxmem.results.scores import Scores

ByteRange = tuple[int, int]  # a table's first byte, and its size


def shelved(groups: Iterable[Group], count: int) -> tuple[Group, ...]:
    """Takes `count` groups one at a time. If they are many, none of their tables is held."""
    if count <= HELD:
        return tuple(groups)
    shelf = Shelf()
    return tuple(replace(each, scores=ShelvedScores.of(each.scores, shelf)) for each in groups)


class Shelf:
    """Tables in a temporary file that has no name."""

    def __init__(self, contents: bytes = b""):
        self._file = scratch_file(self)
        with writing_scratch():
            self._file.write(contents)

    def put(self, table: pa.Table) -> ByteRange:
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        with writing_scratch():
            place = self._file.seek(0, 2), self._file.write(sink.getvalue())
            self._file.flush()
        return place

    def get(self, place: ByteRange) -> pa.Table:
        self._file.seek(place[0])
        return pa.ipc.open_stream(self._file.read(place[1])).read_all()

    def __reduce__(self) -> tuple[Any, ...]:
        """The first host sends a finished run to the others."""
        self._file.seek(0)
        return Shelf, (self._file.read(),)


class ShelvedScores(Scores):
    _shelf: Shelf
    _place: ByteRange

    def __init__(self, shelf: Shelf, place: ByteRange, provenance: Provenance):
        vars(self).update(_shelf=shelf, _place=place, provenance=provenance)

    @classmethod
    def of(cls, scores: Scores, shelf: Shelf) -> Scores:
        if isinstance(scores, cls):
            return scores
        return cls(shelf, shelf.put(scores.table), scores.provenance)

    @recent
    def table(self) -> pa.Table:
        return self._shelf.get(self._place)

    def derived(self, table: pa.Table | None, provenance: Provenance) -> Scores:
        place = self._place if table is None else self._shelf.put(table)
        return ShelvedScores(self._shelf, place, provenance)
