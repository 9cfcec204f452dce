"""Targets inside a text: the matches of a regular expression."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from jaxmem.core.errors import JaxmemError
from jaxmem.core.patterns import compiled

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
