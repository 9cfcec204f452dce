"""The conformal tests of several strata, as one result for all their candidates."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.stats.conformal import ConformalTest, controls_needed
from jaxmem.stats.rates import Estimate, Rate


def weighted_sum(parts: Sequence[Estimate], weights: np.ndarray, *, dependent: bool) -> Estimate:
    """Errors add in quadrature. If the parts are `dependent`, they add in full: the worst case."""
    errors = np.array([[each - each.low, each.high - each] for each in parts]) * weights[:, None]
    down, up = np.linalg.norm(errors, 1 if dependent else 2, axis=0)
    total = weights @ np.array(parts)
    return Estimate(total, total - down, total + up)


@dataclass(frozen=True, repr=False, eq=False)
class PooledTest:
    """Each rate is the strata's, weighted by their candidates.

    A stratum with too few controls flags nothing. Its candidates stay in the denominator, and the
    calibrated rate's upper end allows that they are all memorized.
    """

    strata: Sequence[ConformalTest]
    by_document: bool  # whether some document has several rows, in one stratum or in several

    @property
    def alpha(self) -> float:
        return self.strata[0].alpha

    @property
    def is_dependent(self) -> bool:
        """Whether the strata share documents, or the classifier that weights their controls."""
        return self.by_document or any(each.weighting for each in self.strata)

    @functools.cached_property
    def candidates(self) -> np.ndarray:
        return np.concatenate([each.candidates for each in self.strata])

    @functools.cached_property
    def controls(self) -> np.ndarray:
        return np.concatenate([each.controls for each in self.strata])

    @functools.cached_property
    def memorized(self) -> np.ndarray:
        return np.concatenate([each.memorized for each in self.strata])

    @functools.cached_property
    def tested(self) -> list[ConformalTest]:
        """The strata that have rates."""
        return [each for each in self.strata if each.has_rates]

    @property
    def untested(self) -> int:
        """How many candidates the other strata have."""
        return len(self.candidates) - sum(len(each.candidates) for each in self.tested)

    @property
    def has_rates(self) -> bool:
        return bool(self.tested)

    @property
    def can_claim(self) -> bool:
        return any(each.can_claim for each in self.tested)

    @property
    def is_finding(self) -> bool:
        return self.can_claim and self.calibrated_rate.low > 0

    @property
    def certified_level(self) -> float | None:
        """The highest of the strata's, if each has one."""
        levels = [each.certified_level for each in self.strata]
        return None if self.by_document or None in levels else max(filter(None, levels), default=0)

    @property
    def expected_by_chance(self) -> float:
        return sum(each.expected_by_chance for each in self.strata)

    @property
    def _weights(self) -> np.ndarray:
        return np.array([len(each.candidates) for each in self.tested]) / len(self.candidates)

    @property
    def attained_level(self) -> float:
        return float(self._weights @ [each.attained_level for each in self.tested])

    @functools.cached_property
    def raw_rate(self) -> Rate:
        rates = [each.raw_rate for each in self.tested]
        rate = Rate(sum(each.count for each in rates), len(self.candidates))
        pooled = weighted_sum(rates, self._weights, dependent=self.is_dependent)
        rate.low, rate.high = max(pooled.low, 0), pooled.high
        return rate

    @functools.cached_property
    def calibrated_rate(self) -> Estimate:
        if not self.has_rates:
            raise JaxmemError(
                f"alpha={self.alpha} needs {controls_needed(self.alpha)} controls in a stratum of "
                f"length, and the most are {max(len(each.controls) for each in self.strata):,}"
            )
        rates = [each.calibrated_rate for each in self.tested]
        pooled = weighted_sum(rates, self._weights, dependent=self.is_dependent)
        # Each attained level counts one control more than passed, which does not average out.
        passed = [np.mean(each.controls > each.log_threshold) for each in self.tested]
        excess = max(self.attained_level - self._weights @ passed, 0)
        unseen = self.untested / len(self.candidates)
        return Estimate(pooled, pooled.low, pooled.high + excess + unseen)
