"""What a metric is, and how several share one pass of the model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmem.core.decoding import Decoding
from jaxmem.core.errors import JaxmemError

# What a metric may need beside the log-probabilities. Each is a keyword of its function.
TEXT, REFERENCE_LOSS = "text", "reference_loss"


class Metric(NamedTuple):
    """One number for a sequence, from the log-probabilities of its suffix's tokens."""

    score: Callable[..., Float[np.ndarray, " decodings"]]  # of an array (tokens, decodings)
    decoding: Decoding | str | None = None  # that gives them. None: each of the run's in turn
    early_exit: bool = False  # whether one impossible token settles the score
    needs: tuple[str, ...] = ()


class MetricSet:
    """Metrics that share one pass. Each has a column for each of the decodings that it needs."""

    def __init__(self, metrics: Mapping[str, Metric], own: tuple[Decoding, ...]):
        """`own` are the run's decodings."""
        self._metrics = metrics
        self.early_exit = all(each.early_exit for each in metrics.values())
        self.needs = {need for each in metrics.values() for need in each.needs}
        needed: list[Decoding] = []
        self.columns: dict[str, slice] = {}
        for name, (_, decoding, *_) in metrics.items():
            start = len(needed)
            decoding = Decoding.parse(decoding) if isinstance(decoding, str) else decoding
            needed += [decoding] if decoding else own
            self.columns[name] = slice(start, len(needed))
        self.decodings = tuple(dict.fromkeys(needed))  # the model computes each once
        self.sources = [self.decodings.index(each) for each in needed]  # of each column
        self._truncates = np.array([each.truncates for each in needed])

    def score(
        self,
        log_probs: Float[np.ndarray, "tokens columns"],
        lengths: np.ndarray,
        given: Mapping[str, Sequence[Any] | np.ndarray],
    ) -> Float[np.ndarray, "lengths columns"]:
        """Each metric at each suffix length but 0. `given` has the `needs`, for each length."""
        scores = np.zeros((len(lengths), len(self.sources)))
        for place in np.flatnonzero(lengths).tolist():
            for name, columns in self.columns.items():
                metric = self._metrics[name]
                suffix = log_probs[: lengths[place], columns].copy()  # a metric may sort it
                values = metric.score(suffix, **{n: given[n][place] for n in metric.needs})
                if np.shape(values) != suffix.shape[1:]:
                    raise JaxmemError(f"the metric {name} must give a number for each decoding")
                scores[place, columns] = values
                if not np.isfinite(values).all():
                    self._check_is_zero(name, values)
        return scores

    def _check_is_zero(self, name: str, values: np.ndarray) -> None:
        """-inf is a score only where it is the log of a probability that may well be zero."""
        may_be_zero = self._truncates[self.columns[name]] | self._metrics[name].early_exit
        if len(wrong := values[~np.isfinite(values) & ~(may_be_zero & (values == -np.inf))]):
            cause = "; does the model rule a token out?" if wrong[0] == -np.inf else ""
            raise JaxmemError(f"the metric {name} is {wrong[0]}, and must be finite{cause}")
