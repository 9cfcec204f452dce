"""What is wanted of each sequence, and the cache slots and steps that this takes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.models.forward import Forward
from jaxmem.scoring.near.estimators import Beam
from jaxmem.scoring.near.layout import ROW_WIDTH
from jaxmem.scoring.near.walk import TreeSearch
from jaxmem.scoring.shapes import Capacity, ceil_div, round_up, rows_in_replica
from jaxmem.scoring.slots import cache_size
from jaxmem.text.store import TokenStore

_MOST_SEQUENCES = 64  # in a replica, for each 256 tokens of its step


@dataclass(frozen=True, eq=False)
class TreeRequest:
    """Each sequence may have several trees, which share its prefix."""

    store: TokenStore
    search: TreeSearch
    decodings: tuple[Decoding, ...]  # of each tree
    suffixes: np.ndarray  # (sequences, trees): each tree's depth, or 0 for none
    scored: tuple[Decoding, ...] = ()  # under which the sequence's own suffix is scored, if any
    every_token: bool = False  # whether those scores begin at the prefix's second token
    early_exit: bool = False  # whether they may read -inf once every decoding has ruled it out

    @cached_property
    def distinct(self) -> tuple[Decoding, ...]:
        return tuple(dict.fromkeys(self.decodings))

    @cached_property
    def searches(self) -> list[tuple[TreeSearch, np.ndarray]]:
        """Each search with its trees, which a sequence walks in turn and in the same slots.

        Greedy decoding has a single path, which a beam follows exactly, beside the other search.
        """
        is_greedy = np.array([each.greedy for each in self.decodings])
        both = (self.search, ~is_greedy), (replace(self.search, estimator=Beam(1)), is_greedy)
        return [(search, np.flatnonzero(trees)) for search, trees in both if trees.any()]

    @property
    def width(self) -> int:
        """The branches in a row."""
        return 1 if all(each.greedy for each in self.decodings) else ROW_WIDTH

    def slots(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Estimator.slots`, each of shape (sequences, 1 + searches), and 0 but at `indices`.

        The first column is for the sequence's own tokens.
        """
        enough, at_first = np.zeros((2, len(self.store), 1 + len(self.searches)), int)
        enough[indices, 0] = at_first[indices, 0] = self.store.lengths[indices] - 1
        for part, (search, trees) in enumerate(self.searches, 1):
            suffix = self.suffixes[indices][:, trees].max(1)
            most, usual = np.where(suffix > 0, search.estimator.slots(suffix), 0)
            # Only the first search's trees can be enlarged later.
            enough[indices, part], at_first[indices, part] = most, usual if part == 1 else most
        return enough, at_first


class TreePlan(NamedTuple):
    """The sizes of a pass, in each replica. They are the same on every host."""

    cohorts: int
    seats: int  # in a cohort: the most sequences that it holds
    slots: int  # of a cohort
    rooms: np.ndarray  # (sequences, 1 + searches): the slots that each starts with
    growth: np.ndarray  # by sequence: how many more its first search may need
    heights: tuple[int, ...]


def plan_trees(
    forward: Forward,
    capacity: Capacity,
    request: TreeRequest,
    indices: np.ndarray,
    batch_size: int | None,
) -> TreePlan:
    if not forward.slot_bytes:
        raise JaxmemError("near-verbatim scores need a model with a cache")
    enough, rooms = request.slots(indices)
    growth = np.maximum(enough - rooms, 0)[:, 1]
    needed, useful = int(enough.sum(1).max()), int((rooms.sum(1) + growth).max())
    beam_slots = request.store.prefixes[indices] - 1 + enough[indices, 1]
    beam_bytes = int(beam_slots.max()) * forward.slot_bytes
    if beam_bytes > min(2 * capacity.cache_bytes << forward.halvings, forward.free_bytes):
        raise JaxmemError(
            f"one sequence's beam would take {beam_bytes / 1e9:.1f} GB of cache; "
            "lower beam_width or replicates"
        )
    most = ceil_div(_MOST_SEQUENCES * capacity.suffix_tokens, 256)
    seats = min(most, ceil_div(len(indices), forward.replicas))
    slots = cache_size(forward, capacity, least=needed, useful=useful * seats)
    sizes = rooms[indices].sum(1)
    at_once = min(seats, ceil_div(slots, sizes.mean()))
    seats = min(seats, ceil_div(slots, sizes.min()))

    # Two cohorts take turns, unless their steps, about half full, would wait for the weights.
    breadth = sum(search.estimator.breadth for search, _ in request.searches)
    is_large = at_once // 2 * breadth >= 2 * capacity.free_tokens and slots >= 2 * useful
    cohorts = 2 if is_large else 1
    slots //= cohorts
    rooms[:, 1] -= np.maximum(rooms.sum(1) - slots, 0)  # `sample` makes do with what there is

    rows = ceil_div(at_once, cohorts) * ceil_div(breadth, request.width)
    tallest = rows_in_replica(forward, batch_size) or ceil_div(capacity.suffix_tokens, ROW_WIDTH)
    heights = _heights(rows, tallest, ceil_div(capacity.free_tokens, ROW_WIDTH))
    return TreePlan(cohorts, ceil_div(seats, cohorts), slots, rooms, growth, heights)


def _heights(rows: int, tallest: int, efficient: int) -> tuple[int, ...]:
    """For turns of up to `rows` rows. Each height is a set of programs to compile."""
    if rows <= 2 * efficient < tallest:  # a small job: compilation costs it more than padding
        return (round_up(ceil_div(rows, ceil_div(rows, efficient)), bits=3),)
    return shrinking(min(tallest, round_up(rows, bits=2)))


def shrinking(height: int) -> tuple[int, ...]:
    """A step's full height, and two for what is left over."""
    return height, ceil_div(height, 4), ceil_div(height, 8)
