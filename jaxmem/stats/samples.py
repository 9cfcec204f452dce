"""One group's scores in a test, and the same group drawn again with replacement."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxmem.core.errors import JaxmemError
from jaxmem.stats.intervals import Clusters

_RESAMPLES = 1000
_MOST_ENTRIES = 2_000_000  # of one batch of resamples


def first_invalid(scores: np.ndarray) -> int | None:
    """The place of the first NaN or +inf. A score of -inf is a probability of zero."""
    places = np.flatnonzero(~(scores < np.inf))
    return int(places[0]) if len(places) else None


@dataclass(frozen=True, eq=False)
class Sample:
    scores: np.ndarray  # log q, or a metric's values
    clusters: Clusters
    log_odds: np.ndarray | None = None  # of being a candidate, where the groups are unmatched

    @classmethod
    def of(
        cls,
        scores: ArrayLike,
        name: str,
        documents: ArrayLike | None = None,
        log_odds: ArrayLike | None = None,
    ) -> Self:
        """Checks a user's scores, which an error calls by `name`."""
        values = np.asarray(scores, np.float64)
        if values.ndim != 1:
            raise JaxmemError(f"{name} must be a flat list of scores, not of shape {values.shape}")
        if (place := first_invalid(values)) is not None:
            raise JaxmemError(
                f"{name}[{place}] is {values[place]}; a score must be finite or -inf, and not NaN"
            )
        clusters = Clusters.independent(len(values))
        if documents is not None:
            clusters = Clusters.of(documents)
        if len(clusters.of_row) != len(values):
            raise JaxmemError(f"the {len(values):,} {name} need a document each")
        return cls(values, clusters, None if log_odds is None else np.asarray(log_odds, float))

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """Highest score first."""
        return np.argsort(-self.scores, kind="stable")

    @functools.cached_property
    def descending(self) -> np.ndarray:
        return self.scores[self.order]

    def count_above(self, thresholds: np.ndarray) -> np.ndarray:
        return np.searchsorted(-self.descending, -thresholds)

    def count_at_least(self, thresholds: np.ndarray) -> np.ndarray:
        return np.searchsorted(-self.descending, -thresholds, side="right")

    def running_sums(self, values: np.ndarray) -> np.ndarray:
        """Along the last axis, entry i is the sum over the i highest-scoring rows."""
        sums = np.zeros((*values.shape[:-1], len(self) + 1), values.dtype)
        np.cumsum(values[..., self.order], axis=-1, out=sums[..., 1:])
        return sums

    def intervals(self, thresholds: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The low and the high ends of the share above each threshold."""
        return np.transpose([self.clusters.interval(self.scores > t, weights) for t in thresholds])


def resamples(*groups: Clusters) -> Iterator[list[np.ndarray]]:
    """Batches of draws of whole clusters: for each group, how often each draw has each row."""
    rng, counts = np.random.default_rng(0), [each.count for each in groups]
    batch = max(_MOST_ENTRIES // max(len(each.of_row) for each in groups), 1)
    for start in range(0, _RESAMPLES, batch):
        size = min(batch, _RESAMPLES - start)
        draws = [[_drawn(rng, count) for count in counts] for _ in range(size)]
        by_group = zip(groups, zip(*draws, strict=True), strict=True)
        yield [np.array(drawn)[:, group.of_row] for group, drawn in by_group]


def _drawn(rng: np.random.Generator, count: int) -> np.ndarray:
    return np.bincount(rng.integers(count, size=count), minlength=count)
