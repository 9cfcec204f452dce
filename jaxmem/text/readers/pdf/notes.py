"""A page's footnotes, which would interrupt the paragraph that runs over its end."""

import re
from collections.abc import Iterator
from dataclasses import replace

from jaxmem.text.readers.pdf.lines import Line, PdfPage
from jaxmem.text.readers.pdf.style import Style, columns, ends_sentence

_NOTE_MARK = re.compile(r"(?:\d{1,3}\.?|[*∗†‡]+)(?: +|(?=[A-Z]))")


def split_notes(pages: list[PdfPage], style: Style) -> tuple[list[Line], list[Line]]:
    """The body, and the lines that would interrupt it: footnotes, and those at an angle."""
    body: list[Line] = []
    notes: list[Line] = []
    turned: list[Line] = []
    for page in pages:
        turned += [line for line in page.lines if line.angle != page.angle]
        for column in columns([line for line in page.lines if line.angle == page.angle]):
            end = _start_of_notes(column, style)
            body += column[:end]
            notes += _unmarked(column[end:])
    return body, notes + turned


def _start_of_notes(column: list[Line], style: Style) -> int:
    """Footnotes are the small lines under a column's body, if one of them has a mark."""
    start = len(column)
    while start and column[start - 1].size < 0.93 * style.size:
        start -= 1
    marked = any(line.marked or _NOTE_MARK.match(line.text) for line in column[start:])
    return start if start and marked else len(column)


def _unmarked(notes: list[Line]) -> Iterator[Line]:
    """Some programs set the mark before a footnote on the line, and not above it."""
    raised = any(line.marked for line in notes)
    for at, line in enumerate(notes):
        mark = _NOTE_MARK.match(line.text)
        if mark and not raised and (at == 0 or ends_sentence(notes[at - 1])):
            line = replace(line, text=line.text[mark.end() :], marked=True)
        yield line
