"""The walk through one sequence's tree: which branches are live, and where all the mass went."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from jaxmem.scoring.near.edits import EditBand
from jaxmem.scoring.near.estimators import Estimator, Totals
from jaxmem.scoring.near.randomness import fold
from jaxmem.scoring.near.tree import OTHER, Branches, Children, Choice, Expansion
from jaxmem.text.store import Split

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

    def slots(self, prefix: int, suffix: int) -> tuple[int, int]:
        """As `Estimator.slots`, with those that the prefix takes."""
        least, useful = self.estimator.slots(suffix)
        return prefix - 1 + least, prefix - 1 + useful


class Walk:
    def __init__(self, index: int, split: Split, search: TreeSearch, slots: np.ndarray):
        self.index, self.split, self.search, self.slots = index, split, search, slots
        self.prefix_slots, self._own_slots = np.split(slots, [split.prefix - 1])
        self.leaves: list[tuple[np.ndarray, float, int]] = []  # tokens, log-probability, distance
        self.tokens_run = len(self.prefix_slots)
        self.broken = False
        self._target = split.tokens[split.prefix :].astype(int)
        self._band = EditBand(self._target, search.epsilon, search.distance)

        # Log masses by distance. The verbatim path alone has distance 0, as a leaf or as a branch.
        replicates, distances = search.estimator.replicates, search.epsilon + 1
        self._found, self._unexplored = np.full((2, distances), -np.inf)
        self._found_weights, self._stopped_weights = np.full((2, distances, replicates), -np.inf)

        key = fold(np.frombuffer(split.digest()[:8], np.uint64), search.seed % 2**64)
        root = Branches(
            tokens=split.tokens[None, split.prefix - 1 : split.prefix],
            slots=np.zeros((1, 0), np.int32),
            bands=self._band.start[None],
            keys=key,
            log_probs=np.zeros(1),
            log_weights=np.zeros((1, replicates)),
            verbatim=np.ones(1, bool),
        )
        self._stack = [root]

    @property
    def done(self) -> bool:
        return not self._stack

    def next_branches(self) -> Branches:
        """The deepest branches, with slots for their last tokens: as many as there is room for."""
        used = np.concatenate([each.slots.ravel() for each in self._stack])
        free = self._own_slots[~np.isin(self._own_slots, used, kind="table")]
        branches = self._stack.pop()
        if self.search.estimator.divisible:
            # Leave a slot for each depth to come, and most of the rest for the children.
            room = max((len(free) - len(self._target) + branches.depth) // 4, 1)
            if room < len(branches):
                self._stack.append(branches[room:])
                branches = branches[:room]
        self.tokens_run += len(branches)
        slots = np.column_stack([branches.slots, free[: len(branches)]])
        return dataclasses.replace(branches, slots=slots)

    def special_tokens(self, depth: int) -> np.ndarray:
        """The tokens whose probability is needed, however low: negative ones are padding."""
        special = np.append(self._band.matching(depth), self.search.end_tokens).astype(np.int32)
        repeated = np.tril(special[:, None] == special, -1).any(1)
        return np.where(repeated, -1, special)

    def advance(self, parents: Branches, expansion: Expansion) -> None:
        if np.isnan(expansion.log_probs).any():
            self.broken, self._stack = True, []
            return
        depth, tokens = parents.depth, expansion.tokens
        last, expected = depth + 1 == len(self._target), tokens == self._target[depth]
        bands = self._band.extend(parents.bands[:, None], tokens, depth)
        distance = self._band.least_distance(bands)
        viable = (distance <= self.search.epsilon) & (expansion.log_probs > -np.inf)
        if not last:
            viable &= expected | ~np.isin(tokens, self.search.end_tokens)
        verbatim = parents.verbatim[:, None] & expected
        children = Children(parents, expansion, viable, distance, verbatim, last)

        choice = self.search.estimator.choose(children)
        at = choice.parent, choice.column
        dropped = viable.copy()
        dropped[at] = (tokens[at] == OTHER) & (not last)  # following one token leaves the others
        np.logaddexp.at(self._unexplored, distance[dropped], children.log_probs[dropped])
        kept = self._grown(parents, choice, bands[at], verbatim[at])
        if last:
            self._accept(kept, distance[at])
        elif len(kept):
            self._stack.append(kept)
        if self.search.floor and self._stack:
            self._stop_below(math.log(self.search.floor))

    def _grown(
        self, parents: Branches, choice: Choice, bands: np.ndarray, verbatim: np.ndarray
    ) -> Branches:
        return Branches(
            tokens=np.column_stack([parents.tokens[choice.parent], choice.token.astype(np.int32)]),
            slots=parents.slots[choice.parent],
            bands=bands,
            keys=fold(parents.keys[choice.parent], choice.token),
            log_probs=parents.log_probs[choice.parent] + choice.log_prob,
            log_weights=choice.log_weights,
            verbatim=verbatim,
        )

    def _accept(self, leaves: Branches, distance: np.ndarray) -> None:
        np.logaddexp.at(self._found, distance, leaves.log_probs)
        np.logaddexp.at(self._found_weights, distance, leaves.log_weights)
        if self.search.keep_leaves:
            columns = leaves.tokens[:, 1:], leaves.log_probs.tolist(), distance.tolist()
            self.leaves += [leaf for leaf in zip(*columns, strict=True) if leaf[0][-1] != OTHER]

    def _stop_below(self, log_floor: float) -> None:
        weights = np.concatenate([self._found_weights, *(each.log_weights for each in self._stack)])
        if np.logaddexp.reduce(weights, axis=None) - math.log(weights.shape[1]) < log_floor:
            while self._stack:
                live = self._stack.pop()
                distance = self._band.least_distance(live.bands)
                np.logaddexp.at(self._unexplored, distance, live.log_probs)
                np.logaddexp.at(self._stopped_weights, distance, live.log_weights)

    @property
    def verbatim_weight(self) -> float:
        """The estimator's own figure for the verbatim continuation: for `sample`, its share."""
        return float(np.exp(self._found_weights[0]).mean())

    def scores(self, log_verbatim: float) -> np.ndarray:
        """In logs, for each ε from 0 up: the score, its two ends, and its standard error."""
        if self.broken:
            return np.full((4, len(self._found)), np.nan)
        # A verbatim branch that was stopped holds q, which is added below, and other endings.
        unexplored = self._unexplored.copy()
        if unexplored[0] > log_verbatim:
            unexplored[0] += np.log(-np.expm1(log_verbatim - unexplored[0]))
        else:
            unexplored[0] = -np.inf
        found, found_weights = self._found.copy(), self._found_weights.copy()
        found[0] = found_weights[0] = -np.inf
        by_distance = found, unexplored, found_weights, self._stopped_weights
        totals = Totals(*map(np.logaddexp.accumulate, by_distance))
        rest = np.array(self.search.estimator.estimate(totals))
        rest[:, 0] = -np.inf
        rest[:3] = np.minimum(np.logaddexp(log_verbatim, rest[:3]), 0)
        return rest
