"""What a metric is, and how several share one pass of the model."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmem.core.decoding import Decoding
from jaxmem.core.errors import JaxmemError


class Metric(NamedTuple):
    """One number for a sequence, from the log-probabilities of its suffix's tokens."""

    score: Callable[[Float[np.ndarray, "tokens decodings"]], Float[np.ndarray, " decodings"]]
    decoding: str | None = None  # that gives those probabilities. None: each of the run's in turn
    early_exit: bool = False  # whether one impossible token settles the score


class MetricSet:
    """Metrics that share one pass. Each has a column for each of the decodings that it needs."""

    def __init__(self, metrics: Mapping[str, Metric], own: tuple[Decoding, ...]):
        """`own` are the run's decodings."""
        self._metrics = metrics
        self.early_exit = all(each.early_exit for each in metrics.values())
        needed: list[Decoding] = []
        self.columns: dict[str, slice] = {}
        for name, metric in metrics.items():
            start = len(needed)
            needed += [Decoding.parse(metric.decoding)] if metric.decoding else own
            self.columns[name] = slice(start, len(needed))
        self.decodings = tuple(dict.fromkeys(needed))  # the model computes each once
        self.sources = [self.decodings.index(each) for each in needed]  # of each column

    def score(
        self, log_probs: Float[np.ndarray, "tokens columns"], lengths: np.ndarray
    ) -> Float[np.ndarray, "lengths columns"]:
        """Each metric at each suffix length. A length of 0 is not scored."""
        scores = np.zeros((len(lengths), len(self.sources)))
        for name, columns in self.columns.items():
            for place in np.flatnonzero(lengths):
                suffix = log_probs[: lengths[place], columns].copy()  # a metric may sort it
                if np.shape(values := self._metrics[name].score(suffix)) != suffix.shape[1:]:
                    raise JaxmemError(f"the metric {name} must give a number for each decoding")
                scores[place, columns] = values
        return scores
