"""The mean log-probability of the suffix's tokens: minus the cross-entropy loss."""

import numpy as np

from jaxmem.core.decoding import UNCHANGED
from jaxmem.metrics.metric import Metric


def loss(log_probs: np.ndarray) -> np.ndarray:
    return log_probs.mean(axis=0)


METRIC = Metric(loss, UNCHANGED)
