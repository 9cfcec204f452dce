"""How tokens are laid out for the model: a few of one sequence to a row, with the slots they see.

A sequence's own tokens take the same form as its branches, so one compiled program runs both.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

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
    last_slots = paths[np.arange(len(paths)), depths]
    step = _inputs(tokens, shared[seats] + depths, last_slots, places, shape)

    row_seats, path = seats[starts], _PathTokens.of(_in_rows(paths, places, shape, -1))
    prefixes, listed = shared[row_seats], np.flatnonzero(path.is_first)
    key_rows = path.rows[listed]
    key_columns = prefixes[key_rows] + ranks(key_rows)  # they follow the prefix's keys
    keys = prefixes + np.bincount(key_rows, minlength=len(row_seats))

    read, key_positions, seen = _earlier(own_slots[row_seats], prefixes, keys.max(initial=0))
    read[key_rows, key_columns] = path.slots[listed]
    key_positions[key_rows, key_columns] = prefixes[key_rows] + path.depths[listed]
    ancestors = seen.repeat(width, 1)
    ancestors[path.rows, path.branches, key_columns[path.is_first.cumsum() - 1]] = True
    step = step._replace(read=read, key_positions=key_positions, ancestors=ancestors)
    return TokenRows(step, row_seats, keys, places)


class _PathTokens(NamedTuple):
    """Every token of every branch, by row and then by depth."""

    rows: np.ndarray
    branches: np.ndarray  # within the row
    depths: np.ndarray
    slots: np.ndarray
    is_first: np.ndarray  # of its row to have that slot; branches that share one are neighbours

    @classmethod
    def of(cls, paths: Int[np.ndarray, "rows branches depths"]) -> "_PathTokens":
        _, width, longest = paths.shape
        by_depth = paths.swapaxes(1, 2).ravel()
        present = np.flatnonzero(by_depth >= 0).astype(np.int32)
        rows, in_row = np.divmod(present, np.int32(longest * width))
        (depths, branches), slots = np.divmod(in_row, np.int32(width)), by_depth[present]
        is_first = (np.diff(slots, prepend=-1) != 0) | (in_row == 0)
        return cls(rows, branches, depths, slots, is_first)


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
