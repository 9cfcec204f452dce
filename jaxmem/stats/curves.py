"""The ROC curve of a membership score: its area, and the true positives at few false ones."""

import bisect
import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxmem.core.errors import JaxmemError
from jaxmem.stats.conformal import as_written
from jaxmem.stats.intervals import Clusters, clustered_interval
from jaxmem.stats.rates import Estimate, Rate, Statistic
from jaxmem.stats.samples import Sample

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.05)  # those that reports give
BELOW_LEVEL = 0.01  # the chance of saying that one of two like groups scores below the other
_CURVE_POINTS = 200


def controls_for_rate(false_positive_rate: float) -> int:
    """The least N of which one control is no more than this share."""
    return math.ceil(1 / as_written(false_positive_rate, "the false-positive rate"))


@dataclass(frozen=True, repr=False, eq=False)
class Roc:
    """How well a score tells candidates from controls. Neither sample may be empty."""

    tested: Sample
    against: Sample

    @functools.cached_property
    def placements(self) -> tuple[np.ndarray, np.ndarray]:
        """The share of controls below each candidate, and of candidates above each control.

        Ties count as half. The mean of either is the AUC, and their spreads give its variance
        (DeLong et al., 1988).
        """
        below = 1 - _share_above(self.against, self.tested.scores)
        return below, _share_above(self.tested, self.against.scores)

    def _auc(self, level: float) -> Statistic:
        samples = zip(self.placements, (self.tested, self.against), strict=True)
        down, up = np.hypot(*(mean_errors(each, s.clusters, level) for each, s in samples))
        area = self.placements[0].mean()
        return Statistic(area, max(area - down, 0), min(area + up, 1))

    @functools.cached_property
    def auc(self) -> Statistic:
        """The chance that a candidate outscores a control, with ties as half."""
        return self._auc(0.95)

    def is_below(self, scores_tried: int = 1) -> bool:
        """Whether the AUC is under a half, at `BELOW_LEVEL` shared among so many scores."""
        return self._auc(1 - 2 * BELOW_LEVEL / scores_tried).high < 0.5

    def has_rate(self, false_positive_rate: float) -> bool:
        return len(self.against) >= controls_for_rate(false_positive_rate)

    def true_positive_rate(self, false_positive_rate: float) -> Estimate:
        """The most candidates that a threshold passes, with at most this share of the controls."""
        tested, against = self.tested, self.against
        if not self.has_rate(false_positive_rate):
            raise JaxmemError(
                f"a false-positive rate of {100 * false_positive_rate:g}% needs "
                f"{controls_for_rate(false_positive_rate):,} controls, and there are "
                f"{len(against):,}"
            )
        threshold = against.descending[math.floor(as_written(false_positive_rate) * len(against))]
        rate = Rate.of(tested.scores > threshold, tested.clusters)
        strict, lax = self._threshold_bounds(false_positive_rate)
        least = 0 if strict is None else np.mean(tested.scores > strict)
        most = 1 if lax is None else np.mean(tested.scores > lax)
        down, up = np.hypot(rate - rate.low, rate - least), np.hypot(rate.high - rate, most - rate)
        return Estimate(rate, max(rate - down, 0), rate + up)

    def _threshold_bounds(self, rate: float) -> tuple[float | None, float | None]:
        """The controls' scores between which the true threshold lies. None: beyond them all."""
        scores, interval = self.against.scores, self.against.clusters.interval
        cuts = np.unique(scores)[::-1].tolist()
        strict = bisect.bisect(cuts, rate, key=lambda cut: float(interval(scores > cut)[1]))
        lax = bisect.bisect(cuts, rate, key=lambda cut: float(interval(scores >= cut)[0]))
        return cuts[strict - 1] if strict else None, cuts[lax] if lax < len(cuts) else None

    @functools.cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False-positive rates, evenly spaced in their logarithm, and the true-positive rates.

        Tied scores pass in proportion, as the AUC counts them.
        """
        tested, against = self.tested, self.against
        passed = np.unique(np.geomspace(1, len(against), _CURVE_POINTS).round().astype(int))
        cuts = against.descending[passed[:-1]]
        above, as_high = against.count_above(cuts), against.count_at_least(cuts)
        share = (passed[:-1] - above) / (as_high - above)
        found = (1 - share) * tested.count_above(cuts) + share * tested.count_at_least(cuts)
        return passed / len(against), np.append(found / len(tested), 1)

    def __repr__(self) -> str:
        return f"AUC {self.auc!r}"


def _share_above(sample: Sample, scores: np.ndarray) -> np.ndarray:
    return (sample.count_above(scores) + sample.count_at_least(scores)) / (2 * len(sample))


def mean_errors(shares: np.ndarray, clusters: Clusters, level: float = 0.95) -> np.ndarray:
    """How far the interval of the mean of values from 0 to 1 reaches down, and up."""
    sums, sizes = np.bincount(clusters.of_row, shares), np.bincount(clusters.of_row)
    # Values that hardly vary are worth far more draws than as many zeros and ones.
    low, high = clustered_interval(sums, sizes, len(shares) ** 2, level)
    return np.array([shares.mean() - low, high - shares.mean()])


def roc(
    candidates: ArrayLike,
    controls: ArrayLike,
    *,
    documents: tuple[ArrayLike, ArrayLike] | None = None,
) -> Roc:
    """The ROC curve of any score, with `auc` and `true_positive_rate` and their 95% intervals.

    Args:
        candidates: each candidate's score. Higher is more like a member, and -inf is allowed.
        controls: the same for texts that the model never saw.
        documents: a name for the document of each candidate, and of each control.

    Example:
        >>> curve = jaxmem.stats.roc([250.0, 150.0, 49.5, -1.0], np.arange(100))
        >>> float(curve.auc), float(curve.true_positive_rate(0.01))
        (0.625, 0.5)
    """
    names = documents or (None, None)
    tested = Sample.of(candidates, "candidates", names[0])
    against = Sample.of(controls, "controls", names[1])
    if not (len(tested) and len(against)):
        raise JaxmemError("a ROC curve needs at least one candidate and one control")
    return Roc(tested, against)
