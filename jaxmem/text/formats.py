"""A streaming reader for each kind of file."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem.errors import JaxmemError, first_line
from jaxmem.storage import on_disk
from jaxmem.text.records import TOKEN_COLUMNS, Columns, RawRow, fold, parse_json

# Takes a file, its text column, and another column that is needed. Any others may be left unread.
Reader = Callable[[Path, str | None, str | None], Iterator[RawRow]]

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_LONGEST_CELL = 2**31 - 1


def extension(path: Path) -> str:
    """A file's extension in lower case, less that of its compression."""
    return (path.with_suffix("") if path.suffix.lower() in _CODECS else path).suffix.lower()


def lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with LF ends and no byte-order mark."""
    number = 0
    try:
        stream = pa.input_stream(path.open("rb"), compression=_CODECS.get(path.suffix.lower()))
        with io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape") as text:
            for line in text:
                number += 1
                line.encode()  # a strict decoder would fail too, but could not name the line
                if "\0" in line:
                    raise UnicodeError
                yield line
    except UnicodeError as error:
        raise JaxmemError(f"{path}, line {number}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise JaxmemError(f"{path}, line {number + 1}: {first_line(error)}") from error


def read_jsonl(path: Path, text_column: str | None, also: str | None = None) -> Iterator[RawRow]:
    for number, line in enumerate(lines(path), 1):
        if not line.isspace():
            where = f"{path}, line {number}"
            value = parse_json(line, where, "one JSON object on each line")
            if isinstance(value, list) and not all(isinstance(each, int) for each in value):
                raise JaxmemError(f"{where}: expected one JSON object on each line, not an array")
            yield RawRow(where, value)


def read_delimited(path: Path, text_column: str | None, also: str | None) -> Iterator[RawRow]:
    csv.field_size_limit(_LONGEST_CELL)
    found = find_header(path, lambda names: Columns.find(names, text_column) is not None)
    for where, row in delimited_rows(path, *found):
        columns = Columns.require(row, text_column, str(path))
        for name, cell in row.items():
            if fold(name) in columns.wanted.intersection(TOKEN_COLUMNS):
                listed = ",".join(cell.strip("[] \n").replace(",", " ").split())
                row[name] = parse_json(f"[{listed}]", where, "a list of token ids")
        yield RawRow(where, row)


def find_header(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[int, str]:
    """How many lines stand above a table's header, and the separator that it uses."""
    separators = "\t" * (extension(path) == ".tsv") + _SEPARATORS
    head = itertools.islice(lines(path), _HEADER_WITHIN)
    splits = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(head)
        if line.strip()
        for separator in separators
    ]
    headers = [split for split in splits if is_header(split[2])]
    # A title is narrower than the header. With no header, the widest line names the columns.
    widest = max(headers or splits[: 3 * len(separators)], key=lambda s: len(s[2]), default=None)
    return widest[:2] if widest else (0, ",")


def delimited_rows(path: Path, skip: int, separator: str) -> Iterator[RawRow]:
    rest = itertools.islice(lines(path), skip, None)
    top = next(rest, "")
    # A text's leading space is part of it, unless the header has one after every separator too.
    spaced = top.count(separator) == top.count(f"{separator} ") > 0
    reader = csv.reader(
        itertools.chain([top], rest), delimiter=separator, skipinitialspace=spaced, strict=True
    )
    where = f"{path}, line {skip + 1}"
    try:
        header = [name.strip(' "') for name in next(reader, [])]
        if repeated := {name for name in header if name and header.count(name) > 1}:
            raise JaxmemError(f"{where}: more than one column is named {repeated.pop()!r}")
        named = max((index + 1 for index, name in enumerate(header) if name), default=0)
        where = f"{path}, line {skip + reader.line_num + 1}"
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if len(cells) < named or any(cells[named:]):
                    raise JaxmemError(
                        f"{where}: {len(cells)} cells under {named} columns; "
                        f"quote texts that hold {separator!r} or a line break"
                    )
                yield RawRow(where, dict(zip(header[:named], cells, strict=False)))
            where = f"{path}, line {skip + reader.line_num + 1}"
    except csv.Error as error:
        raise JaxmemError(f"{where}: broken quoting ({error})") from error


def read_parquet(path: Path, text_column: str | None, also: str | None) -> Iterator[RawRow]:
    try:
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            names = file.schema_arrow.names
            wanted = Columns.require(names, text_column, str(path)).wanted | {fold(also or "id")}
            batches = file.iter_batches(256, columns=[n for n in names if fold(n) in wanted])
            rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, row in enumerate(rows):
                yield RawRow(f"{path}, row {number}", dict.fromkeys(names) | row)
    except (pa.ArrowException, OSError) as error:
        raise JaxmemError(f"{path}: not a readable Parquet file ({first_line(error)})") from error


def read_npy(path: Path, text_column: str | None, also: str | None) -> Iterator[RawRow]:
    try:
        array = np.lib.format.open_memmap(on_disk(path), mode="r")
    except ValueError as error:
        raise JaxmemError(f"{path}: not a readable .npy file ({first_line(error)})") from error
    if array.ndim != 2 or array.dtype.kind not in "iu":
        raise JaxmemError(
            f"{path}: expected a 2-D array of token ids, not {array.dtype} of shape {array.shape}"
        )
    for number, ids in enumerate(np.asarray(array)):
        yield RawRow(f"{path}, row {number}", ids)


TABLE_READERS: dict[str, Reader] = {
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_jsonl,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".parquet": read_parquet,
    ".npy": read_npy,
}
