"""Data given in Python. Neither pandas nor any other library of tables is imported for it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from jaxmem.core.errors import JaxmemError
from jaxmem.text.columns import ID, Wanted, fold
from jaxmem.text.records import RawRow, as_name, plain
from jaxmem.text.tables.arrays import arrow_rows
from jaxmem.text.tables.cells import with_lists


def is_table(data: Any) -> bool:
    return hasattr(data, "columns") or isinstance(data, pa.RecordBatchReader)


def read_object(data: Any, wanted: Wanted, unit: str = "row") -> Iterator[RawRow]:
    rows = _rows(data, wanted)
    if is_table(data):
        rows = map(_with_whole_id, rows)
    return (RawRow(f"{unit} {number}", row) for number, row in enumerate(rows))


def _with_whole_id(row: dict[str, Any]) -> dict[str, Any]:
    """One gap makes pandas turn a column of integers into floats."""
    ids = [name for name in row if fold(name) == ID and isinstance(plain(row[name]), float)]
    return row | {name: as_name(row[name]) for name in ids}


def _rows(data: Any, wanted: Wanted) -> Iterable[Any]:
    if not is_table(data):
        # Iterating over a mapping would score the names of its columns.
        if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
            raise JaxmemError(
                f"data must be a path, a table or an iterable of rows, not {type(data).__name__}"
            )
        return data
    if hasattr(data, "itertuples"):  # pandas, whose other columns need not convert to Arrow
        return _pandas_rows(data, wanted)
    if not hasattr(data, "__arrow_c_stream__"):
        raise JaxmemError(f"convert the {type(data).__name__} to a pandas or Arrow table")
    reader = pa.RecordBatchReader.from_stream(data)
    return arrow_rows(reader, reader.schema.names, wanted.among(reader.schema.names, "the data"))


def _pandas_rows(frame: Any, wanted: Wanted) -> Iterator[dict[str, Any]]:
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)  # as in the file that pandas would write
    names = list(map(str, frame.columns))

    def rows() -> Iterator[RawRow]:
        for number, cells in enumerate(frame.itertuples(index=False, name=None)):
            yield RawRow(f"row {number}", dict(zip(names, cells, strict=True)))

    return (row.value for row in with_lists(rows, names, wanted, "the data"))
