"""Min-K% (Shi et al., 2024): the mean log-probability of the least likely fifth of the tokens."""

import numpy as np

from jaxmem.core.decoding import UNCHANGED
from jaxmem.metrics.metric import Metric


def min_k(log_probs: np.ndarray) -> np.ndarray:
    return np.sort(log_probs, axis=0)[: max(len(log_probs) // 5, 1)].mean(axis=0)


METRIC = Metric(min_k, UNCHANGED)
