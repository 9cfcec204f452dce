"""The mean log-probability of the suffix's tokens: minus the cross-entropy loss."""

import numpy as np

from jaxmem.metrics.metric import Metric


def loss(log_probs: np.ndarray) -> np.ndarray:
    return log_probs.mean(axis=0)


METRIC = Metric(loss, decoding="temperature=1")
