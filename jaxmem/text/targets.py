"""Targets inside a text: the matches of a regular expression."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NORTH_AMERICAN = r"(?:\+?1[ .-]?)?(?:\(\d{3}\)[ .-]?|\d{3}[ .-])\d{3}[ .-]\d{4}"
_INTERNATIONAL = r"\+[1-9](?:(?:[ .-]| ?\(|\) ?)?\d){7,14}"
# Neither may start or end inside a longer run of its own kind.
PATTERNS = {
    "phone": rf"(?a)(?<![\w+])(?<!\d[.-])(?:{_NORTH_AMERICAN}|{_INTERNATIONAL})\b(?![.-]\d)",
    "email": r"(?a)(?<![\w.%+-])\w[\w.%+-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b",
}


class Target(NamedTuple):
    start: int
    end: int
    kind: str  # the ready pattern's name, or the user's expression


def find_targets(text: str, kinds: Sequence[str], start: int = 0) -> list[Target]:
    """The matches from `start` on, in order. Of several that begin together, the longest."""
    found = [
        Target(*match.span(), kind)
        for kind in sorted(kinds)
        for match in re.compile(PATTERNS.get(kind, kind)).finditer(text, start)
        if match[0]
    ]
    return list({each.start: each for each in sorted(found)}.values())
