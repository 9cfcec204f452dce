"""How branches are laid out as a step: a few of one tree to a row, with the cells they share."""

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
    cells: np.ndarray  # the prefix's, then those of any of the branches' tokens
    positions: np.ndarray  # of those cells
    ancestors: np.ndarray  # which of them each branch attends to

    @classmethod
    def of(cls, walk: Walk, branches: Branches) -> "TreeRow":
        own, first, places = np.unique(branches.cells, return_index=True, return_inverse=True)
        shared = len(walk.prefix_cells)
        ancestors = np.zeros((len(branches), shared + len(own)), bool)
        ancestors[:, :shared] = True
        np.put_along_axis(ancestors, shared + places.reshape(branches.cells.shape), True, axis=1)
        positions = np.append(np.arange(shared), shared + first % (branches.depth + 1))
        return cls(walk, branches, np.append(walk.prefix_cells, own), positions, ancestors)


def lay_out(
    slots: dict[int, TreeRow], shape: tuple[int, int], specials: int
) -> tuple[Step, np.ndarray]:
    """The step, and each position's special tokens. Slots with no row are padding."""
    keys = max(round_up(max(len(row.cells) for row in slots.values())), _LEAST_KEYS)
    tokens, positions = np.zeros((2, *shape), np.int32)
    write = np.full(shape, NOWHERE, np.int32)
    read, key_positions = np.zeros((2, shape[0], keys), np.int32)
    ancestors = np.zeros((*shape, keys), bool)
    special = np.zeros((*shape, specials), np.int32)
    for slot, row in slots.items():
        branches, size, used = row.branches, len(row.branches), len(row.cells)
        tokens[slot, :size], write[slot, :size] = branches.tokens[:, -1], branches.cells[:, -1]
        positions[slot] = len(row.walk.prefix_cells) + branches.depth
        read[slot] = row.cells[0]  # its own, since masking would not hide a stranger's NaN
        read[slot, :used], key_positions[slot, :used] = row.cells, row.positions
        ancestors[slot, :size, :used] = row.ancestors
        special[slot] = row.walk.special_tokens(branches.depth)
    step = Step(tokens, positions, key_positions, write, read, ancestors)
    return step, special.reshape(-1, specials)
