"""The three estimators. Each says which children to keep, and how sure its total is."""

import abc
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmem.core.decoding import Decoding
from jaxmem.core.options import NearOptions
from jaxmem.scoring.near.randomness import draw, fold, uniform
from jaxmem.scoring.near.tree import OTHER, Children, Choice
from jaxmem.stats.betting import log_lower_end
from jaxmem.stats.intervals import clopper_pearson

# How much more a branch is taken to lead to, for each edit that it has left.
LOG_WORTH_OF_AN_EDIT = math.log(8)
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

    def slots(self, suffix: int) -> tuple[int, int]:
        """The cache slots that one tree must have, and those that it can make good use of."""
        most = 1 + (suffix - 1) * (self.size * self.replicates + 1)
        return most, most

    @abc.abstractmethod
    def choose(self, children: Children) -> Choice: ...

    @abc.abstractmethod
    def estimate(self, totals: Totals) -> tuple[np.ndarray, ...]:
        """In logs: the mass that is near but not verbatim, its two ends, and its standard error."""


def _log(x: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(x)


def _listed(children: Children, chosen: np.ndarray, log_weights: np.ndarray) -> Choice:
    """`log_weights` has shape (branches, listed tokens, replicates)."""
    at, expansion = np.nonzero(chosen), children.expansion
    return Choice(at[0], at[1], expansion.tokens[at], expansion.log_probs[at], log_weights[at])


def _draw_others(
    children: Children, parents: np.ndarray, uniforms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of `parents`, a token from those not listed, and its log-probability."""
    tokens, log_probs = np.zeros(len(parents), int), np.zeros(len(parents))
    for some, rows in children.expansion.full_rows(np.unique(parents)):
        np.put_along_axis(rows, children.expansion.tokens[some, :-1], -np.inf, axis=1)
        here = np.isin(parents, some)
        row = np.searchsorted(some, parents[here])
        tokens[here] = draw(rows, row, uniforms[here])
        log_probs[here] = rows[row, tokens[here]]
    return tokens, log_probs


def _best(priorities: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """A mask of the highest finite priorities, and the highest that was left out."""
    order = np.argsort(-priorities, axis=None, kind="stable")
    chosen = np.zeros(priorities.size, bool)
    chosen[order[:count]] = True
    runner_up = priorities.flat[order[count]] if count < priorities.size else -np.inf
    return chosen.reshape(priorities.shape) & (priorities > -np.inf), runner_up


@dataclass(frozen=True)
class Beam(Estimator):
    """The `size` most probable viable children, and the verbatim path besides."""

    size: int

    def choose(self, children: Children) -> Choice:
        chosen, log_probs = children.viable, children.log_probs
        if not children.last:
            open_to = chosen & ~children.verbatim & (children.expansion.tokens != OTHER)
            best, _ = _best(np.where(open_to, log_probs, -np.inf), self.size)
            chosen = best | chosen & children.verbatim
        return _listed(children, chosen, log_probs[..., None])

    def estimate(self, totals: Totals) -> tuple[np.ndarray, ...]:
        most = np.logaddexp(totals.found, totals.unexplored)
        return totals.found, totals.found, most, np.full_like(most, -np.inf)


@dataclass(frozen=True)
class MonteCarlo(Estimator):
    """Independent draws. One branch carries all those that have been equal so far."""

    draws: int
    prompts: int = 1  # of which the best is taken, so that their lower ends share the error
    divisible = True

    def slots(self, suffix: int) -> tuple[int, int]:
        return suffix, suffix + min(_SLOTS_PER_DRAW, suffix) * self.draws

    def choose(self, children: Children) -> Choice:
        parents, expansion = children.parents, children.expansion
        counts = self._count(parents.log_weights[:, 0])
        parent = np.repeat(np.arange(len(parents)), counts)
        number = np.arange(len(parent)) - (counts.cumsum() - counts)[parent]
        column = draw(expansion.log_probs, parent, uniform(parents.keys[parent], 2 * number))
        viable = children.viable[parent, column]
        parent, column, number = parent[viable], column[viable], number[viable]
        token, log_prob = expansion.tokens[parent, column], expansion.log_probs[parent, column]
        if not children.last and (other := token == OTHER).any():
            uniforms = uniform(parents.keys[parent[other]], 2 * number[other] + 1)
            token[other], log_prob[other] = _draw_others(children, parent[other], uniforms)
        _, first, counts = np.unique((parent << 32) + token, return_index=True, return_counts=True)
        weights = np.log(counts / self.draws)[:, None]
        return Choice(parent[first], column[first], token[first], log_prob[first], weights)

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
        weights = parents.log_weights[:, None] + expansion.log_probs[..., None]
        weights = np.where(children.viable[..., None], weights, -np.inf)
        if not children.last:
            keys = fold(parents.keys[:, None], expansion.tokens)
            promise = -LOG_WORTH_OF_AN_EDIT * children.distance
            for each in range(self.replicates):
                own = weights[..., each]
                priorities = own + promise - np.log(uniform(keys, each + (1 << 40)))
                kept, runner_up = _best(np.where(children.verbatim, -np.inf, priorities), self.size)
                raised = np.where(kept, np.maximum(own, runner_up - promise), -np.inf)
                weights[..., each] = np.where(children.verbatim, own, raised)
        chosen = weights.max(-1) > -np.inf
        if children.last or not chosen[:, -1].any():
            return _listed(children, chosen, weights)

        # A replicate that keeps the unlisted tokens as a whole follows one, drawn from them.
        parent, replicate = np.nonzero(weights[:, -1] > -np.inf)
        token, log_prob = _draw_others(children, parent, uniform(parents.keys[parent], replicate))
        _, first, merged = np.unique((parent << 32) + token, return_index=True, return_inverse=True)
        carried = np.full((len(first), self.replicates), -np.inf)
        carried[merged, replicate] = weights[parent, -1, replicate]
        column = np.full(len(first), chosen.shape[1] - 1)
        drawn = Choice(parent[first], column, token[first], log_prob[first], carried)
        chosen[:, -1] = False
        listed = _listed(children, chosen, weights)
        return Choice(*map(np.concatenate, zip(listed, drawn, strict=True)))

    def estimate(self, totals: Totals) -> tuple[np.ndarray, ...]:
        """Weights have heavy tails, so the spread of a few replicates gives no interval."""
        count = self.replicates
        mean = special.logsumexp(totals.found_weights, axis=1) - math.log(count)
        ratios = np.exp(totals.found_weights - np.where(mean > -np.inf, mean, 0)[:, None])
        error = ratios.std(1, ddof=1) / math.sqrt(count)
        most = np.logaddexp(totals.found, totals.unexplored)
        low = np.clip(log_lower_end(totals.found_weights, 0.025 / self.prompts), totals.found, most)
        return mean, np.minimum(low, mean), np.maximum(most, mean), mean + _log(error)


def estimator_for(options: NearOptions, decoding: Decoding) -> Estimator:
    if decoding.greedy:  # a single path, which a beam follows exactly
        return Beam(1)
    if options.estimator == "sample":
        return MonteCarlo(options.samples, len(options.prefixes))
    if options.estimator == "unbiased":
        return Unbiased(options.beam_width, options.replicates, len(options.prefixes))
    return Beam(options.beam_width)
