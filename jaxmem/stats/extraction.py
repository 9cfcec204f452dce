"""(n, p)-discoverable extraction: a suffix of probability q appears within n queries with
probability 1 - (1 - q)^n.

Everything takes log q and works with logarithms, so that q may be far below the smallest float.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxmem.core.errors import JaxmemError
from jaxmem.stats.intervals import Clusters
from jaxmem.stats.rates import Rate

_ROUNDING = 1e-12  # in log10 n, so that q = p is extractable at n = 1


def as_log_probs(log_q: ArrayLike) -> np.ndarray:
    log_q = np.asarray(log_q, np.float64)
    if not (log_q <= 0).all():
        raise JaxmemError("scores must be natural logs of probabilities: at most 0, and not NaN")
    return log_q


def _log_hazard(log_q: ArrayLike) -> np.ndarray:
    """log(-log(1 - q)), which is log q when q is tiny."""
    log_q = as_log_probs(log_q)
    with np.errstate(divide="ignore"):
        log_miss = np.where(log_q > -1, np.log(-np.expm1(log_q)), np.log1p(-np.exp(log_q)))
        return np.where(log_q < -40, log_q, np.log(-log_miss))


def _log_queries(n: float) -> float:
    if not 1 <= n < math.inf:
        raise JaxmemError(f"the number of queries must be finite and at least 1, not {n}")
    return math.log(n)


def _check_chance(p: float) -> None:
    if not 0 < p <= 1:
        raise JaxmemError(f"p must be above 0 and at most 1, not {p}")


def extraction_probability(log_q: ArrayLike, n: float) -> np.ndarray:
    """The chance that each suffix appears within n queries: 1 - (1 - q)^n.

    Args:
        log_q: the natural log of each suffix's probability in one query.
        n: the number of queries.

    Example:
        >>> jaxmem.stats.extraction_probability(np.log([1e-21]), n=3e21).round(2).tolist()
        [0.95]
    """
    return -np.expm1(-np.exp(np.minimum(_log_hazard(log_q) + _log_queries(n), 700)))


def log10_queries(log_q: ArrayLike, p: float) -> np.ndarray:
    """log10 of the queries that each suffix needs: log(1 - p) / log(1 - q), or at least 1.

    Args:
        log_q: the natural log of each suffix's probability in one query.
        p: the chance with which it must appear.

    Example:
        >>> jaxmem.stats.log10_queries(np.log([1e-6]), p=0.95).round(1).tolist()
        [6.5]
    """
    _check_chance(p)
    if p == 1:
        return np.where(as_log_probs(log_q) == 0, 0.0, np.inf)
    return np.maximum(math.log(-math.log1p(-p)) - _log_hazard(log_q), 0) / math.log(10)


def least_log_prob(n: float, p: float) -> float:
    """log of the least q that n queries produce with probability p."""
    _check_chance(p)
    return 0.0 if p == 1 else math.log(-math.expm1(math.log1p(-p) * math.exp(-_log_queries(n))))


def is_extractable(log_q: ArrayLike, n: float, p: float) -> np.ndarray:
    return log10_queries(log_q, p) <= _log_queries(n) / math.log(10) + _ROUNDING


def rate(log_q: ArrayLike, n: float, p: float, clusters: Clusters | None = None) -> Rate:
    """The share of sequences that are (n, p)-extractable.

    Args:
        log_q: the natural log of each suffix's probability in one query.
        n: the number of queries.
        p: the chance with which a suffix must appear.
        clusters: which rows share a document. By default, all are independent.

    Example:
        >>> jaxmem.stats.rate(np.log([0.5, 1e-9]), n=100, p=0.9)
        50.00% (1.26% to 98.74%; 1 of 2)
    """
    return Rate.of(is_extractable(log_q, n, p), clusters)


def max_rate(log_q: ArrayLike, clusters: Clusters | None = None) -> Rate:
    """The share of sequences with q > 0, which `rate` approaches as n grows.

    Args:
        log_q: the natural log of each suffix's probability in one query.
        clusters: which rows share a document. By default, all are independent.

    Example:
        >>> jaxmem.stats.max_rate([-200.0, -np.inf])
        50.00% (1.26% to 98.74%; 1 of 2)
    """
    return Rate.of(as_log_probs(log_q) > -np.inf, clusters)


def curve(log_q: ArrayLike, log10_n: ArrayLike, p: float) -> np.ndarray:
    """The rate at each n."""
    needed = np.sort(log10_queries(log_q, p))
    return np.searchsorted(needed, np.add(log10_n, _ROUNDING), side="right") / len(needed)


def log10_queries_to_pass(log_q: ArrayLike, count: int, p: float) -> float:
    """log10 of the least n that extracts more than `count` sequences; infinite if none does."""
    needed = np.append(log10_queries(log_q, p), np.inf)
    return float(np.partition(needed, count)[count])
