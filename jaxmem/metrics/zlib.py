"""The loss over the compressed size of the suffix (Carlini et al., 2021)."""

import zlib

import numpy as np

from jaxmem.core.decoding import UNCHANGED
from jaxmem.metrics.loss import loss
from jaxmem.metrics.metric import TEXT, Metric


def zlib_ratio(log_probs: np.ndarray, text: str) -> np.ndarray:
    return loss(log_probs) / len(zlib.compress(text.encode()))


METRIC = Metric(zlib_ratio, UNCHANGED, needs=(TEXT,))
