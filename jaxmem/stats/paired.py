"""The difference between two runs on the same data, with a 95% interval."""

import math

import numpy as np

from jaxmem.stats.census import HeatMap
from jaxmem.stats.conformal import ConformalTest
from jaxmem.stats.curves import Roc, mean_errors
from jaxmem.stats.intervals import Clusters, clustered_interval, stretch_length
from jaxmem.stats.rates import Estimate, Rate, Statistic
from jaxmem.stats.samples import resamples


def paired_difference(
    first: np.ndarray, second: np.ndarray, clusters: Clusters | None = None
) -> Estimate:
    """The second share less the first, from a yes or no for each sequence."""
    return _net(Rate.of(second & ~first, clusters), Rate.of(first & ~second, clusters))


def _net(gain: Estimate, loss: Estimate) -> Estimate:
    """Combines the two intervals, allowing for the negative correlation of gains and losses."""
    rest = (1 - gain) * (1 - loss)
    together = math.sqrt(gain * loss / rest) if rest > 0 else 0.0

    def spread(a: float, b: float) -> float:
        return math.sqrt(a**2 + b**2 + 2 * together * a * b)

    change = gain - loss
    low = change - spread(gain - gain.low, loss.high - loss)
    return Estimate(change, low, change + spread(gain.high - gain, loss - loss.low))


def calibrated_difference(
    first: ConformalTest, second: ConformalTest, *, same_controls: bool
) -> Estimate:
    """The second calibrated rate less the first, for the same candidates in the same order.

    Candidates and controls are resampled together, and each draw finds both thresholds anew.
    """
    tests = first, second
    controls = [each.against.clusters for each in (tests[:1] if same_controls else tests)]

    def rates(test: ConformalTest, tested: np.ndarray, against: np.ndarray) -> np.ndarray:
        raw, level = test.resampled(tested, against, np.array([test.rank]))
        return raw - level

    changes = [
        rates(second, tested, against[-1]) - rates(first, tested, against[0])
        for tested, *against in resamples(first.tested.clusters, *controls)
    ]
    low, high = np.quantile(np.concatenate(changes), [0.025, 0.975])

    # Resampling cannot show what was never seen, such as a control above a threshold of zero.
    before, after = (each.candidates > each.log_threshold for each in tests)
    raw = paired_difference(before, after, first.tested.clusters)
    before, after = (each.controls > each.log_threshold for each in tests)
    if same_controls:
        level = paired_difference(before, after, controls[0])
    else:
        level = _net(Rate.of(after, controls[1]), Rate.of(before, controls[0]))
    change = second.calibrated_rate - first.calibrated_rate
    down = math.hypot(raw - raw.low, level.high - level)
    up = math.hypot(raw.high - raw, level - level.low)
    return Estimate(change, min(low, change - down), max(high, change + up))


def auc_difference(first: Roc, second: Roc, *, same_controls: bool) -> Statistic:
    """The second AUC less the first, for the same candidates in the same order."""

    def paired_errors(group: int, clusters: Clusters) -> np.ndarray:
        changes = second.placements[group] - first.placements[group]
        return 2 * mean_errors((changes + 1) / 2, clusters)

    if same_controls:
        of_controls = paired_errors(1, first.against.clusters)
    else:
        before, after = (mean_errors(r.placements[1], r.against.clusters) for r in (first, second))
        of_controls = np.hypot(before[::-1], after)
    down, up = np.hypot(paired_errors(0, first.tested.clusters), of_controls)
    change = second.auc - first.auc
    return Statistic(change, max(change - down, -1), min(change + up, 1))


def coverage_difference(first: HeatMap, second: HeatMap, log_threshold: float) -> Estimate:
    """The second coverage less the first at one τ. Only long stretches of text are independent."""
    end = max(first.edges[-1], second.edges[-1], first.characters)
    bounds = np.append(np.arange(0, end, stretch_length(end)), end)
    edges = np.unique(np.concatenate([bounds, first.edges, second.edges]))
    before = first.best_within(edges[:-1], edges[1:]) > log_threshold
    after = second.best_within(edges[:-1], edges[1:]) > log_threshold
    stretch = np.searchsorted(bounds, edges[:-1], side="right") - 1
    sizes = np.diff(bounds) * first.characters / end

    def share(chosen: np.ndarray) -> Estimate:
        hits = np.bincount(stretch, np.diff(edges) * chosen)
        low, high = clustered_interval(hits, sizes, most_size=first.characters)
        return Estimate(hits.sum() / first.characters, float(low), float(high))

    return _net(share(after & ~before), share(before & ~after))
