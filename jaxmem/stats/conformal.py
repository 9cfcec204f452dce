"""The conformal test: is a candidate's score too high for text that the model never saw?

Scores are natural logs, with -inf for zero. Candidates and controls must be scored alike.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy  # its submodules load on first use
from numpy.typing import ArrayLike

from jaxmem.errors import JaxmemError
from jaxmem.stats.extraction import as_log_probs
from jaxmem.stats.rates import Estimate, Rate, clopper_pearson

_RESAMPLES = 1000


def allowed_rank(alpha: float, controls: int) -> int:
    """K = floor(α (N + 1)), with α as written: 0.29 × 100 is 29, not 28.999…"""
    return math.floor(_as_written(alpha) * (controls + 1))


def controls_needed(alpha: float) -> int:
    """The least N with which anything can be claimed at α."""
    return math.ceil(1 / _as_written(alpha)) - 1


def _as_written(alpha: float) -> Fraction:
    if not 0 < alpha < 1:
        raise JaxmemError(f"alpha must be above 0 and below 1, not {alpha}")
    return Fraction(alpha).limit_denominator(10**12)


def q_values(p_values: ArrayLike) -> np.ndarray:
    """Benjamini-Hochberg: the least false discovery rate at which each candidate is listed."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)[::-1]
    q = np.empty_like(p)
    q[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return q


class Sweep(NamedTuple):
    """The test at several levels: an entry for each."""

    certified_level: np.ndarray
    log_threshold: np.ndarray
    attained_level: np.ndarray
    raw_rate: np.ndarray
    calibrated_rate: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class ConformalTest:
    """What `conformal_test` returns."""

    candidates: np.ndarray
    controls: np.ndarray
    alpha: float
    greedy: bool
    documents: tuple[np.ndarray, np.ndarray] | None  # numbered, if some have several sequences

    @property
    def rank(self) -> int:
        """K. At 0, there are too few controls to claim anything."""
        return allowed_rank(self.alpha, len(self.controls))

    @property
    def certified_level(self) -> float | None:
        """K / (N + 1), or None where sequences share documents, and so are not exchangeable."""
        return None if self.documents else self.rank / (len(self.controls) + 1)

    @functools.cached_property
    def p_values(self) -> np.ndarray:
        return (1 + self._controls_at_least) / (len(self.controls) + 1)

    @property
    def memorized(self) -> np.ndarray:
        """Whether each candidate's p-value is at most α."""
        return self._controls_at_least < self.rank

    @property
    def has_rates(self) -> bool:
        return bool(len(self.candidates) and len(self.controls) and (self.rank or self.greedy))

    @property
    def log_threshold(self) -> float:
        """log τ: the K-th largest control score, or zero under greedy. At K = 0, nothing passes."""
        return -math.inf if self.greedy else float(self._descending[self.rank])

    @property
    def attained_level(self) -> float:
        above = 1 + np.count_nonzero(self.controls > self.log_threshold)
        return above / (len(self.controls) + 1) if self.rank or self.greedy else 0.0

    @functools.cached_property
    def raw_rate(self) -> Rate:
        """G, the share of candidates above τ."""
        rate = Rate.of(self.candidates > self.log_threshold)
        if self.documents and self.has_rates:
            low, high = np.quantile(self._resampled(np.array([self.rank]))[0], [0.025, 0.975])
            rate.low, rate.high = min(rate.low, float(low)), max(rate.high, float(high))
        return rate

    @functools.cached_property
    def calibrated_rate(self) -> Estimate:
        """M, which is G less the attained level, with a 95% interval."""
        if not self.has_rates:
            raise JaxmemError(f"alpha={self.alpha} needs {controls_needed(self.alpha)} controls")
        at = self._at(np.array([self.rank]))
        return Estimate(at.calibrated_rate[0], at.low[0], at.high[0])

    @functools.cached_property
    def sweep(self) -> Sweep:
        """The test over the whole range of α."""
        count = len(self.controls)
        ranks = np.append(np.geomspace(1, count, 60).round(), max(self.rank, 1))
        return self._at(np.unique(ranks.astype(int)))

    @functools.cached_property
    def _descending(self) -> np.ndarray:
        """The threshold for each K."""
        return np.append(np.inf, -np.sort(-self.controls))

    @functools.cached_property
    def _controls_at_least(self) -> np.ndarray:
        return np.searchsorted(-self._descending[1:], -self.candidates, side="right")

    def _at(self, ranks: np.ndarray) -> Sweep:
        n, count = len(self.candidates), len(self.controls)
        ordered = np.sort(-self.candidates)

        def threshold(ranks: np.ndarray) -> np.ndarray:
            return np.where(self.greedy, -np.inf, self._descending[np.clip(ranks, 1, count)])

        def flagged(ranks: np.ndarray) -> np.ndarray:
            return np.searchsorted(ordered, -threshold(ranks))

        above = np.searchsorted(-self._descending[1:], -threshold(ranks))
        raw, attained = flagged(ranks) / n, (1 + above) / (count + 1)
        raw_low, raw_high = clopper_pearson(flagged(ranks), n)
        level_low, level_high = clopper_pearson(above, count)
        # The controls leave the true level at τ uncertain, and also the place of τ for the level
        # asked. The second matters more where many candidates score near τ.
        above_true_cut = scipy.stats.binom(count, ranks / (count + 1))
        strict, lax = above_true_cut.ppf([[0.025], [0.975]]).astype(int) + np.array([[0], [1]])
        down = np.maximum(level_high - attained, raw - flagged(strict) / n)
        up = np.maximum(attained - level_low, flagged(lax) / n - raw)
        # The two samples' errors add in quadrature, as in Newcombe's interval for a difference.
        rate = raw - attained
        low, high = rate - np.hypot(raw - raw_low, down), rate + np.hypot(raw_high - raw, up)
        if self.documents:
            by_document = np.quantile(np.subtract(*self._resampled(ranks)), [0.025, 0.975], axis=0)
            low, high = np.minimum(low, by_document[0]), np.maximum(high, by_document[1])
        return Sweep(ranks / (count + 1), threshold(ranks), attained, raw, rate, low, high)

    def _resampled(self, ranks: np.ndarray) -> np.ndarray:
        """G and the attained level, for each draw of both groups' documents with replacement."""
        assert self.documents
        rng = np.random.default_rng(0)
        groups = []
        for scores, documents in zip((self.candidates, self.controls), self.documents, strict=True):
            order = np.argsort(-scores)
            groups.append((-scores[order], documents[order], documents.max() + 1))
        results = []
        for _ in range(_RESAMPLES):
            candidates, controls = (
                np.repeat(scores, np.bincount(rng.integers(size, size=size), minlength=size)[docs])
                for scores, docs, size in groups
            )
            places = (ranks * (len(controls) + 1) // (len(self.controls) + 1)).clip(
                1, len(controls)
            )
            cuts = np.where(self.greedy, np.inf, controls[places - 1])
            raw = np.searchsorted(candidates, cuts) / len(candidates)
            results.append([raw, (1 + np.searchsorted(controls, cuts)) / (len(controls) + 1)])
        return np.moveaxis(np.array(results), 1, 0)

    def to_dict(self) -> dict[str, Any]:
        figures: dict[str, Any] = {
            "candidates": len(self.candidates),
            "controls": len(self.controls),
            "controls_needed": controls_needed(self.alpha),
            "certified_level": self.certified_level,
            "memorized": int(self.memorized.sum()),
        }
        if self.has_rates:
            figures |= {
                "log_threshold": self.log_threshold,
                "attained_level": self.attained_level,
                "raw_rate": self.raw_rate.to_dict(),
                "calibrated_rate": self.calibrated_rate.to_dict(),
            }
        if len(self.candidates) and len(self.controls) and not self.greedy:
            figures["sweep"] = {name: list(values) for name, values in self.sweep._asdict().items()}
        return figures

    def __repr__(self) -> str:
        if not self.has_rates:
            return f"No claim: alpha={self.alpha} needs {controls_needed(self.alpha)} controls"
        return f"Calibrated rate {self.calibrated_rate!r} at level {self.attained_level:.2%}"


def conformal_test(
    candidates: ArrayLike,
    controls: ArrayLike,
    alpha: float = 0.01,
    *,
    greedy: bool = False,
    documents: tuple[ArrayLike, ArrayLike] | None = None,
) -> ConformalTest:
    """Tests each candidate's log score against those of N controls.

    The p-value is (1 + #{controls at or above the score}) / (N + 1). With `greedy`, rates are
    given at τ = 0. `documents` names the document of each candidate and of each control.

    >>> test = conformal_test([-1.0, -90.0], controls=-np.arange(2, 101), alpha=0.01)
    >>> test.p_values.tolist(), test.memorized.tolist()
    ([0.01, 0.9], [True, False])
    """
    _as_written(alpha)
    numbered = None
    if documents:
        (a, of_candidate), (b, of_control) = (np.unique(d, return_inverse=True) for d in documents)
        if len(a) < len(of_candidate) or len(b) < len(of_control):
            numbered = of_candidate, of_control
    return ConformalTest(as_log_probs(candidates), as_log_probs(controls), alpha, greedy, numbered)
