"""What a walk through a tree looks for, and what it found."""

from dataclasses import dataclass

import numpy as np

from jaxmem.scoring.near.edits import EditBand
from jaxmem.scoring.near.estimators import Estimator, Totals

Leaf = tuple[np.ndarray, float, int]  # a continuation's tokens, log-probability and distance

_LEAST_LISTED = 48


@dataclass(frozen=True)
class TreeSearch:
    """What is looked for, and how."""

    estimator: Estimator
    epsilon: int
    distance: str
    seed: int
    floor: float | None
    end_tokens: tuple[int, ...]
    keep_leaves: bool = False

    @property
    def special_count(self) -> int:
        return 2 * EditBand.reach(self.epsilon, self.distance) + 1 + len(self.end_tokens)

    @property
    def listed(self) -> int:
        """How many of a branch's most probable children are listed one by one."""
        return max(_LEAST_LISTED, self.estimator.size + self.special_count)


@dataclass(frozen=True)
class Walk:
    """Where all of one tree's mass went, in logs and by distance.

    The verbatim path alone has distance 0, as a leaf or as a branch.
    """

    estimator: Estimator
    found: np.ndarray
    unexplored: np.ndarray
    found_weights: np.ndarray
    stopped_weights: np.ndarray
    leaves: list[Leaf]
    tokens_run: int  # without the prefix
    broken: bool  # by a NaN

    @property
    def verbatim_weight(self) -> float:
        """The estimator's own figure for the verbatim continuation: for `sample`, its share."""
        return float(np.exp(self.found_weights[0]).mean())

    def scores(self, log_verbatim: float) -> np.ndarray:
        """In logs, for each ε from 0 up: the score, its two ends, and its standard error."""
        if self.broken:
            return np.full((4, len(self.found)), np.nan)
        # A verbatim branch that was stopped holds q, which is added below, and other endings.
        unexplored = self.unexplored.copy()
        if unexplored[0] > log_verbatim:
            unexplored[0] += np.log(-np.expm1(log_verbatim - unexplored[0]))
        else:
            unexplored[0] = -np.inf
        found, found_weights = self.found.copy(), self.found_weights.copy()
        found[0] = found_weights[0] = -np.inf
        by_distance = found, unexplored, found_weights, self.stopped_weights
        totals = Totals(*map(np.logaddexp.accumulate, by_distance))
        rest = np.array(self.estimator.estimate(totals))
        rest[:, 0] = -np.inf
        rest[:3] = np.minimum(np.logaddexp(log_verbatim, rest[:3]), 0)
        return rest
