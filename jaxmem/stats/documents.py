"""The p-value of a whole document: could text that the model never saw have scored like this?"""

import bisect
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from jaxmem.stats.conformal import as_written, is_significant

BLOCK = 1000  # characters
_ROOM = 1.25  # a block is at least this many times as long as a typical window
_OVERLAP = 1.5  # overlapping windows are far from independent, so their count overstates a length
_LEAST_P = 1e-300  # a smaller one is stated as this, which is still a valid p-value


def block_length(window_characters: float) -> int:
    return BLOCK * max(math.ceil(_ROOM * window_characters / BLOCK), 1)


def block_margin(suffix: int) -> float:
    """The powers of ten above τ at which a window counts. They absorb differences between books."""
    return suffix / 10


def block_maxima(start: np.ndarray, end: np.ndarray, log_q: np.ndarray, length: int) -> np.ndarray:
    """The best score of each block that has a window wholly inside it."""
    inside = start // length == (end - 1) // length
    blocks, block = np.unique(start[inside] // length, return_inverse=True)
    best = np.full(len(blocks), -np.inf)
    np.maximum.at(best, block, log_q[inside])
    return best


def pooled_blocks(blocks: list[int], characters: int, length: int) -> int:
    """The blocks of several controls. Many scraps count for no more than their total length."""
    return blocks[0] if len(blocks) == 1 else min(sum(blocks), math.ceil(characters / length))


@dataclass(frozen=True)
class BlockTest:
    """The chance that the k best of m + n exchangeable blocks are all among the document's m.

    >>> BlockTest(passing=2, blocks=3, control_blocks=7).p_value == 3 / 10 * 2 / 9
    True
    """

    passing: int  # k: the document's blocks with a window that clears τ by the margin
    blocks: int  # m
    control_blocks: int  # n
    block_length: int = BLOCK

    name: ClassVar[str] = "block"
    basis: ClassVar[str] = "conditional"

    @property
    def p_value(self) -> float:
        return self._p_value(self.control_blocks)

    def _p_value(self, control_blocks: int) -> float:
        left = self.blocks - np.arange(self.passing)
        return max(math.prod((left / (left + control_blocks)).tolist()), _LEAST_P)

    def passing_needed(self, level: float) -> int:
        """The least k that gives p ≤ level; over m if none does."""
        left = self.blocks - np.arange(self.blocks)
        p_values = np.cumprod(left / (left + self.control_blocks))
        return 1 + int((~is_significant(p_values, level)).sum())

    def characters_needed(self, level: float, present: int) -> int | None:
        """The length of control that gives p ≤ level, if it leaves τ as it is. None at k = 0.

        With a long stride or many copies, the `present` characters have few blocks that count.
        """
        if not self.passing:
            return None

        def suffices(control_blocks: int) -> bool:
            return bool(is_significant(self._p_value(control_blocks), level))

        enough = bisect.bisect_left(range(math.ceil(self.blocks / level)), True, lo=1, key=suffices)
        blocks_for_each = max(round(present / max(self.control_blocks, 1) / self.block_length), 1)
        more = (enough - self.control_blocks) * blocks_for_each * self.block_length
        return max(present + more, self.block_length)


def length_ratio(length: int, lengths: np.ndarray, windows: int, theirs: np.ndarray) -> float:
    """A document's length over its controls' mean, once they are cut to it.

    A control little longer than a window has far fewer of them than its length implies. The
    counts of windows then decide.
    """
    by_length = length / np.minimum(lengths, length).mean()
    by_windows = windows / np.minimum(theirs, windows).mean() if windows else 0
    return float(max(by_length, by_windows / _OVERLAP))


@dataclass(frozen=True)
class PoolTest:
    """The conformal p-value of the document's best window among the best of each control."""

    as_high: int  # controls whose best window is at least as good
    controls: int
    length_ratio: float

    name: ClassVar[str] = "pool"
    basis: ClassVar[str] = "certified"

    @property
    def p_value(self) -> float:
        return min(self.length_ratio * (1 + self.as_high) / (self.controls + 1), 1.0)

    def controls_needed(self, level: float) -> int:
        """How many controls of these lengths give p ≤ level, if no more of them score as high."""
        ratio = Fraction(self.length_ratio).limit_denominator(10**9)
        return math.ceil(ratio * (1 + self.as_high) / as_written(level)) - 1


DocumentTest = BlockTest | PoolTest
