"""Drop capitals, which PDFium gives as lines of their own."""

import re
from dataclasses import replace

from jaxmem.text.readers.pdf.lines import Line, Page
from jaxmem.text.readers.pdf.style import Style
from jaxmem.text.readers.pdf.words import Vocabulary

_INITIAL = re.compile(r"""["'“‘]?[^\W\d]""")
_MOST_INITIALS = 20  # on one page. More are a table of letters.


def with_initials_joined(page: Page, style: Style, vocabulary: Vocabulary) -> Page:
    initials = [n for n in page.lines if n.size > 1.8 * style.size and _INITIAL.fullmatch(n.text)]
    lines = page.lines
    for initial in initials[:_MOST_INITIALS]:
        first = next((line for line in lines if _is_beside(initial, line)), None)
        if first:
            text = vocabulary.after_initial(initial.text, first.text)
            joined = replace(first, text=text, left=initial.left)
            lines = [joined if line is first else line for line in lines if line is not initial]
    return replace(page, lines=lines)


def _is_beside(initial: Line, line: Line) -> bool:
    return (
        line.size < initial.size / 1.5
        and abs(line.left - initial.right) < line.size
        and initial.baseline - initial.size < line.baseline < initial.baseline + line.size / 2
    )
