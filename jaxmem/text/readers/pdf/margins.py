"""What stands around a page's body: running heads, page numbers and line numbers."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from jaxmem.text.readers.pdf.lines import Line, PdfPage
from jaxmem.text.readers.pdf.style import Style
from jaxmem.text.readers.plain import ROMAN_NUMERAL

_EDGE = 0.22  # the share of a page's height, at either end, in which a running head may stand
_MOST_ROWS = 3  # of one running head
_SURELY_RUNNING = 5  # pages. Fewer count only in a row that the body does not use.
_LEAST_LINE_NUMBERS = 5
_NUMBER = re.compile(r"\d{1,6}")
_PAGE_NUMBER = re.compile(
    rf"[-–—\[( ]*(?:page |p\. ?)?(?:\d{{1,5}}|{ROMAN_NUMERAL})(?: ?(?:of|/) ?\d+)?[-–—\]) ]*", re.I
)


def without_running_heads(pages: list[PdfPage], style: Style) -> list[PdfPage]:
    """Leaves out the lines at a page's edges that recur, number it, or are tagged as no content."""
    pages = [replace(page, lines=_without_line_numbers(page.lines)) for page in pages]
    outer = [line for page in pages for line in _outer_lines(page, style)]
    repeats = _count_repeats(outer, pages)
    least = 2 if len(pages) < 6 else 3
    # A head's words change with the chapter, but its height on the page does not.
    rows = defaultdict(list)
    for page in pages:
        for line in page.lines:
            rows[_row(line)].append(line)
    heads = {
        row
        for row, lines in rows.items()
        if sum(repeats[id(line)] >= least for line in lines) >= len(lines) / 2
    }
    running = {
        id(line)
        for line in outer
        if _row(line) in heads
        or (line.artifact and not all(each.artifact for each in pages[line.page].lines))
        or repeats[id(line)] >= _SURELY_RUNNING
        or _is_page_number(line, pages[line.page])
    }
    return [
        replace(page, lines=[line for line in page.lines if id(line) not in running])
        for page in pages
    ]


def _outer_lines(page: PdfPage, style: Style) -> Iterator[Line]:
    """Those that a gap or their size sets apart, at the top and the bottom; and any at an angle."""
    yield from (line for line in page.lines if line.angle != page.angle)
    lines = [line for line in page.lines if line.angle == page.angle]
    for distance in (lambda line: line.baseline, lambda line: page.height - line.baseline):
        inwards = sorted(lines, key=distance)
        apart, rows = 0, 0
        for count, (line, inner) in enumerate(itertools.zip_longest(inwards, inwards[1:]), 1):
            if distance(line) > _EDGE * page.height or line.size > 1.15 * style.size:
                break
            gap = distance(inner) - distance(line) if inner else page.height
            if gap < line.size / 2:  # the same row
                continue
            rows += 1
            if rows > _MOST_ROWS:
                break
            out_of_step = abs(gap - style.leading(inner or line)) > 0.3 * line.size
            if out_of_step or line.size < 0.9 * style.size:
                apart = count
        yield from (line for line in inwards[:apart] if not line.marked)


def _count_repeats(outer: list[Line], pages: list[PdfPage]) -> Counter[int]:
    """By a line's id, the number of pages that have a similar line at about the same height."""
    alike = defaultdict(list)
    for line in outer:
        at_top = line.baseline < pages[line.page].height / 2
        for key in _keys(line, at_top):
            alike[at_top, line.angle, key].append(line)
    repeats: Counter[int] = Counter()
    for lines in alike.values():
        usual = statistics.median_low(line.baseline for line in lines)
        level = [line for line in lines if abs(line.baseline - usual) < line.size]
        count = len({line.page for line in level})
        for line in level:
            repeats[id(line)] = max(repeats[id(line)], count)
    return repeats


def _keys(line: Line, at_top: bool) -> Iterator[Hashable]:
    """What a running head keeps from page to page: its words, or a number less the page's."""
    yield line.text
    words = _NUMBER.sub("", line.text)
    for number in _NUMBER.finditer(line.text):
        # At the foot, a number before other words may be a note's.
        outermost = number.end() == len(line.text) or (at_top and number.start() == 0)
        yield int(number[0]) - line.page, "" if outermost else words


def _without_line_numbers(lines: list[Line]) -> list[Line]:
    """Leaves out a column of numbers that count up, as in the margin of a pleading."""

    def first_number(item: tuple[int, Line]) -> int | None:
        at, line = item
        return int(line.text) - at if _NUMBER.fullmatch(line.text) else None

    kept = []
    for first, group in itertools.groupby(enumerate(lines), first_number):
        run = [line for _, line in group]
        if first is None or len(run) < _LEAST_LINE_NUMBERS:
            kept += run
    return kept


def _row(line: Line) -> tuple[int, int]:
    return line.angle, round(line.baseline / 2)


def _is_page_number(line: Line, page: PdfPage) -> bool:
    """Whether it is a lone number in the margin. One at the top of the body is a chapter's."""
    if not _PAGE_NUMBER.fullmatch(line.text):
        return False
    lowest = max(each.baseline for each in page.lines if each.angle == line.angle)
    return line.baseline < 0.08 * page.height or line.baseline > max(lowest - 1, page.height / 2)
