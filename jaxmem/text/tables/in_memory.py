"""Data given in Python. Neither pandas nor any other library of tables is imported for it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from jaxmem.errors import JaxmemError
from jaxmem.text.columns import Wanted
from jaxmem.text.records import RawRow
from jaxmem.text.tables.arrays import arrow_rows


def is_table(data: Any) -> bool:
    return hasattr(data, "columns") or isinstance(data, pa.RecordBatchReader)


def read_object(data: Any, wanted: Wanted, unit: str = "row") -> Iterator[RawRow]:
    return (RawRow(f"{unit} {number}", row) for number, row in enumerate(_rows(data, wanted)))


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
    wanted.among(names, "the data")  # refuses a table that lacks a column, or repeats one
    return (dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None))
