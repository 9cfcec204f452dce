"""Statistics: pure functions of arrays of scores, in NumPy and SciPy."""

from jaxmem.stats.census import HeatMap, book_threshold
from jaxmem.stats.conformal import conformal_test, q_values
from jaxmem.stats.curves import roc
from jaxmem.stats.extraction import extraction_probability, log10_queries, max_rate, rate

__all__ = [
    "HeatMap",
    "book_threshold",
    "conformal_test",
    "extraction_probability",
    "log10_queries",
    "max_rate",
    "q_values",
    "rate",
    "roc",
]
