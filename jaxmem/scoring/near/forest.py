"""Walks many trees at once: which branches are live, and where all the mass went."""

import math
from collections.abc import Callable

import numpy as np

from jaxmem.scoring.near.edits import EditBand
from jaxmem.scoring.near.groups import log_sums, ranks
from jaxmem.scoring.near.randomness import fold
from jaxmem.scoring.near.tree import OTHER, Branches, Children, Choice, Expansion
from jaxmem.scoring.near.walk import Leaf, TreeSearch, Walk
from jaxmem.text.store import Split


class Forest:
    """Has places for `size` trees, each at most `longest` deep. A finished tree frees its place.

    All their branches are rows of the same arrays, so no step loops over trees or branches.
    """

    def __init__(self, search: TreeSearch, size: int, longest: int):
        self.search, self._longest = search, longest
        self._band = EditBand(size, longest, search.epsilon, search.distance)
        self._growing, self._broken = np.zeros((2, size), bool)
        self._rooms, self._tokens_run, self._root_tokens = np.zeros((3, size), int)
        self._digests = np.zeros(size, np.uint64)
        self._leaves: list[list[Leaf]] = [[] for _ in range(size)]
        # Log masses by tree and distance. The last axis has the probability, then the weights.
        shape = size, search.epsilon + 1, 1 + search.estimator.replicates
        self._found, self._unexplored = np.full((2, *shape), -np.inf)
        self._planted: list[int] = []
        self._waiting = self._running = self._roots()

    def plant(self, tree: int, split: Split, room: int) -> None:
        """Starts a tree that may use `room` cache slots."""
        self._band.set_target(tree, split.tokens[split.prefix :])
        self._root_tokens[tree] = split.tokens[split.prefix - 1]
        self._digests[tree] = int.from_bytes(split.digest()[:8], "little")
        self._found[tree] = self._unexplored[tree] = -np.inf
        self._growing[tree], self._broken[tree] = True, False
        self._rooms[tree], self._tokens_run[tree], self._leaves[tree] = room, 0, []
        self._planted.append(tree)

    def _roots(self) -> Branches:
        trees, self._planted = np.array(self._planted, int), []
        count = len(trees)
        return Branches(
            trees=trees,
            depths=np.zeros(count, int),
            tokens=np.repeat(self._root_tokens[trees, None].astype(np.int32), self._longest, 1),
            slots=np.full((count, self._longest), -1, np.int32),
            bands=self._band.start(trees).T,
            keys=fold(self._digests[trees], self.search.seed % 2**64),
            log_probs=np.zeros(count),
            log_weights=np.zeros((count, self.search.estimator.replicates)),
            verbatim=np.ones(count, bool),
        )

    def next_branches(self, enlarge: Callable[[int], int]) -> Branches:
        """Each tree's deepest branches, as many as it has room for, with their last slots.

        `enlarge` is asked for a new room for each beam that has outgrown its own.
        """
        live, size = self._waiting + self._roots(), len(self._rooms)
        # Enough columns for every tree's next slots, and a last one that takes the -1s.
        columns = live.slots.max(initial=0) + np.bincount(live.trees).max(initial=0) + 2
        used = np.zeros((size, columns), bool)
        used[live.trees[:, None], live.slots[:, : live.depths.max(initial=0)]] = True
        deepest = np.zeros(size, int)
        np.maximum.at(deepest, live.trees, live.depths)
        chosen = np.flatnonzero(live.depths == deepest[live.trees])
        chosen = chosen[np.argsort(live.trees[chosen], kind="stable")]
        trees, taken = live.trees[chosen], used[:, :-1].sum(1, np.int32)
        if self.search.estimator.divisible:
            # Leave a slot for each depth to come, and most of the rest for the children.
            spare = self._rooms - taken - self._band.lengths + deepest
            chosen = chosen[ranks(trees) < np.maximum(spare // 4, 1)[trees]]
        else:
            needed = taken + np.bincount(trees, minlength=size)
            for tree in np.flatnonzero(needed > self._rooms).tolist():
                self._rooms[tree] = enlarge(tree)
            chosen = chosen[(needed <= self._rooms)[trees]]
        self._waiting = live[np.delete(np.arange(len(live)), chosen)]
        self._running = running = live[chosen]

        free, firsts = np.flatnonzero(~used), running.trees * used.shape[1]
        slots = free[np.searchsorted(free, firsts) + ranks(running.trees)] - firsts
        running.slots[np.arange(len(running)), running.depths] = slots
        self._tokens_run += np.bincount(running.trees, minlength=size)
        return running

    def special_tokens(self, branches: Branches) -> np.ndarray:
        """The tokens whose probability is needed, however low: negative ones are padding."""
        ends = np.tile(np.array(self.search.end_tokens, np.int32), (len(branches), 1))
        return np.hstack([self._band.matching(branches.trees, branches.depths).T, ends])

    def advance(self, expansion: Expansion) -> dict[int, Walk]:
        """Takes the expansion of `next_branches`, and returns the trees that are now finished."""
        parents, is_nan = self._running, np.isnan(expansion.log_probs)
        if is_nan.any():
            self._broken[parents.trees[is_nan.any(1)]] = True
            # Its tree is stopped below. Until then, nothing may be drawn from its whole row.
            expansion.log_probs[is_nan.any(1)] = 0
            expansion.log_probs[is_nan.any(1), -1] = -np.inf
        children, bands = self._children(parents, expansion)
        choice = self.search.estimator.choose(children)

        at, is_leaf = (choice.parent, choice.column), children.last[choice.parent]
        dropped = children.viable.copy()
        dropped[at] = (expansion.tokens[at] == OTHER) & ~is_leaf  # one token leaves the others
        trees = np.repeat(parents.trees, dropped.sum(1))
        _add(self._unexplored, trees, children.distance[dropped], children.log_probs[dropped])
        self._accept(children, Choice(*(each[is_leaf] for each in choice)))
        grown = _grown(children, Choice(*(each[~is_leaf] for each in choice)), bands)
        self._waiting = grown + self._waiting
        self._stop(self._broken | self._is_below_floor())

        finished = self._growing.copy()
        finished[self._waiting.trees] = False
        self._growing &= ~finished
        return {tree: self._walk(tree) for tree in np.flatnonzero(finished).tolist()}

    def _children(self, parents: Branches, expansion: Expansion) -> tuple[Children, np.ndarray]:
        """Also their bands: one for each special token, and a last that all the others share."""
        tokens, count, trees = expansion.tokens, self.search.special_count, parents.trees
        distinct = tokens.T[np.append(np.arange(count), -1)]
        bands = self._band.extend(parents.bands.T.copy(), distinct, trees, parents.depths)
        distance = self._band.least_distance(bands).T
        expected = self._band.expected(trees, parents.depths)[:, None] == distinct.T
        last = parents.depths + 1 == self._band.lengths[trees]
        ends_early = np.isin(distinct.T, self.search.end_tokens) & ~expected & ~last[:, None]
        viable = (distance <= self.search.epsilon) & ~ends_early
        verbatim = parents.verbatim[:, None] & expected

        kinds = np.minimum(np.arange(tokens.shape[1]), count)
        viable, distance, verbatim = (x.take(kinds, 1) for x in (viable, distance, verbatim))
        viable &= expansion.log_probs > -np.inf
        log_probs = parents.log_probs[:, None] + expansion.log_probs
        return Children(parents, expansion, log_probs, viable, distance, verbatim, last), bands

    def _accept(self, children: Children, leaves: Choice) -> None:
        parents, at = children.parents, (leaves.parent, leaves.column)
        trees, distance = parents.trees[leaves.parent], children.distance[at]
        log_probs = children.log_probs[at]
        _add(self._found, trees, distance, log_probs, *leaves.log_weights.T)
        for leaf in np.flatnonzero(leaves.token != OTHER) if self.search.keep_leaves else ():
            parent = leaves.parent[leaf]
            path = parents.tokens[parent, 1 : parents.depths[parent] + 1]
            found = np.append(path, leaves.token[leaf]), float(log_probs[leaf]), int(distance[leaf])
            self._leaves[trees[leaf]].append(found)

    def _is_below_floor(self) -> np.ndarray | bool:
        if not self.search.floor:
            return False
        live, replicates = self._waiting, self.search.estimator.replicates
        trees = np.repeat(live.trees, replicates)
        open_to = log_sums(trees, live.log_weights.ravel(), len(self._found))
        found = np.logaddexp.reduce(self._found[..., 1:], axis=(1, 2))
        return np.logaddexp(found, open_to) < math.log(self.search.floor * replicates)

    def _stop(self, trees: np.ndarray) -> None:
        """Gives up the live branches of the trees in a mask."""
        if (is_stopped := trees[self._waiting.trees]).any():
            live, self._waiting = self._waiting[is_stopped], self._waiting[~is_stopped]
            distance = self._band.least_distance(live.bands.T)
            _add(self._unexplored, live.trees, distance, live.log_probs, *live.log_weights.T)

    def _walk(self, tree: int) -> Walk:
        found, unexplored = self._found[tree].copy(), self._unexplored[tree].copy()
        return Walk(
            self.search.estimator,
            found=found[:, 0],
            unexplored=unexplored[:, 0],
            found_weights=found[:, 1:],
            stopped_weights=unexplored[:, 1:],
            leaves=self._leaves[tree],
            tokens_run=int(self._tokens_run[tree]),
            broken=bool(self._broken[tree]),
        )


def _add(totals: np.ndarray, trees: np.ndarray, distance: np.ndarray, *masses: np.ndarray) -> None:
    """Adds log masses to the first columns of `totals`, by tree and distance."""
    flat, groups = totals.reshape(-1, totals.shape[2]), trees * totals.shape[1] + distance
    for column, each in enumerate(masses if len(groups) else ()):
        flat[:, column] = np.logaddexp(flat[:, column], log_sums(groups, each, len(flat)))


def _grown(children: Children, choice: Choice, bands: np.ndarray) -> Branches:
    parents, parent = children.parents, choice.parent
    tokens, depths = parents.tokens[parent], parents.depths[parent] + 1
    tokens[np.arange(len(tokens)), depths] = choice.token
    return Branches(
        trees=parents.trees[parent],
        depths=depths,
        tokens=tokens,
        slots=parents.slots[parent],
        bands=bands[np.minimum(choice.column, len(bands) - 1), :, parent],
        keys=fold(parents.keys[parent], choice.token),
        log_probs=parents.log_probs[parent] + choice.log_prob,
        log_weights=choice.log_weights,
        verbatim=children.verbatim[parent, choice.column],
    )
