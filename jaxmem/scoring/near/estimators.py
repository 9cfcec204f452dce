"""The three estimators. Each says which children to keep, and how sure its total is."""

import abc
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmem.core.options import NearOptions
from jaxmem.scoring.near.groups import highest, log_sums, ranks
from jaxmem.scoring.near.randomness import draw, fold, uniform
from jaxmem.scoring.near.tree import OTHER, Children, Choice
from jaxmem.stats.betting import log_lower_end
from jaxmem.stats.intervals import clopper_pearson

# How much more a branch is taken to lead to, for each edit that it has left.
LOG_WORTH_OF_AN_EDIT = math.log(8)
_SLOTS_PER_BRANCH = 10  # of a beam
_SLOTS_PER_DRAW = 8  # most draws die within a few tokens


class Totals(NamedTuple):
    """Log masses for each ε, without the verbatim continuation."""

    found: np.ndarray
    unexplored: np.ndarray  # viable, and dropped
    found_weights: np.ndarray  # by replicate
    stopped_weights: np.ndarray  # by replicate: still live when the floor stopped the walk


class Estimator(abc.ABC):
    size = 0  # of each beam
    replicates = 1
    divisible = False  # whether some branches can go on before the others of their depth have run

    @property
    def breadth(self) -> int:
        """The most branches that a tree has at one depth."""
        return self.size * self.replicates + 1

    def slots(self, suffix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cache slots with which each tree is sure to finish, and those that it starts with.

        A beam seldom needs the first: dropped branches free theirs, and the rest share ancestors.
        """
        most = 1 + (suffix - 1) * self.breadth
        return most, np.minimum(most, suffix + _SLOTS_PER_BRANCH * self.breadth)

    @abc.abstractmethod
    def choose(self, children: Children) -> Choice: ...

    @abc.abstractmethod
    def estimate(self, totals: Totals) -> tuple[np.ndarray, ...]:
        """In logs: the mass that is near but not verbatim, its two ends, and its standard error."""


def _log(x: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(x)


class _Picks(NamedTuple):
    """Children, each with some weight in one replicate. A child may be picked many times."""

    parent: np.ndarray
    column: np.ndarray
    replicate: np.ndarray
    log_weight: np.ndarray
    counter: np.ndarray  # of the parent's random number that draws a token for `OTHER`


def _followed(children: Children, picks: _Picks) -> Choice:
    """Each pick of the unlisted tokens follows one, drawn from them. Equal children are merged."""
    parents, expansion, at = children.parents, children.expansion, (picks.parent, picks.column)
    token, log_prob = expansion.tokens[at], expansion.log_probs[at]
    other = (token == OTHER) & ~children.last[picks.parent]
    uniforms = uniform(parents.keys[picks.parent[other]], picks.counter[other])
    token[other], log_prob[other] = expansion.draw_others(picks.parent[other], uniforms)

    names = (np.ravel_multi_index(at, expansion.tokens.shape) << 32) + token
    _, first, child = np.unique(names, return_index=True, return_inverse=True)
    count = parents.log_weights.shape[1]
    weights = log_sums(child * count + picks.replicate, picks.log_weight, len(first) * count)
    parent, column = picks.parent[first], picks.column[first]
    return Choice(parent, column, token[first], log_prob[first], weights.reshape(-1, count))


@dataclass(frozen=True)
class Beam(Estimator):
    """The `size` most probable viable children, and the verbatim path besides."""

    size: int

    def choose(self, children: Children) -> Choice:
        expansion, viable = children.expansion, children.viable
        open_to = viable & ~children.verbatim & (expansion.tokens != OTHER)
        priorities = np.where(open_to, children.log_probs, -np.inf)
        best, _ = highest(children.parents.trees, priorities, self.size)
        at = np.nonzero(best | viable & (children.verbatim | children.last[:, None]))
        weights = children.log_probs[at][:, None]
        return Choice(at[0], at[1], expansion.tokens[at], expansion.log_probs[at], weights)

    def estimate(self, totals: Totals) -> tuple[np.ndarray, ...]:
        most = np.logaddexp(totals.found, totals.unexplored)
        return totals.found, totals.found, most, np.full_like(most, -np.inf)


@dataclass(frozen=True)
class MonteCarlo(Estimator):
    """Independent draws. One branch carries all those that have been equal so far."""

    draws: int
    prompts: int = 1  # of which the best is taken, so that their lower ends share the error
    divisible = True

    @property
    def breadth(self) -> int:
        return self.draws

    def slots(self, suffix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return suffix, suffix + np.minimum(_SLOTS_PER_DRAW, suffix) * self.draws

    def choose(self, children: Children) -> Choice:
        parents = children.parents
        parent = np.repeat(np.arange(len(parents)), self._count(parents.log_weights[:, 0]))
        counter = 2 * ranks(parent)
        column = draw(children.expansion.log_probs, parent, uniform(parents.keys[parent], counter))
        viable = children.viable[parent, column]
        parent, column, counter = parent[viable], column[viable], counter[viable]
        weight = np.full(len(parent), -math.log(self.draws))
        return _followed(
            children, _Picks(parent, column, np.zeros_like(parent), weight, counter + 1)
        )

    def estimate(self, totals: Totals) -> tuple[np.ndarray, ...]:
        hits = self._count(totals.found_weights[:, 0])
        unknown = self._count(totals.stopped_weights[:, 0])
        low, _ = clopper_pearson(hits, self.draws, level=1 - 0.05 / self.prompts)
        _, high = clopper_pearson(hits + unknown, self.draws)
        share = hits / self.draws
        return tuple(map(_log, (share, low, high, np.sqrt(share * (1 - share) / self.draws))))

    def _count(self, log_weights: np.ndarray) -> np.ndarray:
        return np.rint(np.exp(log_weights) * self.draws).astype(int)


@dataclass(frozen=True)
class Unbiased(Estimator):
    """Independent beams, each resampled by priority (Duffield, Lund and Thorup).

    A child of weight w and promise h gets the priority w h / u, for a uniform u. Those above the
    runner-up's priority τ are kept with the weight max(w, τ / h), whose expectation is w.
    """

    size: int
    replicates: int
    prompts: int = 1  # as for `MonteCarlo`

    def choose(self, children: Children) -> Choice:
        parents, expansion = children.parents, children.expansion
        # A row for each branch of each replicate's beam.
        replicate, parent = np.nonzero(np.isfinite(parents.log_weights.T))
        own = parents.log_weights[parent, replicate, None] + expansion.log_probs[parent]
        own = np.where(children.viable[parent], own, -np.inf)
        is_certain = children.verbatim[parent] | children.last[parent, None]
        promise = -LOG_WORTH_OF_AN_EDIT * children.distance[parent]
        keys = fold(parents.keys[:, None], expansion.tokens)[parent]
        priorities = own + promise - np.log(uniform(keys, replicate[:, None] + (1 << 40)))

        beams = parents.trees[parent] * self.replicates + replicate
        kept, runner_up = highest(beams, np.where(is_certain, -np.inf, priorities), self.size)
        row, column = at = np.nonzero(kept | is_certain & (own > -np.inf))
        weight = np.where(kept[at], np.maximum(own[at], runner_up[row] - promise[at]), own[at])
        picks = _Picks(parent[row], column, replicate[row], weight, counter=replicate[row])
        return _followed(children, picks)

    def estimate(self, totals: Totals) -> tuple[np.ndarray, ...]:
        """Weights have heavy tails, so the spread of a few replicates gives no interval."""
        count = self.replicates
        mean = special.logsumexp(totals.found_weights, axis=1) - math.log(count)
        ratios = np.exp(totals.found_weights - np.where(mean > -np.inf, mean, 0)[:, None])
        error = ratios.std(1, ddof=1) / math.sqrt(count)
        most = np.logaddexp(totals.found, totals.unexplored)
        low = np.clip(log_lower_end(totals.found_weights, 0.025 / self.prompts), totals.found, most)
        return mean, np.minimum(low, mean), np.maximum(most, mean), mean + _log(error)


def estimator_for(options: NearOptions) -> Estimator:
    if options.estimator == "sample":
        return MonteCarlo(options.samples, len(options.prefixes))
    if options.estimator == "unbiased":
        return Unbiased(options.beam_width, options.replicates, len(options.prefixes))
    return Beam(options.beam_width)
