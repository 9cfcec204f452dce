"""The extraction probability q: the chance that one query returns the suffix exactly."""

import numpy as np
from jaxtyping import Float

from jaxmem.metrics.metric import Metric


def log_q(log_probs: Float[np.ndarray, "tokens decodings"]) -> Float[np.ndarray, " decodings"]:
    return log_probs.sum(axis=0)


METRIC = Metric(log_q, early_exit=True)
