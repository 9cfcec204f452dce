"""Tables of typed columns: Parquet, Arrow and NumPy."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem.core.errors import JaxmemError
from jaxmem.core.storage import on_disk
from jaxmem.text.columns import Wanted
from jaxmem.text.records import RawRow
from jaxmem.text.streams import MOST_CHARACTERS, open_binary, too_long, unreadable

_ROWS_AT_ONCE = 256
_BYTES_PER_CHARACTER = 4  # at most


def read_parquet(path: Path, wanted: Wanted) -> Iterator[RawRow]:
    with _reading(path, "Parquet"), path.open("rb") as stream:
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        names = file.schema_arrow.names
        needed = wanted.among(names, path)
        _check_sizes(file.metadata, needed, path)
        batches = file.iter_batches(_ROWS_AT_ONCE, columns=needed)
        yield from _numbered(path, arrow_rows(batches, names, needed))


def _check_sizes(metadata: Any, needed: list[str], path: Path) -> None:
    """A huge row may take few bytes on disk. Where the averages show one, it is not unpacked."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        most = _BYTES_PER_CHARACTER * MOST_CHARACTERS * max(group.num_rows, 1)
        for column in map(group.column, range(group.num_columns)):
            if column.path_in_schema in needed and column.total_uncompressed_size > most:
                raise too_long(path)


def read_arrow(path: Path, wanted: Wanted) -> Iterator[RawRow]:
    """Arrow has two forms: files, as Feather writes, and streams, as `datasets` does."""
    with open_binary(path) as stream:
        is_file = stream.read(6) == b"ARROW1"
    # A file is read from its end, so only a stream can be unpacked on the way.
    with _reading(path, "Arrow"), path.open("rb") if is_file else open_binary(path) as stream:
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        names = reader.schema.names
        yield from _numbered(path, arrow_rows(batches, names, wanted.among(names, path)))


def arrow_rows(batches: Iterable[Any], names: list[str], needed: list[str]) -> Iterator[dict]:
    """Columns that are not needed keep their names, so that an error can list them."""
    unread = dict.fromkeys(names)
    for batch in batches:
        batch = batch.select(needed)
        batch.validate(full=True)  # damaged offsets would otherwise crash the process
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            yield from (unread | row for row in batch.slice(start, _ROWS_AT_ONCE).to_pylist())


def read_npy(path: Path, wanted: Wanted) -> Iterator[RawRow]:
    try:
        array = np.lib.format.open_memmap(on_disk(path), mode="r")
    except ValueError as error:  # its message would quote the file
        if "Python objects" in str(error):
            raise JaxmemError(f"{path}: holds pickled objects; save the rows as JSON") from error
        raise unreadable(path, ".npy") from error
    if (array.ndim, array.dtype.kind) not in ((2, "i"), (2, "u"), (1, "U")):
        raise JaxmemError(
            f"{path}: expected a 2-D array of token ids, not {array.dtype} of shape {array.shape}"
        )
    return _numbered(path, np.asarray(array))


def _numbered(path: Path, rows: Iterable[Any]) -> Iterator[RawRow]:
    return (RawRow(f"{path}, row {number}", row) for number, row in enumerate(rows))


@contextlib.contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise unreadable(path, kind, error) from error
