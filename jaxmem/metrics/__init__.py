"""The scores of a sequence. Each is a module here that defines `METRIC`, and a name below."""

import importlib

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import RunOptions
from jaxmem.metrics.metric import Metric, MetricSet

EXTRACTION = "extraction"

METRICS = [
    EXTRACTION,
    "loss",
    "min_k",
]


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise JaxmemError(f"metric must be one of {', '.join(METRICS)}, not {name!r}")
    return importlib.import_module(f"{__name__}.{name}").METRIC


def metrics_for(options: RunOptions) -> MetricSet:
    """q first, then those that the options name."""
    metrics = {name: metric_named(name) for name in (EXTRACTION, *options.metric)}
    return MetricSet(metrics, options.decodings)
