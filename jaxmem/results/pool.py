"""A document's controls under one measure: the threshold that they set, and its test."""

import functools
from collections.abc import Iterable

import numpy as np

from jaxmem.results.groups import TOP_CONTROLS
from jaxmem.results.survey import Survey
from jaxmem.stats.census import LOG_10, Threshold, book_threshold, guarded_threshold
from jaxmem.stats.conformal import controls_needed
from jaxmem.stats.documents import (
    BlockTest,
    DocumentTest,
    PoolTest,
    block_length,
    block_margin,
    length_ratio,
    pooled_blocks,
)


class Pool:
    """One control or many. Equal documents count once, and one with no window left not at all."""

    def __init__(self, surveys: Iterable[Survey]):
        self._given = list(surveys)
        usable = (each for each in self._given if each.count)
        self.surveys = list({each.identity: each for each in usable}.values())
        self._blocks: dict[int, int] = {}  # by their length

    def __len__(self) -> int:
        return len(self.surveys)

    @property
    def name(self) -> str:
        return self.surveys[0].group.name if len(self) == 1 else self.title

    @property
    def title(self) -> str:
        return self.surveys[0].group.title if len(self) == 1 else f"{len(self):,} documents"

    @functools.cached_property
    def _lengths(self) -> np.ndarray:
        return np.array([each.characters for each in self.surveys])

    @property
    def characters(self) -> int:
        return int(self._lengths.sum())

    @property
    def removed(self) -> int:
        return sum(each.removed for each in self._given)

    @functools.cached_property
    def repetitive(self) -> int | None:
        counts = [each.repetitive for each in self.surveys]
        return None if None in counts else sum(filter(None, counts))

    @property
    def triaged(self) -> bool:
        return any(each.group.triaged for each in self.surveys)

    @property
    def log_q(self) -> np.ndarray:
        return np.concatenate([each.windows.log_q for each in self.surveys])

    @functools.cached_property
    def leading(self) -> list[Survey]:
        """The controls that have the highest scores."""
        return sorted(self.surveys, key=lambda each: -each.best)[:TOP_CONTROLS]

    def coverage(self, log_threshold: np.ndarray) -> np.ndarray:
        shares = [each.heat.coverage(log_threshold) for each in self.surveys]
        return np.average(shares, axis=0, weights=self._lengths)

    def has(self, book: Survey) -> bool:
        return any(each.identity == book.identity for each in self.surveys)

    @functools.cached_property
    def threshold(self) -> Threshold:
        return self._threshold([each.best for each in self.surveys])

    @functools.cached_property
    def threshold_before_removals(self) -> Threshold:
        return self._threshold([each.best_with_removed for each in self._given])

    def _threshold(self, maxima: list[float]) -> Threshold:
        group, suffix = self.surveys[0].group, self.surveys[0].measure.suffix
        if group.guarded:
            assert suffix
            return guarded_threshold(maxima, suffix)
        return book_threshold(maxima, group.scores.options.budget, group.scores.options.confidence)

    def test(self, book: Survey, alpha: float) -> DocumentTest:
        if len(self) >= controls_needed(alpha):
            theirs = np.array([each.best_within(book.characters) for each in self.surveys])
            lengths = np.array([each.length_in_a_pool for each in self.surveys])
            windows = np.array([each.count for each in self.surveys])
            ratio = length_ratio(book.characters, lengths, book.count, windows)
            return PoolTest(int((theirs >= book.best).sum()), len(self), ratio)
        length = block_length(max(book.window_characters, self._window_characters))
        if length not in self._blocks:
            blocks = [len(each.block_maxima(length)) for each in self.surveys]
            self._blocks[length] = pooled_blocks(blocks, self.characters, length)
        assert book.measure.suffix
        maxima = book.block_maxima(length)
        passing = maxima >= self.threshold.log + block_margin(book.measure.suffix) * LOG_10
        return BlockTest(int(passing.sum()), len(maxima), self._blocks[length], length)

    @functools.cached_property
    def _window_characters(self) -> float:
        return float(np.median([each.window_characters for each in self.surveys]))
