"""The difference between two runs on the same data, with a 95% interval."""

import math

import numpy as np
from scipy import special

from jaxmem.stats.rates import Estimate, Rate


def paired_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The second share less the first, from a yes or no for each independent sequence.

    Only sequences on which the runs disagree carry information. The exact intervals of the gains
    and of the losses are combined, allowing for their negative correlation.
    """
    gain, loss = Rate.of(second & ~first), Rate.of(first & ~second)
    together = math.sqrt(gain * loss / ((1 - gain) * (1 - loss))) if gain and loss else 0.0

    def spread(a: float, b: float) -> float:
        return math.sqrt(a**2 + b**2 + 2 * together * a * b)

    change = gain - loss
    low = change - spread(gain - gain.low, loss.high - loss)
    return Estimate(change, low, change + spread(gain.high - gain, loss - loss.low))


def clustered_difference(change: np.ndarray, size: np.ndarray) -> Estimate:
    """`change.sum() / size.sum()`, where only whole clusters are independent."""
    count, mean = len(change), change.sum() / size.sum()
    if count < 2:
        return Estimate(mean, -1, 1)
    error = math.sqrt(count / (count - 1) * np.square(change - mean * size).sum()) / size.sum()
    # With no change in any cluster, a few in a hundred more could still have had one.
    reach = special.stdtrit(count - 1, 0.975) * error if change.any() else Rate(0, count).high
    return Estimate(mean, mean - reach, mean + reach)
