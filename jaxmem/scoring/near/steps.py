"""Cuts rows into steps of a few shapes, which all hosts agree on, and runs them.

A host fills in, and reads back, only the rows of its own replicas.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmem.core import hosts
from jaxmem.models.cache import NOWHERE, Step
from jaxmem.models.forward import Forward
from jaxmem.models.mesh import place_rows
from jaxmem.scoring.near.groups import ranks
from jaxmem.scoring.shapes import round_up

_LEAST_KEYS = 128


def own_replicas(mesh: Mesh) -> np.ndarray:
    """Those with a device on this host. Hosts that share a replica all do its work."""
    return np.flatnonzero([any(d.process_index == hosts.index() for d in r) for r in mesh.devices])


def demand(replicas: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The most keys that any replica's first row reads, that its second does, and so on."""
    rank = ranks(replicas)
    most = np.zeros(rank.max(initial=-1) + 1, np.int32)
    np.maximum.at(most, rank, keys.astype(np.int32))
    return most


def joint_demand(demands: Sequence[np.ndarray]) -> np.ndarray:
    """What meets every host's."""
    most = np.zeros(max(map(len, demands)), np.int32)
    for each in demands:
        most[: len(each)] = np.maximum(most[: len(each)], each)
    return most


class Portion(NamedTuple):
    """The rows of this host that go into one step."""

    span: slice  # of each replica's rows
    rows: np.ndarray
    places: np.ndarray  # of those rows in the step
    height: int  # of the step, over all replicas

    def spread(self, values: Any, padding: int = 0, columns: int | None = None) -> np.ndarray:
        """The step's array, from one with all of the host's rows. Its last axis may be resized."""
        shape = values.shape[1:] if columns is None else (*values.shape[1:-1], columns)
        spread = np.zeros((self.height, *shape), values.dtype)
        if padding:
            spread[:] = padding
        if columns is None:
            spread[self.places] = values[self.rows]
        else:
            spread[self.places, ..., : values.shape[-1]] = values[self.rows, ..., :columns]
        return spread

    def collect(self, array: jax.Array) -> np.ndarray:
        """This host's rows of the step's result, of shape (rows, positions, ...). It waits."""
        if array.is_fully_addressable:
            whole = np.asarray(array)
        else:
            whole = np.empty(array.shape, array.dtype)
            for shard in array.addressable_shards:
                whole[shard.index] = shard.data
        return whole.reshape(self.height, -1, *array.shape[1:])[self.places]


def portions(
    replicas: np.ndarray, count: int, heights: Sequence[int], forward: Forward
) -> Iterator[Portion]:
    """Steps for `count` rows in each replica. `heights` come greatest first."""
    rank, start = ranks(replicas), 0
    while (left := count - start) > 0:
        # The greatest height only if it is nearly filled; else the least that holds the rest.
        allowed = heights if 4 * left >= 3 * heights[0] else heights[1:] or heights
        height = min((each for each in allowed if each >= left), default=allowed[0])
        rows = np.flatnonzero((start <= rank) & (rank < start + height))
        places = replicas[rows] * height + rank[rows] - start
        yield Portion(slice(start, start + height), rows, places, forward.replicas * height)
        start += height


class Launched(NamedTuple):
    """Steps that are under way, each with its features and then the head's results."""

    steps: list[tuple[Portion, tuple[jax.Array, ...]]]

    def read(self, output: int, places: np.ndarray) -> np.ndarray:
        """One of the outputs, at some places among all the rows' positions."""
        order = np.argsort(np.concatenate([portion.rows for portion, _ in self.steps]))
        rows = np.concatenate([portion.collect(each[output]) for portion, each in self.steps])
        row, column = np.divmod(places, rows.shape[1])
        return rows[order[row], column]


def launch(
    forward: Forward,
    cache: list[Any],
    rows: Step,
    steps: Iterator[Portion],
    keys: np.ndarray,
    head: Callable[..., Sequence[jax.Array]] | None = None,
    extras: Sequence[np.ndarray] = (),
) -> Launched:
    """Runs the rows, and `head` on their features and `extras`. `keys` is the joint demand."""
    launched = []
    for portion in steps:
        step = _step(rows, portion, max(round_up(keys[portion.span].max()), _LEAST_KEYS))
        features = forward.features(step, cache, np.shape(step.tokens)[1])
        if head:
            flat = [portion.spread(each).reshape(-1, *each.shape[2:]) for each in extras]
            results = head(forward.readout, features, *place_rows(flat, forward.mesh))
            launched.append((portion, (features, *jax.copy_to_host_async(results))))
    return Launched(launched)


def _step(rows: Step, portion: Portion, keys: int) -> Step:
    read = portion.spread(rows.read, columns=keys)
    # More padding, with the row's own first slot.
    read[:, np.shape(rows.key_positions)[1] :] = read[:, :1]
    return Step(
        tokens=portion.spread(rows.tokens),
        positions=portion.spread(rows.positions),
        key_positions=portion.spread(rows.key_positions, columns=keys),
        write=portion.spread(rows.write, NOWHERE),
        read=read,
        ancestors=portion.spread(rows.ancestors, columns=keys),
    )
