"""95% intervals for a share, where rows may be copies of each other or come from one document."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Ends = tuple[np.ndarray, np.ndarray]

_STRETCH = 2000  # characters: far longer than a window, so that stretches are nearly independent
_MOST_STRETCHES = 50


def clopper_pearson(count: ArrayLike, total: ArrayLike, level: float = 0.95) -> Ends:
    """The exact two-sided interval for a binomial proportion. Counts need not be whole."""
    hits, tail = np.asarray(count), (1 - level) / 2
    misses = np.asarray(total) - hits
    low = special.betaincinv(np.where(hits > 0, hits, 1), misses + 1, tail)
    high = special.betaincinv(hits + 1, np.where(misses > 0, misses, 1), 1 - tail)
    return np.where(hits > 0, low, 0.0), np.where(misses > 0, high, 1.0)


def effective_size(weights: np.ndarray) -> float:
    """(Σw)² / Σw²: how many equal, independent draws the weighted ones are worth (Kish)."""
    return float(weights.sum() ** 2 / np.square(weights, dtype=float).sum())


def stretch_length(characters: int) -> int:
    """Overlapping windows are clustered by the stretch of their document in which they start."""
    return -(-characters // min(max(characters // _STRETCH, 1), _MOST_STRETCHES))


def clustered_interval(
    hits: np.ndarray, sizes: np.ndarray, most_size: float, level: float = 0.95
) -> Ends:
    """For `hits.sum() / sizes.sum()`, where only whole clusters are independent.

    It is Clopper-Pearson's at the size p (1 - p) / variance, or at `most_size` if that is less.
    """
    share, count = min(hits.sum() / sizes.sum(), 1), np.count_nonzero(sizes)
    scatter = np.square(hits - share * sizes).sum() / sizes.sum() ** 2
    variance = scatter * count / max(count - 1, 1)
    size = min(share * (1 - share) / variance, most_size) if variance else most_size
    low, high = clopper_pearson(share * size, size, level)
    # The variance knows nothing of a rare kind of cluster that the sample missed, such as a
    # document that is memorized throughout. Without this, such intervals cover as little as 77%.
    _, missed = clopper_pearson(0, effective_size(sizes), level)
    return np.minimum(low, share * (1 - missed)), np.maximum(high, share + missed * (1 - share))


@dataclass(frozen=True, eq=False)
class Clusters:
    """Sorts rows into sets that are independent of each other."""

    of_row: np.ndarray  # numbered from 0
    size: float  # the effective number of rows, allowing for copies alone
    by_document: bool  # whether some document has several rows
    plain: bool = False  # whether intervals take the rows as independent all the same

    @classmethod
    def independent(cls, rows: int) -> Self:
        return cls(np.arange(rows), rows, by_document=False)

    @classmethod
    def of(cls, documents: ArrayLike, sequences: ArrayLike | None = None) -> Self:
        """Takes a name for each row's document, and one that equal sequences share."""
        names, document = np.unique(documents, return_inverse=True)
        by_document = len(names) < len(document)
        if sequences is None or not len(document):
            return cls(document, len(document), by_document)
        _, first, sequence, copies = np.unique(
            sequences, return_index=True, return_inverse=True, return_counts=True
        )
        # Every copy goes with the document in which its sequence first appears.
        _, of_row = np.unique(document[first][sequence], return_inverse=True)
        return cls(of_row, effective_size(copies), by_document)

    @property
    def count(self) -> int:
        return int(self.of_row.max(initial=-1)) + 1

    def interval(self, hits: np.ndarray, weights: np.ndarray | None = None) -> Ends:
        """For the share of the rows that are hits, or else for their share of the weight."""
        if weights is None and (self.plain or not self.by_document):
            count = np.count_nonzero(hits) * (self.size / len(hits))
            return clopper_pearson(min(count, self.size), self.size)
        weights = np.ones(len(hits)) if weights is None else weights
        of_hits, of_all = (np.bincount(self.of_row, each) for each in (weights * hits, weights))
        return clustered_interval(of_hits, of_all, min(self.size, effective_size(weights)))
