"""How branches are laid out as a step: a few of one tree to a row, with the slots they share."""

from typing import NamedTuple

import numpy as np

from jaxmem.models.cache import NOWHERE, Step
from jaxmem.scoring.near.tree import Branches
from jaxmem.scoring.near.walk import Walk
from jaxmem.scoring.shapes import round_up

_LEAST_KEYS = 128


class TreeRow(NamedTuple):
    walk: Walk
    branches: Branches
    slots: np.ndarray  # the prefix's, then those of any of the branches' tokens
    positions: np.ndarray  # of those slots
    ancestors: np.ndarray  # which of them each branch attends to

    @classmethod
    def of(cls, walk: Walk, branches: Branches) -> "TreeRow":
        own, first, places = np.unique(branches.slots, return_index=True, return_inverse=True)
        shared = len(walk.prefix_slots)
        ancestors = np.zeros((len(branches), shared + len(own)), bool)
        ancestors[:, :shared] = True
        np.put_along_axis(ancestors, shared + places.reshape(branches.slots.shape), True, axis=1)
        positions = np.append(np.arange(shared), shared + first % (branches.depth + 1))
        return cls(walk, branches, np.append(walk.prefix_slots, own), positions, ancestors)


def lay_out(
    placed: dict[int, TreeRow], shape: tuple[int, int], specials: int
) -> tuple[Step, np.ndarray]:
    """The step, and each position's special tokens. Places with no row are padding."""
    keys = max(round_up(max(len(row.slots) for row in placed.values())), _LEAST_KEYS)
    tokens, positions = np.zeros((2, *shape), np.int32)
    write = np.full(shape, NOWHERE, np.int32)
    read, key_positions = np.zeros((2, shape[0], keys), np.int32)
    ancestors = np.zeros((*shape, keys), bool)
    special = np.zeros((*shape, specials), np.int32)
    for place, row in placed.items():
        branches, size, used = row.branches, len(row.branches), len(row.slots)
        tokens[place, :size], write[place, :size] = branches.tokens[:, -1], branches.slots[:, -1]
        positions[place] = len(row.walk.prefix_slots) + branches.depth
        read[place] = row.slots[0]  # its own, since masking would not hide another row's NaN
        read[place, :used], key_positions[place, :used] = row.slots, row.positions
        ancestors[place, :size, :used] = row.ancestors
        special[place] = row.walk.special_tokens(branches.depth)
    step = Step(tokens, positions, key_positions, write, read, ancestors)
    return step, special.reshape(-1, specials)
