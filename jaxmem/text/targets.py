"""Targets inside a text: the matches of a regular expression."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxmem.core.errors import JaxmemError

_NORTH_AMERICAN = r"(?:\+?1[ .-]?)?(?:\(\d{3}\)[ .-]?|\d{3}[ .-])\d{3}[ .-]\d{4}"
_INTERNATIONAL = r"\+[1-9](?:(?:[ .-]| ?\(|\) ?)?\d){7,14}"
# Neither may start or end inside a longer run of its own kind.
PATTERNS = {
    "phone": rf"(?a)(?<![\w+])(?<!\d[.-])(?:{_NORTH_AMERICAN}|{_INTERNATIONAL})\b(?![.-]\d)",
    "email": r"(?a)(?<![\w.%+-])\w[\w.%+-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b",
}

# Processor time. An ordinary pattern takes under a hundredth of this for each character.
_SPARE_SECONDS, _SECONDS_PER_CHARACTER = 3.0, 5e-6


class Target(NamedTuple):
    start: int
    end: int
    kind: str  # the ready pattern's name, or the user's expression


class TimeLimit:
    """A pattern may backtrack for ever, on one text or a little on each of many."""

    def __init__(self) -> None:
        self._spare = _SPARE_SECONDS

    def spans(self, kind: str, text: str, start: int) -> list[tuple[int, int]]:
        allowed, began = self._spare + _SECONDS_PER_CHARACTER * len(text), time.process_time()
        try:
            matches = compiled(kind).finditer(text, start, timeout=max(allowed, 0))
            spans = [match.span() for match in matches]
        except (TimeoutError, MemoryError) as error:
            raise JaxmemError(
                f"target {kind!r} takes too long to match; avoid a repeat within a repeat, "
                "and a pattern that starts with .*"
            ) from error
        self._spare = min(allowed - (time.process_time() - began), _SPARE_SECONDS)
        return spans


@functools.lru_cache(maxsize=64)
def compiled(kind: str) -> Any:
    import regex  # unlike `re`, it takes a timeout

    try:
        return regex.compile(PATTERNS.get(kind, kind), regex.VERSION0)
    except (regex.error, OverflowError) as error:
        raise JaxmemError(f"target {kind!r} is not a regular expression ({error})") from error


def find_targets(
    text: str, kinds: Sequence[str], start: int = 0, limit: TimeLimit | None = None
) -> list[Target]:
    """The matches from `start` on, in order. Of several that begin together, the longest."""
    limit = limit or TimeLimit()
    found = [
        Target(first, end, kind)
        for kind in sorted(kinds)
        for first, end in limit.spans(kind, text, start)
        if first < end
    ]
    return list({each.start: each for each in sorted(found)}.values())
