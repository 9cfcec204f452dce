"""One group's scores in a test, and the same group drawn again with replacement."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxmem.stats.intervals import Clusters

_RESAMPLES = 1000
_MOST_ENTRIES = 2_000_000  # of one batch of resamples


@dataclass(frozen=True, eq=False)
class Sample:
    log_q: np.ndarray
    clusters: Clusters
    log_odds: np.ndarray | None = None  # of being a candidate, where the groups are unmatched

    def __len__(self) -> int:
        return len(self.log_q)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """Highest score first."""
        return np.argsort(-self.log_q, kind="stable")

    @functools.cached_property
    def descending(self) -> np.ndarray:
        return self.log_q[self.order]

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
        return np.transpose([self.clusters.interval(self.log_q > t, weights) for t in thresholds])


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
