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
    by_depth = _in_rows(paths, places, shape, -1).swapaxes(1, 2).ravel()
    entries = np.flatnonzero(by_depth >= 0).astype(np.int32)
    row, place = np.divmod(entries, np.int32(paths.shape[1] * width))
    (depth, column), slots = np.divmod(place, np.int32(width)), by_depth[entries]
    is_new = (np.diff(slots, prepend=-1) != 0) | (place == 0)
    new, seats = np.flatnonzero(is_new), seats[starts]
    prefix, rows = shared[seats], row[new]
    key = prefix[rows] + ranks(rows)
    keys = prefix + np.bincount(rows, minlength=len(seats))

    read, key_positions, seen = _earlier(own_slots[seats], prefix, keys.max(initial=0))
    read[rows, key], key_positions[rows, key] = slots[new], prefix[rows] + depth[new]
    ancestors = seen.repeat(width, 1)
    ancestors[row, column, key[is_new.cumsum() - 1]] = True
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
    positions = np.tile(np.arange(keys, dtype=np.int32), (len(slots), 1))
    seen, most = positions < counts[:, None].astype(np.int32), counts.max(initial=0)
    read = slots[:, :1].repeat(keys, 1)
    np.copyto(read[:, :most], slots[:, :most], where=seen[:, :most])
    return read, positions, seen[:, None]
