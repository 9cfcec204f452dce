"""Excel workbooks. A sheet gives the rows that it would give if saved as CSV."""

import functools
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jaxmem.core.errors import JaxmemError
from jaxmem.text.columns import Wanted
from jaxmem.text.records import BLANK, RawRow
from jaxmem.text.streams import unreadable
from jaxmem.text.tables import header
from jaxmem.text.tables.cells import with_lists

MOST_BYTES = 500_000_000  # unpacked: a workbook's strings are all held in memory

_NOT_CALCULATED = "\0"  # XML cannot hold this, so no cell does
_CONTROL_CHARACTER = re.compile("_x(00(?!00)[01][0-9A-F])_")  # as Excel writes one
# What openpyxl lets through from a damaged file. The XML parsers raise SyntaxErrors.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, LookupError, TypeError)


def read_xlsx(path: Path, wanted: Wanted) -> Iterator[RawRow]:
    with path.open("rb") as stream:
        try:
            yield from _rows(path, stream, wanted)
        except JaxmemError:
            raise
        except (*_DAMAGE, ValueError) as error:  # their messages may quote a cell
            raise unreadable(path, ".xlsx") from error


def _rows(path: Path, stream: BinaryIO, wanted: Wanted) -> Iterator[RawRow]:
    if sum(each.file_size for each in zipfile.ZipFile(stream).infolist()) > MOST_BYTES:
        raise JaxmemError(
            f"{path}: over the limit of {MOST_BYTES:,} bytes unpacked; save it as CSV"
        )
    values, formulas = (_workbook(stream, data_only=each) for each in (True, False))
    sheets = {
        sheet.title: (sheet, formulas[sheet.title])
        for sheet in values.worksheets
        if sheet.sheet_state == "visible"
    }
    possible = {
        title: header.possible_headers(list(itertools.islice(_cells(*pair), 2 * header.WITHIN)))
        for title, pair in sheets.items()
    }
    headers = {title: header.find_header(each, wanted, path) for title, each in possible.items()}
    tables = {title: found for title, found in headers.items() if found}
    if len(tables) > 1:
        titles = " and ".join(map(repr, tables))
        raise JaxmemError(f"{path}: the sheets {titles} each hold a table; save one on its own")
    if not tables and any(possible.values()):
        raise header.no_header(list(itertools.chain(*possible.values())), wanted, path)
    for title, found in tables.items():
        rows = functools.partial(_sheet_rows, path, sheets[title], found, wanted)
        yield from with_lists(rows, found.names, wanted, path)


def _sheet_rows(path: Path, sheet: Any, found: header.Header, wanted: Wanted) -> Iterator[RawRow]:
    names = found.names
    needed = wanted.among(names, path)
    for line, cells in itertools.islice(_cells(*sheet), found.line + 1, None):
        where, cells = f"{path}, row {line + 1}", cells + [""] * len(names)
        if any(cells[names.index(name)] == _NOT_CALCULATED for name in needed):
            raise JaxmemError(
                f"{where}: a formula with no saved value; save the file again from a "
                "spreadsheet, or as text if the cell is a text that starts with ="
            )
        is_blank = header.is_blank(cells[: len(names)])
        yield RawRow(where, BLANK if is_blank else dict(zip(names, cells, strict=False)))


def _workbook(stream: BinaryIO, *, data_only: bool) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and the like
        book = openpyxl.load_workbook(stream, read_only=True, data_only=data_only, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
    return book


def _cells(values: Any, formulas: Any) -> Iterator[tuple[int, list[str]]]:
    for line, rows in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True)):
        yield line, list(map(_as_text, *rows))


def _as_text(cell: Any, formula: Any) -> str:
    if cell.value is None:
        return _NOT_CALCULATED if formula.data_type == "f" and cell.data_type != "str" else ""
    text = _CONTROL_CHARACTER.sub(lambda code: chr(int(code[1], 16)), str(cell.value))
    return re.sub(r"\r\n?", "\n", text)
