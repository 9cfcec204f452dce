"""How tokens are laid out for the model: a few of one sequence to a row, with the slots they see.

A sequence's own tokens take the same form as its branches, so one compiled program runs both.
"""

from typing import NamedTuple

import numpy as np

from jaxmem.models.cache import NOWHERE, Step
from jaxmem.scoring.near.groups import ranks

ROW_WIDTH = 8  # tokens, whose prefix and ancestors are read from the cache once for them all


class TokenRows(NamedTuple):
    """Any number of rows, which have yet to be cut into steps."""

    step: Step
    seats: np.ndarray  # whose tokens each row holds, in order
    keys: np.ndarray  # how many each row reads
    places: np.ndarray  # of the tokens, among all the rows' positions

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each token to one for each position of each row."""
        return _in_rows(values, self.places, np.shape(self.step.tokens), 0)


def lay_out_text(
    seats: np.ndarray, tokens: np.ndarray, positions: np.ndarray, own_slots: np.ndarray
) -> TokenRows:
    """Runs of consecutive tokens. `own_slots` has each seat's slots, by position."""
    starts, places = _rows(seats, ROW_WIDTH)
    slots = own_slots[seats, positions]
    step = _inputs(tokens, positions, slots, places, (len(starts), ROW_WIDTH))
    # A row reads nothing after its own tokens: those slots may still hold another sequence's NaN.
    keys = np.max(step.positions, axis=1) + 1
    read, key_positions, seen = _earlier(own_slots[seats[starts]], keys, keys.max(initial=0))
    step = step._replace(
        read=read, key_positions=key_positions, ancestors=seen.repeat(ROW_WIDTH, 1)
    )
    return TokenRows(step, seats[starts], keys, places)


def lay_out_branches(
    seats: np.ndarray,
    tokens: np.ndarray,
    paths: np.ndarray,
    shared: np.ndarray,
    own_slots: np.ndarray,
    width: int,
) -> TokenRows:
    """Each branch's last token. `paths` has the slots of all its tokens, and then -1.

    A seat's branches also see the first `shared` of its `own_slots`, which hold the prefix.
    """
    starts, places = _rows(seats, width)
    shape, depths = (len(starts), width), (paths >= 0).sum(1) - 1
    slots = paths[np.arange(len(paths)), depths]
    step = _inputs(tokens, shared[seats] + depths, slots, places, shape)

    # Branches with a common ancestor are neighbours, and the first of them lists its slot.
    by_depth = _in_rows(paths, places, shape, -1).swapaxes(1, 2).copy()
    is_new = by_depth >= 0
    is_new[..., 1:] &= by_depth[..., 1:] != by_depth[..., :-1]
    seats = seats[starts]
    prefix = shared[seats]
    counts = is_new.reshape(len(seats), paths.shape[1] * width).cumsum(1, np.int32)
    columns = (prefix[:, None] - 1 + counts).reshape(by_depth.shape)
    keys = prefix + counts[:, -1]
    read, key_positions, seen = _earlier(own_slots[seats], prefix, keys.max(initial=0))
    row, depth, _ = new = np.nonzero(is_new)
    read[row, columns[new]], key_positions[row, columns[new]] = by_depth[new], prefix[row] + depth

    ancestors = seen.repeat(width, 1)
    offsets = np.arange(len(seats) * width).reshape(-1, 1, width) * ancestors.shape[2]
    ancestors.reshape(-1)[(offsets + columns)[by_depth >= 0]] = True
    step = step._replace(read=read, key_positions=key_positions, ancestors=ancestors)
    return TokenRows(step, seats, keys, places)


def _rows(seats: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The token that starts each row, and each token's place. Seats come in order."""
    columns = ranks(seats) % width
    return np.flatnonzero(columns == 0), (np.cumsum(columns == 0) - 1) * width + columns


def _in_rows(
    values: np.ndarray, places: np.ndarray, shape: tuple[int, ...], padding: int
) -> np.ndarray:
    rows = np.full((shape[0] * shape[1], *values.shape[1:]), padding, np.int32)
    rows[places] = values
    return rows.reshape(*shape, *values.shape[1:])


def _inputs(
    tokens: np.ndarray,
    positions: np.ndarray,
    slots: np.ndarray,
    places: np.ndarray,
    shape: tuple[int, int],
) -> Step:
    tokens, positions = (_in_rows(each, places, shape, 0) for each in (tokens, positions))
    return Step(tokens, positions, positions, write=_in_rows(slots, places, shape, NOWHERE))


def _earlier(slots: np.ndarray, counts: np.ndarray, keys: int) -> tuple[np.ndarray, ...]:
    """The slots, positions and mask of each row's first `counts` keys.

    The other keys repeat the row's first slot, since masking would not hide another row's NaN.
    """
    seen = np.arange(keys) < counts[:, None]
    positions = np.arange(keys, dtype=np.int32) * seen
    return np.take_along_axis(slots, positions, axis=1), positions, seen[:, None]
