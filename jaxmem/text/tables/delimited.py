"""CSV and TSV."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.text.columns import Wanted
from jaxmem.text.records import BLANK, RawRow
from jaxmem.text.streams import MOST_CHARACTERS, chunks, lines, too_long
from jaxmem.text.tables import header
from jaxmem.text.tables.cells import with_lists

SEPARATORS = ",;\t|"


def read_csv(path: Path, wanted: Wanted, separators: str = SEPARATORS) -> Iterator[RawRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    head = next(chunks(path), "")
    possible = [
        each
        for separator in separators
        for each in header.possible_headers(_first_rows(head, separator), separator)
    ]
    if found := header.find_header(possible, wanted, path):
        where = f"{path}, line {found.line + 1}"
        yield from with_lists(lambda: _rows(path, found), found.names, wanted, where)
    elif possible:
        raise header.no_header(possible, wanted, path)


def _first_rows(head: str, separator: str) -> header.SheetRows:
    reader, rows, line = _reader(io.StringIO(head), separator, head, strict=False), [], 0
    for cells in itertools.islice(reader, 2 * header.WITHIN):
        rows.append((line, cells))
        line = reader.line_num
    return rows


def _rows(path: Path, found: header.Header) -> Iterator[RawRow]:
    separator, names, where = found.separator, found.names, f"{path}, line {found.line + 1}"
    rest = itertools.islice(lines(path), found.line, None)
    top = next(rest)
    reader = _reader(itertools.chain([top], rest), separator, top, strict=True)
    try:
        next(reader)
        where = f"{path}, line {found.line + reader.line_num + 1}"
        for cells in reader:
            if header.is_blank(cells):
                yield RawRow(where, BLANK)
            elif len(cells) < len(names) or any(cells[len(names) :]):
                raise JaxmemError(
                    f"{where}: {len(cells)} cells under {len(names)} columns; "
                    f"quote texts that hold {separator!r} or a line break"
                )
            else:
                yield RawRow(where, dict(zip(names, cells, strict=False)))
            where = f"{path}, line {found.line + reader.line_num + 1}"
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(where) from error
        raise JaxmemError(f"{where}: broken quoting ({error})") from error


def _reader(text: Iterator[str], separator: str, head: str, *, strict: bool) -> Any:
    # A text's leading space is part of it, unless the header has one after every separator too.
    top = head.partition("\n")[0]
    spaced = top.count(separator) == top.count(f"{separator} ") > 0
    return csv.reader(text, delimiter=separator, skipinitialspace=spaced, strict=strict)
