"""A share or another figure, with its interval."""

from typing import Any, Self

import numpy as np

from jaxmem.stats.intervals import Clusters, clopper_pearson


def percent(share: float | np.ndarray) -> str:
    """With two decimals, or more where a share above zero would show as 0.00%."""
    share = float(share)
    return f"{100 * share:.1g}%" if 0 < abs(share) < 5e-5 else f"{share:.2%}"


def number(value: float) -> str:
    """With three digits."""
    return f"{value + 0:#.3g}".removesuffix(".")


class Estimate(float):
    """A share or a difference of shares, with a 95% interval."""

    low: float
    high: float

    def __new__(cls, value: float, low: float, high: float) -> Self:
        estimate = super().__new__(cls, value)
        estimate.low, estimate.high = max(float(low), -1.0), min(float(high), 1.0)
        return estimate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (float(self), self.low, self.high)

    def __repr__(self) -> str:
        return f"{percent(self)} ({percent(self.low)} to {percent(self.high)})"

    def to_dict(self) -> dict[str, Any]:
        return {"rate": float(self), **vars(self)}


class Statistic(Estimate):
    """A figure that is not shown as a percentage, such as an AUC or a mean."""

    def __new__(cls, value: float, low: float, high: float) -> Self:
        statistic = super().__new__(cls, value, low, high)
        statistic.low, statistic.high = float(low), float(high)  # which may lie beyond ±1
        return statistic

    def __repr__(self) -> str:
        return f"{number(self)} ({number(self.low)} to {number(self.high)})"

    def to_dict(self) -> dict[str, Any]:
        return {"value": float(self), **vars(self)}


class Rate(Estimate):
    """A float, `count / total`, with its 95% Clopper-Pearson interval in `low` and `high`.

    Args:
        count: the sequences that have some property.
        total: all the sequences.

    Example:
        >>> jaxmem.Rate(76, 10_000)
        0.76% (0.60% to 0.95%; 76 of 10,000)
    """

    count: int
    total: int
    resolved = True  # False: too few samples were drawn to see every extractable sequence

    def __new__(cls, count: int, total: int) -> Self:
        rate = super().__new__(cls, count / total, *map(float, clopper_pearson(count, total)))
        rate.count, rate.total = int(count), int(total)
        return rate

    @classmethod
    def of(cls, hits: np.ndarray, clusters: Clusters | None = None) -> Self:
        """With `clusters`, the interval allows for rows that are not independent."""
        rate = cls(int(np.count_nonzero(hits)), len(hits))
        if clusters:
            rate.low, rate.high = map(float, clusters.interval(hits))
        return rate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.count, self.total), vars(self)

    def __repr__(self) -> str:
        figures = f"{super().__repr__().removesuffix(')')}; {self.count:,} of {self.total:,})"
        return figures if self.resolved else f"at least {figures}"
