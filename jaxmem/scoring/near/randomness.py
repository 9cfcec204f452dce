"""Random numbers that depend only on a key, and so not on batches or devices."""

import numpy as np
from numpy.typing import ArrayLike


def fold(keys: ArrayLike, values: ArrayLike) -> np.ndarray:
    """New 64-bit keys from old ones and integers, by the SplitMix64 finaliser."""
    x = np.atleast_1d(np.asarray(values).astype(np.uint64)) + np.uint64(1)
    x = x * np.uint64(0x9E3779B97F4A7C15) + np.asarray(keys, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return x ^ x >> np.uint64(31)


def uniform(keys: ArrayLike, counters: ArrayLike) -> np.ndarray:
    """Numbers strictly between 0 and 1. Counters are inverted, to differ from any token id."""
    return ((fold(keys, ~np.asarray(counters)) >> np.uint64(12)) + 0.5) / 2**52


def draw(log_probs: np.ndarray, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """For each uniform number, a column drawn from its row of unnormalised log-probabilities."""
    weights = np.exp(log_probs - log_probs.max(-1, keepdims=True))
    sums = weights.cumsum(-1)
    # Shifting each row by its number makes all rows one increasing array.
    ladder = sums / sums[:, -1:] + np.arange(len(sums))[:, None]
    points = np.clip(rows + uniforms, np.nextafter(rows, np.inf), rows + 1)
    return np.searchsorted(ladder.ravel(), points) - rows * log_probs.shape[-1]
