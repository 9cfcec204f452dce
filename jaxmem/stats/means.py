"""The mean of a metric, where rows may be copies of each other or come from one document."""

import math

import numpy as np
from scipy import special

from jaxmem.stats.intervals import Clusters, effective_size
from jaxmem.stats.rates import Statistic


def clustered_mean(values: np.ndarray, clusters: Clusters) -> Statistic:
    """With Student's 95% interval, from the variance between clusters. One cluster has none."""
    mean, count = float(values.mean()), clusters.count
    if count < 2 or math.isinf(mean):
        return Statistic(mean, -math.inf, math.inf)
    scatter = np.square(np.bincount(clusters.of_row, values - mean)).sum()
    error = math.sqrt(scatter * count / (count - 1)) / len(values)
    freedom = max(effective_size(np.bincount(clusters.of_row)) - 1, 1)
    reach = special.stdtrit(freedom, 0.975) * error
    return Statistic(mean, mean - reach, mean + reach)
