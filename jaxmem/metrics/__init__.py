"""The scores of a sequence. Each is a module here that defines `METRIC`, and a name below."""

import importlib

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import RunOptions, ScoreOptions
from jaxmem.metrics.metric import Metric, MetricSet

EXTRACTION, REFERENCE = "extraction", "reference"

METRICS = [
    EXTRACTION,
    "loss",
    "zlib",
    "min_k",
    "min_k_plus",
    REFERENCE,
]


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise JaxmemError(f"metric must be one of {', '.join(METRICS)}, not {name!r}")
    return importlib.import_module(f"{__name__}.{name}").METRIC


def metrics_for(options: RunOptions) -> MetricSet:
    """q first, then those that the options name."""
    names = options.metric if isinstance(options, ScoreOptions) else ()
    return MetricSet({name: metric_named(name) for name in (EXTRACTION, *names)}, options.decodings)
