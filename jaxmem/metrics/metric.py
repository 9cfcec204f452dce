"""What a metric is, and how several share one pass of the model."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmem.core.decoding import Decoding


class Metric(NamedTuple):
    """One number for a sequence, from the log-probabilities of its suffix's tokens."""

    score: Callable[[Float[np.ndarray, "tokens decodings"]], Float[np.ndarray, " decodings"]]
    decoding: str | None = None  # that gives those probabilities. None: each of the run's in turn
    early_exit: bool = False  # whether one impossible token settles the score


class MetricSet:
    """Lays out side by side the decodings that some metrics need."""

    def __init__(self, metrics: Mapping[str, Metric], own: tuple[Decoding, ...]):
        """`own` are the run's decodings."""
        self._metrics = metrics
        self.early_exit = all(each.early_exit for each in metrics.values())
        self.decodings: tuple[Decoding, ...] = ()
        self.columns: dict[str, slice] = {}
        for name, metric in metrics.items():
            start = len(self.decodings)
            self.decodings += (Decoding.parse(metric.decoding),) if metric.decoding else own
            self.columns[name] = slice(start, len(self.decodings))

    def score(
        self, log_probs: Float[np.ndarray, "tokens decodings"], lengths: np.ndarray
    ) -> Float[np.ndarray, "lengths decodings"]:
        """Each metric at each suffix length. A length of 0 is not scored."""
        scores = np.zeros((len(lengths), len(self.decodings)))
        for name, columns in self.columns.items():
            for place in np.flatnonzero(lengths):
                suffix = log_probs[: lengths[place], columns]
                scores[place, columns] = self._metrics[name].score(suffix)
        return scores
