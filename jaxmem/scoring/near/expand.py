"""Runs the branches of many trees through the model, in shared steps."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.models.forward import Forward
from jaxmem.models.mesh import for_hosts, place_rows
from jaxmem.scoring.near.children import ChildLister
from jaxmem.scoring.near.layout import TreeRow, lay_out
from jaxmem.scoring.near.tree import Branches, Expansion
from jaxmem.scoring.near.walk import TreeSearch, Walk
from jaxmem.scoring.rows import Batch, Row, placed
from jaxmem.scoring.shapes import Capacity, ceil_div, round_down, round_up, rows_in_replica

_BRANCHES_PER_ROW = 8  # their prefix and ancestors are read from the cache once for them all


class _Launched(NamedTuple):
    rows: dict[int, TreeRow]  # by their places in the step
    features: jax.Array
    tokens: jax.Array
    log_probs: jax.Array


class Expander:
    """Owns the cache. Its methods take a list of walks for each replica."""

    def __init__(
        self,
        forward: Forward,
        slots: int,
        decoding: Decoding,
        search: TreeSearch,
        batch_size: int | None,
    ):
        self._forward, self._specials = forward, search.special_count
        self._capacity = capacity = Capacity.of(forward)
        self._cache = forward.new_cache(slots)
        tiles = capacity.head_positions, capacity.cut_positions
        listed = min(search.listed, forward.vocabulary)
        self._lister = ChildLister(decoding, listed, tiles, forward.mesh)
        self._width = 1 if decoding.greedy else _BRANCHES_PER_ROW
        usual_height = max(capacity.suffix_tokens // _BRANCHES_PER_ROW, 1)
        self._height = rows_in_replica(forward, batch_size) or usual_height

    def run_prefixes(self, walks: Sequence[Sequence[Walk]]) -> None:
        """Stores each prefix but its last token, which is the root of the tree."""
        rows = [[_prefix_row(walk) for walk in share if walk.split.prefix > 1] for share in walks]
        if not any(rows):
            return
        width = round_up(max(end for share in rows for _, end in share), bits=4)
        most = round_down(ceil_div(self._capacity.prefix_tokens, width))
        for part, height in _steps(rows, most):
            step, _ = Batch(part, height, width, keep=1, context=None).lay_out(cached=True)
            self._forward.features(step, self._cache, keep=1)

    def expand(self, work: Sequence[Sequence[tuple[Walk, Branches]]]) -> dict[Walk, Expansion]:
        rows = [[row for each in share for row in self._rows(*each)] for share in work]
        steps = _steps(rows, self._height, least=_BRANCHES_PER_ROW // self._width)
        launched = [self._launch(*each) for each in steps]

        places: dict[Walk, list[np.ndarray]] = defaultdict(list)  # among all the steps' positions
        starts = np.cumsum([0, *(len(step.tokens) for step in launched)])
        for start, step in zip(starts, launched, strict=False):
            for place, row in step.rows.items():
                places[row.walk].append(start + place * self._width + np.arange(len(row.branches)))
        tokens = np.concatenate([step.tokens for step in launched])
        log_probs = np.concatenate([step.log_probs for step in launched], dtype=float)

        @functools.cache
        def features() -> np.ndarray:
            return np.concatenate([for_hosts(step.features) for step in launched])

        def expansion(own: np.ndarray) -> Expansion:
            def full_rows(some: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
                return self._full_rows(some, features()[own[some]])

            return Expansion(tokens[own], log_probs[own], full_rows)

        return {walk: expansion(np.concatenate(each)) for walk, each in places.items()}

    def _rows(self, walk: Walk, branches: Branches) -> Iterator[TreeRow]:
        for start in range(0, len(branches), self._width):
            yield TreeRow.of(walk, branches[start : start + self._width])

    def _launch(self, by_replica: Sequence[Sequence[TreeRow]], height: int) -> _Launched:
        forward, rows = self._forward, placed(by_replica, height)
        step, special = lay_out(rows, (forward.replicas * height, self._width), self._specials)
        features = forward.features(step, self._cache, keep=self._width)
        special = place_rows(special, forward.mesh)
        children = self._lister.children(forward.readout, features, special)
        return _Launched(rows, features, *map(for_hosts, children))

    def _full_rows(
        self, branches: np.ndarray, features: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs the head again, for the few branches whose unlisted tokens get drawn."""
        forward, tile = self._forward, ceil_div(self._capacity.head_positions, 4)
        for start in range(0, len(branches), tile):
            some = branches[start : start + tile]
            size = min(max(round_up(len(some)), 4), tile) * forward.replicas
            padded = place_rows(features[start + np.arange(size) % len(some)], forward.mesh)
            rows = np.asarray(for_hosts(self._lister.full_rows(forward.readout, padded)))
            yield some, rows[: len(some), : forward.vocabulary].astype(float)


def _prefix_row(walk: Walk) -> tuple[Row, int]:
    return Row(walk.index, *walk.split, np.empty(0), walk.slots), len(walk.prefix_slots)


def _steps(rows: Sequence[Sequence], most: int, least: int = 1) -> Iterator[tuple[list, int]]:
    """Cuts each replica's rows into steps. Heights shrink fourfold, so few shapes get compiled."""
    start, total, height = 0, max(map(len, rows)), most
    while (left := total - start) > 0:
        while 4 * left < 3 * height and height >= 4 * least:
            height //= 4
        yield [share[start : start + height] for share in rows], height
        start += height
