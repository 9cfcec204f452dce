"""The census of one document: a threshold from its control, and the characters above it.

Scores are natural logs, and a span of characters excludes its end.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxmem.core.errors import JaxmemError
from jaxmem.stats.extraction import as_log_probs, least_log_prob

LOG_10 = math.log(10)
FLOOR_PER_TOKEN = -0.4  # log10 of a guarded τ's floor, for each token of the suffix


class Threshold(NamedTuple):
    log: float
    measured: bool  # False: the control scored too low to set it, so the floor or the budget did


def book_threshold(control: ArrayLike, budget: float = 1e5, confidence: float = 0.95) -> Threshold:
    """τ(book) as published: the control's highest score, rounded up to a power of ten.

    If that is zero, τ is the least probability that the budget reaches.

    Args:
        control: the natural log of the score of each of the control's windows.
        budget: the number of queries.
        confidence: the chance with which a suffix must appear within them.

    Example:
        >>> round(jaxmem.stats.book_threshold(np.log([3e-28])).log / np.log(10))
        -27
    """
    if (highest := _highest_rounded_up(control)) == -math.inf:
        return Threshold(least_log_prob(budget, confidence), measured=False)
    return Threshold(highest, measured=True)


def log_floor(suffix: int, per_token: float = FLOOR_PER_TOKEN) -> float:
    return round(per_token * suffix, 9) * LOG_10


def guarded_threshold(control: ArrayLike, suffix: int) -> Threshold:
    """τ(book) with a floor of 10^(-0.4 × suffix tokens), so that it never falls as scores rise.

    >>> round(guarded_threshold([math.log(3e-28)], suffix=50).log / LOG_10)
    -20
    """
    highest, floor = _highest_rounded_up(control), log_floor(suffix)
    return Threshold(max(highest, floor), measured=highest >= floor)


def _highest_rounded_up(control: ArrayLike) -> float:
    if not (scores := as_log_probs(control)).size:
        raise JaxmemError("the control has no windows left, so there is no threshold")
    highest = float(scores.max())
    return max(float(np.ceil(highest / LOG_10 - 1e-12)) * LOG_10, highest)


def margin(log_q: ArrayLike, log_threshold: float) -> np.ndarray:
    """log10(score / τ)."""
    return (np.asarray(log_q) - log_threshold) / LOG_10


def merge_spans(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The union of spans, as separate spans in order."""
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    opens = np.append(True, start[1:] > reach[:-1])[: len(start)]
    return start[opens], reach[np.roll(opens, -1)]


@dataclass(frozen=True)
class HeatMap:
    """The best score that spans each character, as runs of characters that share it.

    Args:
        edges: where each run starts, and where the last one ends.
        best: the natural log of each run's score.
        characters: the document's length, less what was left out.

    Example:
        >>> heat = jaxmem.stats.HeatMap.paint([0, 20], [30, 50], [-1.0, -60.0], characters=100)
        >>> heat.coverage([-10, -70]).tolist()
        [0.3, 0.5]
    """

    edges: np.ndarray
    best: np.ndarray
    characters: int

    @classmethod
    def paint(cls, start: ArrayLike, end: ArrayLike, log_q: ArrayLike, characters: int) -> Self:
        """From each suffix's span of characters and its log score."""
        start, end, log_q = np.asarray(start), np.asarray(end), as_log_probs(log_q)
        shows = (log_q > -np.inf) & (start < end)
        edges, places = np.unique(np.stack([start[shows], end[shows]]), return_inverse=True)
        (first, last), log_q = places.reshape(2, -1), log_q[shows]
        # Two blocks of 2^level runs cover a span. Each level then hands its scores to its halves.
        levels = np.frexp(last - first)[1] - 1
        best = np.full(max(len(edges) - 1, 0), -np.inf)
        for level in range(levels.max(initial=-1), -1, -1):
            size, here = 1 << level, levels == level
            best[size:] = np.maximum(best[size:], best[:-size])
            np.maximum.at(best, first[here], log_q[here])
            np.maximum.at(best, last[here] - size, log_q[here])
        return cls(edges if len(edges) else np.zeros(1, int), best, characters)

    @functools.cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(-self.best)
        return -self.best[order], np.append(0, np.diff(self.edges)[order].cumsum())

    def coverage(self, log_threshold: ArrayLike) -> np.ndarray:
        """The share of characters in some suffix that scores strictly above each threshold."""
        scores, covered = self._ranked
        return covered[np.searchsorted(scores, -np.asarray(log_threshold))] / self.characters

    def passages(self, log_threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start, end and best score of each separate run of characters above the threshold."""
        above = self.best > log_threshold
        start, end = merge_spans(self.edges[:-1][above], self.edges[1:][above])
        return start, end, self.best_within(start, end)

    def best_within(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The best score in each span."""
        padded = np.concatenate([[-np.inf], self.best, [-np.inf, -np.inf]])
        bounds = np.searchsorted(self.edges, start, "right"), np.searchsorted(self.edges, end) + 1
        return np.maximum.reduceat(padded, np.stack(bounds, axis=1).ravel())[::2]
