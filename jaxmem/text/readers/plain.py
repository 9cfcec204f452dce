"""The plain text that every format is brought to."""

import re
from collections.abc import Iterable

ROMAN_NUMERAL = r"(?=[ivxlc])c{0,3}(?:xc|xl|l?x{0,3})(?:ix|iv|v?i{0,3})(?<=[ivxlc])"

# Hints on where to break a line: soft hyphen, zero-width space, and the word joiner in two forms.
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")


def _tidy(paragraph: str) -> str:
    """Makes each run of spaces and tabs one space, and leaves none at the ends of a line."""
    collapsed = re.sub("  +", " ", _INVISIBLE.sub("", paragraph).replace("\t", " "))
    return collapsed.replace(" \n", "\n").replace("\n ", "\n").strip(" \n")


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    """Tidies the spaces in each, and puts an empty line between those that have any text."""
    return "\n\n".join(text for text in map(_tidy, paragraphs) if text.strip()).strip()
