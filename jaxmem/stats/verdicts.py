"""Extractable memorization: above the controls' threshold, and within a budget of queries."""

import numpy as np
from numpy.typing import ArrayLike

from jaxmem.stats.extraction import is_extractable

VERDICTS = ("no claim", "memorized", "extractable")
NO_CLAIM, MEMORIZED, EXTRACTABLE = range(3)
INCONCLUSIVE = "inconclusive"  # of a document or a group that was tested, and did not pass


def verdict_codes(
    above_threshold: ArrayLike, log_q: ArrayLike, budget: float = 1e5, confidence: float = 0.95
) -> np.ndarray:
    """An index into `VERDICTS` for each score. For an estimate, `log_q` is its lower end."""
    reachable = is_extractable(log_q, budget, confidence)
    return np.where(above_threshold, np.where(reachable, EXTRACTABLE, MEMORIZED), NO_CLAIM)
