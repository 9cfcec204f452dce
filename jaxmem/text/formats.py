"""The formats of files, and the reader of each."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import DOCUMENT_FORMATS, Format
from jaxmem.text.columns import Wanted
from jaxmem.text.readers import read_document
from jaxmem.text.records import BLANK, RawRow
from jaxmem.text.streams import CODECS, lines, open_binary, whole_text
from jaxmem.text.tables.arrays import read_arrow, read_npy, read_parquet
from jaxmem.text.tables.delimited import SEPARATORS, read_csv
from jaxmem.text.tables.excel import read_xlsx
from jaxmem.text.tables.json_rows import read_json

TEXT = "text"

_HEAD = 10_000  # characters


def _read_lines(path: Path, wanted: Wanted) -> Iterator[RawRow]:
    for number, line in enumerate(lines(path), 1):
        yield RawRow(f"{path}, line {number}", BLANK if line.isspace() else line.removesuffix("\n"))


TABLE_READERS: dict[str, Callable[[Path, Wanted], Iterator[RawRow]]] = {
    "jsonl": read_json,
    "json": read_json,
    "csv": read_csv,
    "tsv": functools.partial(read_csv, separators="\t,;|"),
    "parquet": read_parquet,
    "arrow": read_arrow,
    "xlsx": read_xlsx,
    "npy": read_npy,
    "lines": _read_lines,
}

_TABLE_EXTENSIONS = {
    "jsonl": (".jsonl", ".ndjson", ".jsonlines", ".jl", ".ldjson", ".jsonls"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "xlsx": (".xlsx", ".xlsm"),
    "npy": (".npy",),
}
# What follows a file's real extension: compression, a shard's number, or the mark of a copy.
_TAIL = re.compile(
    rf"({'|'.join(map(re.escape, CODECS))}|\.gzip|\.bak|\.orig|\.old|~|[._-](part|of|\d+)\d*)$"
)


def format_of(path: Path, given: Format = "auto") -> str:
    """The format that was given, or else the one that the file's extension names."""
    if given != "auto":
        return given
    extension, known = _extension(path), _TABLE_EXTENSIONS | DOCUMENT_FORMATS
    return next((name for name in known if extension in known[name]), TEXT)


def _extension(path: Path) -> str:
    name = path.name.lower()
    while tail := _TAIL.search(name):
        name = name[: tail.start()]
    return Path(name).suffix


def check_fits_all(given: Format, inputs: Sequence[Sequence[Path]]) -> None:
    """Refuses a format that is meant for one input's files, and would misread another's."""
    kinds = ({_kind(format_of(path)): path for path in paths} for paths in inputs)
    alike = [each for each in kinds if len(each) == 1]  # a mixed folder names no format
    if given == "auto" or len(set().union(*alike)) < 2:
        return
    for kind, path in (item for each in alike for item in each.items()):
        if kind == TEXT:  # any other format refuses a text that is not in it
            is_misread = given == "html" and _extension(path) in (".txt", ".text", ".md")
        else:
            is_misread = kind != _kind(given)
        if is_misread:
            raise JaxmemError(
                f"--format={given} is for every input, but {path} is named as {format_of(path)} "
                "and another is not; save or name them alike"
            )


def _kind(format: str) -> str:
    """Formats that share a reader are of one kind."""
    return {"jsonl": "json", "tsv": "csv"}.get(format, format)


def read_one_text(path: Path, given: Format, wanted: Wanted) -> str:
    """A file that is not a table."""
    if (format := format_of(path, given)) != TEXT:
        with open_binary(path) as stream:
            return "\n\n".join(read_document(stream, format, str(path)))
    text = whole_text(path)
    if given == "auto" and (table := _table_in(text, wanted)):
        raise JaxmemError(
            f"{path} looks like a table; give --format={table}, or --format=text to score it whole"
        )
    return text


def _table_in(text: str, wanted: Wanted) -> str | None:
    """The format of JSON Lines, or of a table with a wanted column, if the text starts as one."""
    top = [line[0] for line in itertools.islice(re.finditer(r"\S.*", text), 2)]
    if len(top) == 2 and all(map(_is_json_object, top)):
        return "json"
    head = text[:_HEAD].lstrip()
    if re.match(r'(\[\s*)?\{\s*"', head):
        keys = re.findall(r'"([^"\\]{1,40})"\s*:', head)
        return "json" if wanted.find(keys) else None
    for separator in SEPARATORS:
        names = [name.strip('"') for name in head.partition("\n")[0].split(separator)]
        is_prose = any(name.startswith(" ") for name in names)
        if len(names) > 1 and not is_prose and wanted.find(names):
            return "csv"
    return None


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
