"""The conformal test: is a candidate's score too high for text that the model never saw?

A score is any number that is higher for members, such as log q, with -inf for a q of zero.
Candidates and controls must be scored alike.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy  # its submodules load on first use
from numpy.typing import ArrayLike

from jaxmem.core.errors import JaxmemError
from jaxmem.stats.rates import Estimate, Rate
from jaxmem.stats.samples import Sample, resamples
from jaxmem.stats.weighting import Weighting


def allowed_rank(alpha: float, controls: int) -> int:
    """K = floor(α (N + 1)), with α as written: 0.29 × 100 is 29, not 28.999…"""
    return math.floor(as_written(alpha) * (controls + 1))


def controls_needed(alpha: float, candidates: int = 1) -> int:
    """The least N with which one of so many candidates can have a q-value of at most α."""
    return math.ceil(candidates / as_written(alpha)) - 1


def as_written(alpha: float, name: str = "alpha") -> Fraction:
    if not 0 < alpha < 1:
        raise JaxmemError(f"{name} must be above 0 and below 1, not {alpha}")
    return Fraction(alpha).limit_denominator(10**12)


def is_significant(p_values: ArrayLike, level: float) -> np.ndarray:
    return np.asarray(p_values) <= level * (1 + 1e-12)  # exactly α may have been rounded up


def q_values(p_values: ArrayLike) -> np.ndarray:
    """The least false discovery rate at which each candidate is listed (Benjamini-Hochberg).

    Args:
        p_values: one for each candidate.

    Example:
        >>> jaxmem.stats.q_values([0.01, 0.5]).tolist()
        [0.02, 0.5]
    """
    p = np.array(p_values, float)
    # One p-value is its own q-value, and scipy.stats takes half a second to import.
    return scipy.stats.false_discovery_control(p) if len(p) > 1 else p


class AlphaSweep(NamedTuple):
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
    """Each candidate's p-value and verdict, and the rates of the group."""

    tested: Sample
    against: Sample
    alpha: float
    greedy: bool
    unchecked: bool = False  # the groups should have been compared, and could not be

    @property
    def candidates(self) -> np.ndarray:
        return self.tested.scores

    @property
    def controls(self) -> np.ndarray:
        return self.against.scores

    @functools.cached_property
    def weighting(self) -> Weighting | None:
        is_weighted = self.tested.log_odds is not None and len(self.tested) and len(self.against)
        return Weighting(self.tested, self.against) if is_weighted else None

    @property
    def by_document(self) -> bool:
        return self.tested.clusters.by_document or self.against.clusters.by_document

    @property
    def rank(self) -> int:
        """K. At 0, there are too few controls to claim anything."""
        return allowed_rank(self.alpha, len(self.controls))

    @property
    def can_claim(self) -> bool:
        return self.rank > 0

    @property
    def is_finding(self) -> bool:
        """Whether the candidates as a group are memorized."""
        return self.can_claim and self.has_rates and self.calibrated_rate.low > 0

    @property
    def certified_level(self) -> float | None:
        """K / (N + 1), or None where sequences share documents or the groups may be unmatched."""
        if self.by_document or self.weighting or self.unchecked:
            return None
        return self.rank / (len(self.controls) + 1)

    @functools.cached_property
    def p_values(self) -> np.ndarray:
        plain = (1 + self.against.count_at_least(self.candidates)) / (len(self.controls) + 1)
        return np.maximum(plain, self.weighting.p_values) if self.weighting else plain

    @property
    def exposures(self) -> np.ndarray:
        """-log2 of each p-value, in bits (Carlini et al., 2019). At most log2 (N + 1)."""
        return np.log2(1 / self.p_values)

    @property
    def memorized(self) -> np.ndarray:
        """Whether each candidate's p-value is at most α."""
        return is_significant(self.p_values, self.alpha)

    @property
    def expected_by_chance(self) -> float:
        """At most this many candidates would be flagged, on average, if none were memorized."""
        if not (self.rank and self.has_rates):
            return 0.0
        return len(self.candidates) * min(self.attained_level, self.alpha)

    @property
    def has_rates(self) -> bool:
        return bool(len(self.candidates) and len(self.controls) and (self.rank or self.greedy))

    @property
    def log_threshold(self) -> float:
        """log τ: the K-th largest control score, or zero under greedy. At K = 0, nothing passes."""
        return float(self._thresholds(np.array(self.rank))) if self.rank or self.greedy else np.inf

    @property
    def attained_level(self) -> float:
        if not (self.rank or self.greedy):
            return 0.0
        return float(self._levels(np.array([self.log_threshold]))[0])

    @functools.cached_property
    def raw_rate(self) -> Rate:
        """G, the share of candidates above τ."""
        rate = Rate.of(self.candidates > self.log_threshold, self.tested.clusters)
        if self.by_document and self.has_rates:
            low, high = np.quantile(self._by_documents(np.array([self.rank]))[0], [0.025, 0.975])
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
    def sweep(self) -> AlphaSweep:
        """The test over the whole range of α."""
        count = len(self.controls)
        ranks = np.append(np.geomspace(1, count, 60).round(), max(self.rank, 1))
        return self._at(np.unique(ranks.astype(int)))

    def _thresholds(self, ranks: np.ndarray) -> np.ndarray:
        if self.greedy:
            return np.full(ranks.shape, -np.inf)
        return self.against.descending[np.clip(ranks, 1, len(self.controls)) - 1]

    def _levels(self, thresholds: np.ndarray) -> np.ndarray:
        plain = (1 + self.against.count_above(thresholds)) / (len(self.controls) + 1)
        return np.maximum(plain, self.weighting.levels(thresholds)) if self.weighting else plain

    def _raw_rates(self, ranks: np.ndarray) -> np.ndarray:
        return self.tested.count_above(self._thresholds(ranks)) / len(self.candidates)

    def _at(self, ranks: np.ndarray) -> AlphaSweep:
        count, thresholds = len(self.controls), self._thresholds(ranks)
        raw, attained = self._raw_rates(ranks), self._levels(thresholds)
        raw_low, raw_high = self.tested.intervals(thresholds)
        level_low, level_high = self.against.intervals(thresholds)
        if self.weighting:
            weighted_low, weighted_high = self.weighting.level_intervals(thresholds)
            level_low = np.minimum(level_low, weighted_low)
            level_high = np.maximum(level_high, weighted_high)
        # The controls leave the true level at τ uncertain, and also the place of τ for the level
        # asked. The second matters more where many candidates score near τ.
        size = round(self.against.clusters.size)
        above_true_cut = scipy.stats.binom.ppf([[0.025], [0.975]], size, ranks / (count + 1))
        strict, lax = np.rint((above_true_cut + np.array([[0], [1]])) * count / size).astype(int)
        down = np.maximum(level_high - attained, raw - self._raw_rates(strict))
        up = np.maximum(attained - level_low, self._raw_rates(lax) - raw)
        # The two samples' errors add in quadrature, as in Newcombe's interval for a difference.
        rate = raw - attained
        low, high = rate - np.hypot(raw - raw_low, down), rate + np.hypot(raw_high - raw, up)
        if self.by_document:
            raws, levels = self._by_documents(ranks)
            ends = np.quantile(raws - levels, [0.025, 0.975], axis=0)
            low, high = np.minimum(low, ends[0]), np.maximum(high, ends[1])
        return AlphaSweep(ranks / (count + 1), thresholds, attained, raw, rate, low, high)

    def _by_documents(self, ranks: np.ndarray) -> np.ndarray:
        draws = resamples(self.tested.clusters, self.against.clusters)
        return np.concatenate([self.resampled(ours, theirs, ranks) for ours, theirs in draws], 1)

    def resampled(self, tested: np.ndarray, against: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """G and the attained level, each by draw and rank, with τ found anew in each draw.

        `tested` and `against` say how often each draw has each candidate and each control.
        """
        candidates, controls = self.tested.running_sums(tested), self.against.running_sums(against)
        drawn = controls[:, -1:]
        places = np.maximum(ranks * (drawn + 1) // (len(self.controls) + 1), 1)
        found = [sums.searchsorted(each) for sums, each in zip(controls, places, strict=True)]
        thresholds = self._thresholds(np.array(found))

        flagged = np.take_along_axis(candidates, self.tested.count_above(thresholds), axis=1)
        above = np.take_along_axis(controls, self.against.count_above(thresholds), axis=1)
        levels = (1 + above) / (drawn + 1)
        if self.weighting:
            levels = np.maximum(levels, self.weighting.resampled(tested, against, thresholds))
        return np.stack([flagged / candidates[:, -1:], levels])

    def to_dict(self) -> dict[str, Any]:
        figures: dict[str, Any] = {
            "candidates": len(self.candidates),
            "controls": len(self.controls),
            "controls_needed": controls_needed(self.alpha),
            "certified_level": self.certified_level,
            "reweighted": self.weighting is not None,
            "memorized": int(self.memorized.sum()),
            "expected_by_chance": self.expected_by_chance,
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
    log_odds: tuple[ArrayLike, ArrayLike] | None = None,
) -> ConformalTest:
    """Tests each candidate's score against those of N controls.

    The p-value is (1 + #{controls at or above the score}) / (N + 1).

    Args:
        candidates: each candidate's score: log q, or any other that is higher for members.
        controls: the same for texts that the model never saw.
        alpha: the false-positive rate to allow for each candidate.
        greedy: whether every score is 0 or 1. Rates are then given at τ = 0.
        documents: a name for the document of each candidate, and of each control.
        log_odds: each one's log-odds of being a candidate, which weight unmatched controls.

    Example:
        >>> test = jaxmem.stats.conformal_test([-1.0, -90.0], -np.arange(2, 101), alpha=0.01)
        >>> test.p_values.tolist(), test.memorized.tolist()
        ([0.01, 0.9], [True, False])
    """
    as_written(alpha)
    names, odds = documents or (None, None), log_odds or (None, None)
    tested = Sample.of(candidates, "candidates", names[0], odds[0])
    against = Sample.of(controls, "controls", names[1], odds[1])
    return ConformalTest(tested, against, alpha, greedy)
