"""Min-K%++ (Zhang et al., 2025): Min-K% of the standardised log-probabilities."""

from jaxmem.core.decoding import STANDARDISED
from jaxmem.metrics.metric import Metric
from jaxmem.metrics.min_k import min_k

METRIC = Metric(min_k, STANDARDISED)
