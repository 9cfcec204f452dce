"""A PDF's lines of text, with their places on the page, from PDFium."""

import ctypes
import math
import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as pdfium_c

from jaxmem.core.errors import JaxmemError
from jaxmem.text.readers.pdf.letters import UNREADABLE, plain_letters

MOST_PAGES, MOST_PDF_CHARACTERS = 5_000, 20_000_000

_LOCKED = (pdfium_c.FPDF_ERR_PASSWORD, pdfium_c.FPDF_ERR_SECURITY)
_LEAST_SIZE = 0.01  # others' lengths are divided by it

_HYPHEN = "\x02"  # PDFium puts this for a hyphen and the line end that follows it
_FRAGMENT = re.compile(rf"[^ \t\r\n{_HYPHEN}][^\r\n{_HYPHEN}]*{_HYPHEN}?")
_WORD = re.compile(r"[^ \t\r\n]+")
# After a shorter word or a number, a raised number is more likely a power.
_BEFORE_MARK = re.compile(r"""(?:[^\W\d]{3}|[.,;:!?"'”’)\]])$""")
_MARK = re.compile(r"\d+|,(?=\d)|[*∗†‡]+")
# Where PDFium may lose a space: around a superscript, or where it is kerned against a capital.
_JOINT = re.compile(r"(?<=\S)\r\n(?=\S)|(?<=[a-z.,;:!?’”])(?=[A-Z])")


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
    marked: bool  # it began with a raised mark, as a footnote does
    artifact: bool  # the PDF tags it as not being content


@dataclass
class PdfPage:
    lines: list[Line]  # in the order that they are drawn, which is as a rule the reading order
    angle: int  # of most of its text
    height: float
    has_picture: bool  # and hardly any text


def read_pages(data: bytes) -> list[PdfPage]:
    try:
        with closing(pdfium.PdfDocument(data)) as pdf:
            # PDFium repairs what it can, so a truncated download would lose pages silently.
            mended = not pdfium_c.FPDF_DocumentHasValidCrossReferenceTable(pdf)
            if mended and b"%%EOF" not in data[-1024:]:
                raise JaxmemError("not a readable PDF: its end is missing")
            if len(pdf) > MOST_PAGES:
                raise JaxmemError(f"it has over {MOST_PAGES:,} pages; split it")
            _check_length(pdf)
            return [_read_page(pdf, number) for number in range(len(pdf))]
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise JaxmemError("this PDF is encrypted; save a copy with no password") from error
        raise JaxmemError("not a readable PDF: it is damaged, or of another format") from error


def _check_length(pdf: pdfium.PdfDocument) -> None:
    characters = 0
    for number in range(len(pdf)):
        with closing(pdf[number]) as page:
            characters += page.get_textpage().count_chars()
        if characters > MOST_PDF_CHARACTERS:
            raise JaxmemError(f"it has over {MOST_PDF_CHARACTERS:,} characters; split it")


def _read_page(pdf: pdfium.PdfDocument, number: int) -> PdfPage:
    with closing(pdf[number]) as page:
        found = _PageReader(page, number).read()
        if found.angle % 90 == 0 and found.angle != 90 * pdfium_c.FPDFPage_GetRotation(page):
            page.set_rotation(found.angle)  # PDFium orders only upright text well
            return _PageReader(page, number).read()
        return found


class _Glyph(NamedTuple):
    left: float
    right: float
    baseline: float
    size: float
    angle: int


class _PageReader:
    """Asks for the places of only a few characters in a line, since each takes several calls."""

    def __init__(self, page: pdfium.PdfPage, number: int):
        text = self._text_page = page.get_textpage()  # it is closed with the page
        self._page, self._raw, self._number = page, text.raw, number
        self._box = page.get_bbox()
        # One by one, because `get_text_range` leaves some out and so loses count.
        codes = (pdfium_c.FPDFText_GetUnicode(text.raw, i) for i in range(text.count_chars()))
        self._text = "".join(chr(code) if code <= 0x10FFFF else UNREADABLE for code in codes)

    def read(self) -> PdfPage:
        lines = [self._line(start, end) for start, end in self._spans()]
        angles: Counter[int] = Counter()
        for line in lines:
            angles[line.angle] += len(line.text)
        angle = max(angles, key=angles.__getitem__, default=0)
        top, bottom = self._extent(angle)
        pictures = self._page.get_objects([pdfium_c.FPDF_PAGEOBJ_IMAGE])
        has_picture = len(lines) < 5 and next(pictures, None) is not None
        return PdfPage([line for line in lines if line.text], angle, bottom - top, has_picture)

    def _spans(self) -> list[tuple[int, int]]:
        """Each line's characters. PDFium also ends a line at some superscripts and subscripts."""
        spans: list[tuple[int, int]] = []
        last = None
        for fragment in _FRAGMENT.finditer(self._text):
            start, end = fragment.start(), fragment.start() + len(fragment[0].rstrip(" \t"))
            if last and _continues(last, self._glyph(start)):
                start = spans.pop()[0]
            spans.append((start, end))
            last = self._glyph(end - 1)
        return spans

    def _line(self, start: int, end: int) -> Line:
        words = [m.span() for m in _WORD.finditer(self._text, start, end)]
        first, last = self._glyph(start), self._glyph(end - 1)
        # The middle of three, so that no drop capital or superscript stands for the line.
        samples = [first, self._glyph(words[len(words) // 2][1] - 1), last]
        usual = sorted(samples, key=lambda glyph: glyph.size)[1]
        first_word = self._glyph(words[0][1] - 1).right - first.left
        text, marked = self._mended(start, end, usual)
        place = first.left, last.right, usual.baseline, usual.size, first_word, usual.angle
        return Line(text, self._number, *place, marked, self._is_artifact(start))

    def _mended(self, start: int, end: int, usual: _Glyph) -> tuple[str, bool]:
        """A line with its lost spaces and without notes' marks, and whether it began with one."""
        characters = list(self._text[start:end])
        for joint in _JOINT.finditer(self._text, start + 1, end):
            gap = self._glyph(joint.end()).left - self._glyph(joint.start() - 1).right
            if gap > usual.size / 10:
                characters[joint.end() - start] = " " + self._text[joint.end()]
        for mark in _MARK.finditer(self._text, start, end):
            before = self._text[max(start, mark.start() - 6) : mark.start()].rstrip()
            may_be_mark = not before or mark[0] == "," or _BEFORE_MARK.search(before)
            if may_be_mark and _is_raised(self._glyph(mark.start()), usual):
                characters[mark.start() - start : mark.end() - start] = [""] * len(mark[0])
        text = "".join(characters).replace("\r\n", "").replace(_HYPHEN, "-")
        return plain_letters(text).strip(), not characters[0]

    def _is_artifact(self, index: int) -> bool:
        drawn = pdfium_c.FPDFText_GetTextObject(self._raw, index)
        for number in range(pdfium_c.FPDFPageObj_CountMarks(drawn)):
            name, size = (ctypes.c_ushort * 16)(), ctypes.c_ulong()
            mark = pdfium_c.FPDFPageObj_GetMark(drawn, number)
            pdfium_c.FPDFPageObjMark_GetName(mark, name, ctypes.sizeof(name), size)
            if bytes(name).decode("utf-16-le", "replace").rstrip("\0") == "Artifact":
                return True
        return False

    def _glyph(self, index: int) -> _Glyph:
        matrix, box = pdfium_c.FS_MATRIX(), pdfium_c.FS_RECTF()
        x, y = ctypes.c_double(), ctypes.c_double()
        pdfium_c.FPDFText_GetMatrix(self._raw, index, matrix)
        pdfium_c.FPDFText_GetLooseCharBox(self._raw, index, box)
        pdfium_c.FPDFText_GetCharOrigin(self._raw, index, x, y)
        if not math.isfinite(matrix.a + matrix.b + matrix.c + matrix.d + x.value + y.value):
            raise pdfium.PdfiumError("a character has no place")
        angle = 15 * round(math.degrees(math.atan2(matrix.b, matrix.a)) / 15) % 360
        size = pdfium_c.FPDFText_GetFontSize(self._raw, index) * math.hypot(matrix.c, matrix.d)
        left, down = _turned(x.value, y.value, angle)
        right = max(_turned(box.left, box.top, angle)[0], _turned(box.right, box.bottom, angle)[0])
        baseline = down - self._extent(angle)[0]
        return _Glyph(left, right, baseline, max(abs(size), _LEAST_SIZE), angle)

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
