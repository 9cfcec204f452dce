"""Weighted conformal inference, for controls unlike the candidates (Tibshirani et al., 2019).

Each sequence is weighted by its odds w of being a candidate. Candidate x is then compared with a
mixture: itself, in the share w(x) / (w(x) + Σ w_i), and the weighted controls in the rest.
"""

import numpy as np
from scipy import special

from jaxmem.stats.samples import Sample


class Weighting:
    def __init__(self, candidates: Sample, controls: Sample):
        assert candidates.log_odds is not None and controls.log_odds is not None
        self._candidates, self._controls = candidates, controls
        self._weights = special.softmax(controls.log_odds)
        self._own_share = special.expit(candidates.log_odds - special.logsumexp(controls.log_odds))

    @property
    def p_values(self) -> np.ndarray:
        """(w(x) + Σ w_i [s_i ≥ s]) / (w(x) + Σ w_i)."""
        places = self._controls.count_at_least(self._candidates.scores)
        as_high = self._controls.running_sums(self._weights)[places]
        return np.minimum(self._own_share + (1 - self._own_share) * as_high, 1)

    def levels(self, thresholds: np.ndarray) -> np.ndarray:
        """The share of candidates that would be above each threshold if none were memorized.

        A candidate unlike every control is compared only with itself, so it adds nothing to the
        calibrated rate, however it scores.
        """
        tested, against = (np.ones((1, len(each))) for each in (self._candidates, self._controls))
        return self.resampled(tested, against, thresholds[None])[0]

    def resampled(
        self, tested: np.ndarray, against: np.ndarray, thresholds: np.ndarray
    ) -> np.ndarray:
        """`levels` for each draw, given how often it has each candidate and each control."""
        own = tested * self._own_share / tested.sum(1, keepdims=True)
        own_above = _sums_above(self._candidates, own, thresholds)
        weights = against * self._weights
        total = np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny)
        controls_above = _sums_above(self._controls, weights, thresholds) / total
        return own_above + (1 - own.sum(1, keepdims=True)) * controls_above

    def level_intervals(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Candidates unlike every control may all be above a threshold, or all below it."""
        low, high = self._controls.intervals(thresholds, self._weights)
        own = self._own_share.mean()
        return (1 - own) * low, own + (1 - own) * high


def _sums_above(sample: Sample, values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.take_along_axis(sample.running_sums(values), sample.count_above(thresholds), axis=1)
