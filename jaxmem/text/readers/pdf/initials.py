"""Drop capitals, which PDFium gives as lines of their own."""

import itertools
import re
from dataclasses import replace

from jaxmem.text.readers.pdf.lines import Line
from jaxmem.text.readers.pdf.style import Style
from jaxmem.text.readers.pdf.words import Vocabulary

_INITIAL = re.compile(r"""["'“‘]?[^\W\d]""")
_MOST_INITIALS = 20  # on one page. More are a table of letters.


def with_initials_joined(lines: list[Line], style: Style, vocabulary: Vocabulary) -> list[Line]:
    pages = itertools.groupby(lines, lambda line: line.page)
    return [line for _, page in pages for line in _join_on_page(list(page), style, vocabulary)]


def _join_on_page(lines: list[Line], style: Style, vocabulary: Vocabulary) -> list[Line]:
    initials = [n for n in lines if n.size > 1.8 * style.size and _INITIAL.fullmatch(n.text)]
    for initial in initials[:_MOST_INITIALS]:
        first = next((line for line in lines if _is_beside(initial, line)), None)
        if first:
            text = vocabulary.after_initial(initial.text, first.text)
            joined = replace(first, text=text, left=initial.left)
            lines = [joined if line is first else line for line in lines if line is not initial]
    return lines


def _is_beside(initial: Line, line: Line) -> bool:
    return (
        line.size < initial.size / 1.5
        and abs(line.left - initial.right) < line.size
        and initial.baseline - initial.size < line.baseline < initial.baseline + line.size / 2
    )
