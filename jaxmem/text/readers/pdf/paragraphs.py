"""Which of a PDF's line ends are the author's, and which only the page's."""

import itertools
import re
from dataclasses import dataclass

from jaxmem.text.readers.pdf.lines import Line
from jaxmem.text.readers.pdf.style import (
    Style,
    columns,
    ends_sentence,
    is_below,
    is_flush,
    same_size,
)
from jaxmem.text.readers.pdf.words import UNSPACED

_NEIGHBOURS = 4  # lines on either side, which show where the margins are
_BULLET = re.compile("[•◦▪▫●○■‣\uf0a7\uf0b7] *")
_ITEM = re.compile(rf"{_BULLET.pattern}|\(?(?:\d{{1,3}}|[a-z]|[ivx]{{1,5}})[.)] ")
# Lengths, as multiples of the font's size.
_LEAST_GAP = 0.2
_LEAST_FIGURE = 4
_LONGEST_WORD = 8
_LONGEST_VERSE = 26  # about 60 characters


@dataclass(frozen=True, slots=True)
class _Placed:
    line: Line
    indent: float  # from its column's left margin
    room: float  # to the right margin
    flush: bool  # it ends where a line next to it does, as in justified text


def find_paragraphs(lines: list[Line], style: Style) -> list[list[str]]:
    """Each paragraph's lines. Those of verse come as one, with their line ends."""
    blocks: list[list[_Placed]] = []
    for column in columns(lines):
        for placed in _place(column, style):
            if not blocks or _is_apart(blocks[-1][-1], placed, style):
                blocks.append([])
            blocks[-1].append(placed)
    return [paragraph for block in blocks for paragraph in _split(block, style)]


def _place(column: list[Line], style: Style) -> list[_Placed]:
    placed = []
    margin = min(line.left for line in column)
    for at, line in enumerate(column):
        near = column[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1]
        near = [each for each in near if each is line or same_size(each, line)]
        right = max(max(n.right for n in near), min(n.left for n in near) + style.width)
        beside = column[max(at - 1, 0) : at] + column[at + 1 : at + 2]
        wide = line.right - line.left > style.width / 2
        flush = style.justified and wide and any(is_flush(line, each) for each in beside)
        placed.append(_Placed(line, line.left - margin, right - line.right, flush))
    return placed


def _is_apart(above: _Placed, below: _Placed, style: Style) -> bool:
    """Whether a gap, another font size or a note's mark lies between two lines."""
    a, b = above.line, below.line
    gap = (b.baseline - a.baseline - style.leading(a)) / a.size if is_below(a, b) else None
    if _runs_on(above, below):
        return gap is not None and _LEAST_GAP < gap < _LEAST_FIGURE
    if not same_size(a, b) or b.marked:
        return True
    # No gap shows at the end of a column.
    return _ends_early(above, below, style) if gap is None else gap > _LEAST_GAP


def _runs_on(above: _Placed, below: _Placed) -> bool:
    """Whether the words themselves show a wrap, which counts for more than sizes and indents."""
    a, b = above.line, below.line
    if ends_sentence(a) or not b.text[0].islower() or _ITEM.match(b.text) or b.marked:
        return False
    full = above.room < min(b.first_word + a.size, _LONGEST_WORD * a.size) and a.text[-1] != ";"
    return (full or a.text[-1] == "-") and min(a.size, b.size) > 0.7 * max(a.size, b.size)


def _split(block: list[_Placed], style: Style) -> list[list[str]]:
    if _is_verse(block, style):
        return [["\n".join(placed.line.text for placed in block)]]
    paragraphs: list[list[str]] = []
    for at, placed in enumerate(block):
        if at and not _starts_paragraph(block, at, len(paragraphs[-1]) == 1, style):
            paragraphs[-1].append(placed.line.text)
        else:
            bullet = _BULLET.match(placed.line.text)
            paragraphs.append([placed.line.text[bullet.end() if bullet else 0 :]])
    return paragraphs


def _is_verse(block: list[_Placed], style: Style) -> bool:
    """Whether no line was wrapped, as in a stanza or an address."""
    return not any(_ITEM.match(placed.line.text) for placed in block) and all(
        _ends_early(a, b, style) or (_is_narrow(a) and b.line.text.lstrip("\"'“‘(")[:1].isupper())
        for a, b in itertools.pairwise(block)
    )


def _is_narrow(placed: _Placed) -> bool:
    line = placed.line
    return not placed.flush and line.right - line.left < _LONGEST_VERSE * line.size


def _starts_paragraph(block: list[_Placed], at: int, second: bool, style: Style) -> bool:
    """`second` says that the line above is the first of its paragraph."""
    above, this = block[at - 1], block[at]
    if _runs_on(above, this):
        return False
    if _ends_early(above, this, style) or _BULLET.match(this.line.text):
        return True
    ended, item = ends_sentence(above.line), _ITEM.match(this.line.text)
    shift, least = this.indent - above.indent, 0.6 * this.line.size
    if not second:
        if abs(shift) > least and (ended or item):
            return True
        return shift > least and not this.line.text[:1].islower()
    # Either of a paragraph's first two lines may be the more indented.
    if abs(shift) > least:
        return False
    if item and _ITEM.match(above.line.text):
        return True
    goes_on = at + 1 < len(block) and not _ends_early(this, block[at + 1], style)
    quoted = goes_on and block[at + 1].indent > this.indent - least
    return this.indent > least and not quoted and (ended or above.room > style.width / 3)


def _ends_early(above: _Placed, below: _Placed, style: Style) -> bool:
    """Whether the line above had room for the next word, so that it was not wrapped."""
    a, b = above.line, below.line
    word = b.size if UNSPACED.match(b.text) else b.first_word
    if above.flush or _runs_on(above, below):
        return False
    if style.justified:
        return above.room > (a.size if ends_sentence(a) else word + a.size)
    # Lines that were wrapped by hand, or that are set in from the right, can fall well short.
    if b.text[:1].islower():
        return above.room > word + style.width / 3
    return above.room > word + (a.size / 2 if ends_sentence(a) else style.width / 6)
