"""The text of a PDF. It holds only characters and their places, so paragraphs are inferred."""

from jaxmem.core.errors import JaxmemError
from jaxmem.text.readers.pdf.initials import with_initials_joined
from jaxmem.text.readers.pdf.letters import UNREADABLE
from jaxmem.text.readers.pdf.lines import read_pages
from jaxmem.text.readers.pdf.margins import without_running_heads
from jaxmem.text.readers.pdf.notes import split_notes
from jaxmem.text.readers.pdf.paragraphs import find_paragraphs
from jaxmem.text.readers.pdf.style import Style
from jaxmem.text.readers.pdf.words import Vocabulary
from jaxmem.text.readers.plain import join_paragraphs

MOST_BYTES = 500_000_000  # with its pictures
SIGNATURES = (b"%PDF",)

_MOST_UNREADABLE = 0.05  # of the characters. A formula's large brackets are often among them.


def read(data: bytes) -> list[str]:
    """The body, then the footnotes and whatever is set at an angle to the body."""
    pages = read_pages(data)
    style = Style.of(pages)
    pages = without_running_heads(pages, style)
    scans = sum(page.has_picture and not page.lines for page in pages)
    if scans > len(pages) / 2 or not any(page.lines for page in pages):
        bare = sum(not page.lines for page in pages)
        raise JaxmemError(
            f"this PDF has no text layer on {bare:,} of its {len(pages):,} pages; run OCR on it"
        )
    body, notes = split_notes(pages, style)
    vocabulary = Vocabulary(line.text for line in body + notes)
    body = with_initials_joined(body, style, vocabulary)
    paragraphs = find_paragraphs(body, style) + find_paragraphs(notes, style)
    text = join_paragraphs(map(vocabulary.join, paragraphs))
    if text.count(UNREADABLE) > _MOST_UNREADABLE * len(text):
        raise JaxmemError("this PDF's fonts do not say which letters they draw; run OCR on it")
    return [text]
