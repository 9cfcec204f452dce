"""Which row of a spreadsheet is its header, given that titles may stand above it."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from jaxmem.core.errors import JaxmemError
from jaxmem.text.columns import Wanted, fold, is_name

WITHIN = 50  # lines from the top

SheetRows = list[tuple[int, list[str]]]  # each row's line, counted from 0, and its cells

# A row of short words may be a header, or private data. These names show that it is a header.
_COMMON_NAMES = re.compile(
    "id|index|name|title|label|source|url|date|text|body|content|message|sentence|passage|document"
    "|article|question|answer|prompt|response|completion|instruction|input|output|prefix|suffix"
    "|code|data|control|controls|reason"
)
_QUOTABLE = re.compile(rf"{_COMMON_NAMES.pattern}|n")  # in a row that may yet be data


@dataclass(frozen=True)
class Header:
    line: int
    cells: list[str]
    below: SheetRows
    separator: str = ""

    @property
    def names(self) -> list[str]:
        """Up to the last column that has one."""
        names = [each.strip(' "\n') for each in self.cells]
        return names[: max((place + 1 for place, name in enumerate(names) if name), default=0)]

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))

    @property
    def common_names(self) -> int:
        endings = (fold(name).rpartition("_")[2] for name in self.names)
        return sum(bool(_COMMON_NAMES.fullmatch(each)) for each in endings)

    @property
    def fits(self) -> bool:
        """Whether the rows below have its shape. The last may have been cut short."""
        count = len(self.names)
        rows = [cells for _, cells in self.below]
        has_room = all(is_blank(cells[count:]) for cells in rows)
        return has_room and all(len(cells) >= count for cells in rows[:-1])

    @property
    def is_prose(self) -> bool:
        """Whether it is a sentence, such as "images, text, and audio", split at its commas."""
        is_spaced = any(each.startswith(" ") for each in self.cells[1:]) and self.separator != "|"
        has_phrase = any(" " in name for name in self.names)
        return self.names[0].isdecimal() or (is_spaced and has_phrase)


def is_blank(cells: Iterable[str]) -> bool:
    return not any(each.strip() for each in cells)


def possible_headers(rows: SheetRows, separator: str = "") -> list[Header]:
    rows = [row for row in rows if not is_blank(row[1])]
    return [
        Header(line, cells, rows[place + 1 :], separator)
        for place, (line, cells) in enumerate(rows)
        if line < WITHIN
    ]


def find_header(possible: list[Header], wanted: Wanted, where: object) -> Header | None:
    """The first row that names a wanted column, unless it is a title above a later one that does.

    Of the ways to split one line, the widest counts, and of those the first in `possible`.
    """
    top = min((each.line for each in possible), default=0)
    named = [each for each in possible if wanted.find(each.names)]
    named = [each for each in named if not _names_a_value(each, wanted)]
    named = [each for each in named if each.line == top or not _is_data(each, top, possible)]
    named.sort(key=lambda each: (each.line, -each.width))
    headers = [next(same) for _, same in itertools.groupby(named, lambda each: each.line)]
    if not headers:
        return None
    first = headers[0]
    later = next((row for row in headers[1:] if row.width > 1 and row.below and row.fits), None)
    if later is None or (first.fits and first.width > 1):
        return first
    if first.fits and first.line + 1 < later.line and not _stands_apart(later, possible):
        raise JaxmemError(
            f"{where}: line {first.line + 1} or line {later.line + 1} could be the header; "
            "remove the title, or quote the texts"
        )
    return later


def _names_a_value(row: Header, wanted: Wanted) -> bool:
    """Whether its one known name recurs in that column, as a kind of message called text would."""
    if row.width < 2 or row.common_names > 1:
        return False
    return any(
        name == cell and wanted.find([name])
        for _, cells in row.below
        if cells != row.cells and len(cells) == len(row.cells)
        for name, cell in zip(row.cells, cells, strict=True)
    )


def _is_data(row: Header, top: int, possible: list[Header]) -> bool:
    """Whether a row that names a wanted column only happens to, in a table that starts above it."""
    if row.is_prose:
        return True
    tables = [each for each in possible if each.line == top and each.fits]
    if row.width == 1 and any(map(_looks_like_header, tables)):
        return True
    is_clear = _stands_apart(row, possible) or row.common_names > 1
    return any(
        each.width > 1 and not (is_clear and each.separator == row.separator) for each in tables
    )


def _stands_apart(header: Header, possible: list[Header]) -> bool:
    return all(each.line != header.line - 1 for each in possible)


def no_header(possible: list[Header], wanted: Wanted, where: object) -> JaxmemError:
    """Lists the columns only if a row is clearly a header, since an error must hold no data."""
    tops = sorted({each.line for each in possible})[:3]
    likely = [each for each in possible if each.line in tops and _looks_like_header(each)]
    if widest := max(likely, key=lambda each: each.width, default=None):
        names = list(filter(None, widest.names))
        shown = [name if _QUOTABLE.fullmatch(fold(name)) else "" for name in names]
        if widest.common_names == len(names):
            return wanted.missing(names, where)
        if 2 * widest.common_names >= len(names) and any(shown):
            return wanted.missing(shown, where)
    advice = f", or name its column with --{wanted.flag}" if wanted.flag else ""
    return JaxmemError(
        f"{where}: no column named {wanted.described}; give the table a header{advice}"
    )


def _looks_like_header(header: Header) -> bool:
    are_names = all(map(is_name, filter(None, header.names)))
    return header.common_names > 0 and are_names and not header.is_prose
