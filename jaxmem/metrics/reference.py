"""The loss less that of a reference model, which allows for how hard the text is."""

import numpy as np

from jaxmem.core.decoding import UNCHANGED
from jaxmem.metrics.loss import loss
from jaxmem.metrics.metric import REFERENCE_LOSS, Metric


def loss_difference(log_probs: np.ndarray, reference_loss: float) -> np.ndarray:
    return loss(log_probs) - reference_loss


METRIC = Metric(loss_difference, UNCHANGED, needs=(REFERENCE_LOSS,))
