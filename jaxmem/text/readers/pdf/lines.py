"""A PDF's lines of text, with their places on the page, from PDFium."""

import ctypes
import math
import re
import unicodedata
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from jaxmem.errors import JaxmemError
from jaxmem.text.readers.limits import MOST_CHARACTERS, MOST_PAGES

_LOCKED = (pdfium_c.FPDF_ERR_PASSWORD, pdfium_c.FPDF_ERR_SECURITY)

_HYPHEN = "\x02"  # PDFium puts this for a hyphen and the line end that follows it
_FRAGMENT = re.compile(rf"[^\s{_HYPHEN}][^\r\n{_HYPHEN}]*{_HYPHEN}?")
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_PLAIN = _LIGATURES | {ord(_HYPHEN): "-", 0x2010: "-", 0x2011: "-", 0xA0: " "}
_CONTROL = re.compile("[\0-\x08\x0b-\x1f]")
# After a shorter word or a number, a raised number is more likely a power.
_BEFORE_MARK = re.compile(r"""(?:[^\W\d]{3}|[.,;:!?"'”’)\]])$""")
_MARK = re.compile(r"\d+(?:,\d+)*|[*∗†‡]+")
# PDFium can lose a space that is kerned against a capital.
_KERNED = re.compile(r"(?<=[a-z.,;:!?’”])[A-Z]")


@dataclass(slots=True)
class Line:
    """Lengths are in points, along the text's own direction, and `baseline` grows downwards."""

    text: str
    page: int
    left: float
    right: float
    baseline: float
    size: float
    first_word: float  # its width
    angle: int
    marked: bool = False  # it began with a raised mark, as a footnote does


@dataclass
class Page:
    lines: list[Line]  # in the order that they are drawn, which is as a rule the reading order
    angle: int  # of most of its text
    height: float
    has_picture: bool


def read_pages(data: bytes) -> list[Page]:
    try:
        with closing(pdfium.PdfDocument(data)) as pdf:
            if len(pdf) > MOST_PAGES:
                raise JaxmemError(f"it has over {MOST_PAGES:,} pages; split it")
            pages, characters = [], 0
            for number in range(len(pdf)):
                with closing(pdf[number]) as page, closing(page.get_textpage()) as text:
                    characters += text.count_chars()
                    if characters > MOST_CHARACTERS:
                        raise JaxmemError(f"it has over {MOST_CHARACTERS:,} characters; split it")
                    pages.append(_PageReader(page, text, number).read())
            return pages
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise JaxmemError("this PDF is encrypted; save a copy with no password") from error
        raise JaxmemError("not a readable PDF: it is damaged, or of another format") from error


class _Glyph(NamedTuple):
    left: float
    right: float
    baseline: float
    size: float
    angle: int


class _PageReader:
    """Asks for the places of only a few characters in a line, since each takes several calls."""

    def __init__(self, page: pdfium.PdfPage, text: pdfium.PdfTextPage, number: int):
        self._page, self._raw, self._number = page, text.raw, number
        self._box = page.get_bbox()
        # One by one, because `get_text_range` leaves some out and so loses count.
        codes = (pdfium_c.FPDFText_GetUnicode(text.raw, i) for i in range(text.count_chars()))
        self._text = "".join(chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes)

    def read(self) -> Page:
        lines = [self._line(start, end) for start, end in self._spans()]
        angles: Counter[int] = Counter()
        for line in lines:
            angles[line.angle] += len(line.text)
        angle = max(angles, key=angles.__getitem__, default=0)
        top, bottom = self._extent(angle)
        pictures = self._page.get_objects([pdfium_c.FPDF_PAGEOBJ_IMAGE])
        has_picture = len(lines) < 5 and next(pictures, None) is not None
        return Page([line for line in lines if line.text], angle, bottom - top, has_picture)

    def _spans(self) -> list[tuple[int, int]]:
        """Each line's characters. PDFium also ends a line at some superscripts and subscripts."""
        spans: list[tuple[int, int]] = []
        last = None
        for fragment in _FRAGMENT.finditer(self._text):
            start, end = fragment.start(), fragment.start() + len(fragment[0].rstrip())
            if last and _continues(last, self._glyph(start)):
                start = spans.pop()[0]
            spans.append((start, end))
            last = self._glyph(end - 1)
        return spans

    def _line(self, start: int, end: int) -> Line:
        words = [m.span() for m in re.compile(r"\S+").finditer(self._text, start, end)]
        first, last = self._glyph(start), self._glyph(end - 1)
        # The middle of three, so that no drop capital or superscript stands for the line.
        samples = [first, self._glyph(words[len(words) // 2][1] - 1), last]
        usual = sorted(samples, key=lambda glyph: glyph.size)[1]
        first_word = self._glyph(words[0][1] - 1).right - first.left
        text, marked = self._mended(start, end, usual)
        place = first.left, last.right, usual.baseline, usual.size, first_word, usual.angle
        return Line(_plain(text), self._number, *place, marked)

    def _mended(self, start: int, end: int, usual: _Glyph) -> tuple[str, bool]:
        """A line with its lost spaces and without notes' marks, and whether it began with one."""
        characters = list(self._text[start:end])
        for capital in _KERNED.finditer(self._text, start + 1, end):
            at = capital.start()
            if self._glyph(at).left - self._glyph(at - 1).right > usual.size / 10:
                characters[at - start] = " " + capital[0]
        for mark in _MARK.finditer(self._text, start, end):
            before = self._text[max(start, mark.start() - 6) : mark.start()].rstrip()
            may_be_mark = not before or _BEFORE_MARK.search(before)
            if may_be_mark and _is_raised(self._glyph(mark.start()), usual):
                characters[mark.start() - start : mark.end() - start] = [""] * len(mark[0])
        return "".join(characters), not characters[0]

    def _glyph(self, index: int) -> _Glyph:
        matrix, box = pdfium_c.FS_MATRIX(), pdfium_c.FS_RECTF()
        x, y = ctypes.c_double(), ctypes.c_double()
        pdfium_c.FPDFText_GetMatrix(self._raw, index, matrix)
        pdfium_c.FPDFText_GetLooseCharBox(self._raw, index, box)
        pdfium_c.FPDFText_GetCharOrigin(self._raw, index, x, y)
        angle = 15 * round(math.degrees(math.atan2(matrix.b, matrix.a)) / 15)
        size = pdfium_c.FPDFText_GetFontSize(self._raw, index) * math.hypot(matrix.c, matrix.d)
        left, down = _turned(x.value, y.value, angle)
        right = max(_turned(box.left, box.top, angle)[0], _turned(box.right, box.bottom, angle)[0])
        return _Glyph(left, right, down - self._extent(angle)[0], abs(size), angle)

    def _extent(self, angle: int) -> list[float]:
        """The page's top and bottom, for text at this angle."""
        return sorted(_turned(x, y, angle)[1] for x, y in (self._box[:2], self._box[2:]))


def _turned(x: float, y: float, angle: int) -> tuple[float, float]:
    """How far a point is along, and below, a line at this angle."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return x * cos + y * sin, x * sin - y * cos


def _is_raised(glyph: _Glyph, usual: _Glyph) -> bool:
    return glyph.size < 0.9 * usual.size and glyph.baseline < usual.baseline - 0.2 * usual.size


def _continues(last: _Glyph, following: _Glyph) -> bool:
    size = max(last.size, following.size)
    return (
        last.angle == following.angle
        and abs(following.baseline - last.baseline) < 0.6 * size
        and -size < following.left - last.right < 2 * size
    )


def _plain(text: str) -> str:
    text = _CONTROL.sub("\ufffd", text.replace("\r\n", "").translate(_PLAIN))
    # PDFium gives a character past U+FFFF as two surrogates.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
