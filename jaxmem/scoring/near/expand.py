"""Runs the branches of many trees through the model, in shared steps."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxmem.models.cache import NOWHERE, Step
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import place_rows
from jaxmem.scoring.cuts import Ranked
from jaxmem.scoring.decoding import Decoding
from jaxmem.scoring.head import map_ranked
from jaxmem.scoring.near.tree import OTHER, Branches, Expansion
from jaxmem.scoring.near.walk import Search, Walk
from jaxmem.scoring.rows import Batch, Row
from jaxmem.scoring.shapes import Capacity, ceil_div, round_down, round_up

_BRANCHES_PER_ROW = 8  # they share one reading of their prefix and ancestors


@functools.partial(jax.jit, static_argnames=("decoding", "listed", "tiles", "mesh"))
def list_children(
    readout: Readout,
    features: Float[Array, "positions width"],
    special: Int[Array, "positions special"],
    decoding: Decoding,
    listed: int,
    tiles: tuple[int, int],
    mesh: Mesh,
) -> tuple[Int[Array, "positions children"], Float[Array, "positions children"]]:
    """The special tokens, the most probable ones, and last the sum of all others."""

    def children(ranked: Ranked, special: Array) -> tuple[Array, Array]:
        best = ranked.best_tokens[:, :listed]
        # Padding and repeats become a token that is listed anyway, with no probability.
        void = jnp.hstack([special < 0, (best[..., None] == special[:, None]).any(-1)])
        tokens = jnp.hstack([jnp.where(special < 0, best[:, :1], special), best])
        every = ranked.log_probs(None, decoding)
        log_probs = jnp.where(void, -jnp.inf, jnp.take_along_axis(every, tokens, axis=-1))
        others = jnp.put_along_axis(every, tokens, -jnp.inf, axis=-1, inplace=False)
        rest = jax.nn.logsumexp(others, axis=-1, keepdims=True)
        return jnp.hstack([tokens, jnp.full_like(best[:, :1], OTHER)]), jnp.hstack(
            [log_probs, rest]
        )

    return map_ranked(children, readout, features, special, (decoding,), tiles, mesh, listed)


@functools.partial(jax.jit, static_argnames=("decoding", "tiles", "mesh"))
def _full_rows(
    readout: Readout, features: Array, decoding: Decoding, tiles: tuple[int, int], mesh: Mesh
) -> Array:
    return map_ranked(
        lambda ranked, _: ranked.log_probs(None, decoding),
        readout,
        features,
        (),
        (decoding,),
        tiles,
        mesh,
    )


class _TreeRow(NamedTuple):
    """A few branches of one tree, and the cells that any of them attends to."""

    walk: Walk
    branches: Branches
    cells: np.ndarray
    positions: np.ndarray
    ancestors: np.ndarray


def _tree_row(walk: Walk, branches: Branches) -> _TreeRow:
    own, first, places = np.unique(branches.cells, return_index=True, return_inverse=True)
    shared = len(walk.prefix_cells)
    ancestors = np.zeros((len(branches), shared + len(own)), bool)
    ancestors[:, :shared] = True
    np.put_along_axis(ancestors, shared + places.reshape(branches.cells.shape), True, axis=1)
    positions = np.append(np.arange(shared), shared + first % (branches.depth + 1))
    return _TreeRow(walk, branches, np.append(walk.prefix_cells, own), positions, ancestors)


class Expander:
    """Owns the cache. Its methods take a list of walks for each device."""

    def __init__(
        self,
        forward: Forward,
        cells: int,
        decoding: Decoding,
        search: Search,
        batch_size: int | None,
    ):
        self._forward, self._decoding, self._search = forward, decoding, search
        self._capacity = capacity = Capacity.of(forward)
        self._cache = forward.new_cache(cells)
        self._tiles = capacity.head_positions, capacity.cut_positions
        self._width = 1 if decoding.greedy else _BRANCHES_PER_ROW
        self._height = capacity.suffix_tokens // _BRANCHES_PER_ROW
        if batch_size:
            self._height = ceil_div(batch_size, forward.mesh.size)
        self._listed = min(search.listed, forward.vocabulary)

    def run_prefixes(self, lanes: Sequence[Sequence[Walk]]) -> None:
        """Stores each prefix but its last token, which is the root of the tree."""
        lanes = [[walk for walk in lane if len(walk.prefix_cells)] for lane in lanes]
        if not any(lanes):
            return
        width = round_up(max(len(walk.prefix_cells) for lane in lanes for walk in lane), bits=4)
        for part, height in self._steps(
            lanes, round_down(ceil_div(self._capacity.prefix_tokens, width))
        ):
            rows = [
                [
                    (
                        Row(w.index, w.split.tokens, w.split.prefix, np.empty(0), w.cells),
                        len(w.prefix_cells),
                    )
                    for w in lane
                ]
                for lane in part
            ]
            step, _ = Batch(rows, height, width, keep=1, context=None).lay_out(cached=True)
            self._forward.features(step, self._cache, keep=1)

    def expand(self, lanes: Sequence[Sequence[tuple[Walk, Branches]]]) -> dict[Walk, Expansion]:
        rows = [
            [
                _tree_row(walk, branches[start : start + self._width])
                for walk, branches in lane
                for start in range(0, len(branches), self._width)
            ]
            for lane in lanes
        ]
        launched = [self._launch(*each) for each in self._steps(rows, self._height)]
        pieces: dict[Walk, list[tuple[np.ndarray, ...]]] = {}
        for number, (slots, _, results) in enumerate(launched):
            tokens, log_probs = map(np.asarray, results)
            for slot, row in slots:
                places = slot * self._width + np.arange(len(row.branches))
                piece = tokens[places], log_probs[places], np.full_like(places, number), places
                pieces.setdefault(row.walk, []).append(piece)
        features = [each[1] for each in launched]
        return {
            walk: Expansion(
                tokens, log_probs.astype(float), functools.partial(self._rows_of, features, *where)
            )
            for walk, each in pieces.items()
            for tokens, log_probs, *where in [map(np.concatenate, zip(*each, strict=True))]
        }

    def _steps(self, lanes: Sequence[Sequence], most: int) -> Iterator[tuple[list[Sequence], int]]:
        """Cuts the lanes into steps whose heights are powers of two, with little padding."""
        start, total = 0, max(map(len, lanes))
        while (left := total - start) > 0:
            height = min(
                most,
                round_up(left) if left < 4 or 4 * left >= 3 * round_up(left) else round_down(left),
            )
            yield [lane[start : start + height] for lane in lanes], height
            start += height

    def _launch(
        self, lanes: Sequence[Sequence[_TreeRow]], height: int
    ) -> tuple[list, Array, tuple[Array, Array]]:
        slots = [
            (d * height + i, row) for d, lane in enumerate(lanes) for i, row in enumerate(lane)
        ]
        count, keys = len(lanes) * height, round_up(max(len(row.cells) for _, row in slots))
        shape, keys = (count, self._width), max(keys, 128)
        tokens, positions = np.zeros((2, *shape), np.int32)
        write = np.full(shape, NOWHERE, np.int32)
        read, key_positions = np.zeros((2, count, keys), np.int32)
        ancestors = np.zeros((*shape, keys), bool)
        special = np.zeros((*shape, self._search.special_count), np.int32)
        for slot, (walk, branches, cells, places, attends) in slots:
            size = len(branches)
            tokens[slot, :size], write[slot, :size] = branches.tokens[:, -1], branches.cells[:, -1]
            positions[slot] = len(walk.prefix_cells) + branches.depth
            read[slot] = cells[0]  # its own, since masking would not hide a stranger's NaN
            read[slot, : len(cells)], key_positions[slot, : len(cells)] = cells, places
            ancestors[slot, :size, : len(cells)] = attends
            special[slot] = walk.special_tokens(branches.depth)

        forward = self._forward
        step = Step(tokens, positions, key_positions, write, read, ancestors)
        features = forward.features(step, self._cache, keep=self._width)
        wanted = place_rows(special.reshape(count * self._width, -1), forward.mesh)
        results = list_children(
            forward.readout,
            features,
            wanted,
            self._decoding,
            self._listed,
            self._tiles,
            forward.mesh,
        )
        return slots, features, results

    def _rows_of(
        self, features: list[Array], steps: np.ndarray, places: np.ndarray, branches: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs the head again, for the few branches whose unlisted tokens get drawn."""
        forward, tile = self._forward, self._capacity.cut_positions
        for some in np.split(branches, range(tile, len(branches), tile)):
            size = min(round_up(len(some) + 3), tile) * forward.mesh.size
            chosen = np.stack(
                [np.asarray(features[steps[i]])[places[i]] for i in np.resize(some, size)]
            )
            rows = _full_rows(
                forward.readout,
                place_rows(chosen, forward.mesh),
                self._decoding,
                self._tiles,
                forward.mesh,
            )
            yield some, np.asarray(rows)[: len(some)].astype(float)
