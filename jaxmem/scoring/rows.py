"""Sequences under way, and how a batch of them is laid out for the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from jaxmem.models.cache import NOWHERE, Step

_AnyRow = TypeVar("_AnyRow")


def placed(by_replica: Sequence[Sequence[_AnyRow]], height: int) -> dict[int, _AnyRow]:
    """Each row by its place in a step, in which every replica has `height` places."""
    return {
        replica * height + place: row
        for replica, rows in enumerate(by_replica)
        for place, row in enumerate(rows)
    }


def align_right(
    rows: Mapping[int, tuple[np.ndarray, int]], height: int, width: int, keep: int
) -> tuple[Step, np.ndarray]:
    """A step that uses no cache, and the targets of its last `keep` columns.

    `rows` maps a place to its tokens, of which the last is only a target, and their first position.
    """
    tokens = np.zeros((height, width + 1), np.int32)
    positions = np.full((height, width), -1, np.int32)
    for place, (own, first) in rows.items():
        inputs = len(own) - 1
        # Padding repeats the row's own data: masking would not hide another row's NaN.
        tokens[place] = own[0]
        tokens[place, -inputs - 1 :] = own
        positions[place, -inputs:] = np.arange(first, first + inputs)
    key_positions = np.where(positions < 0, np.int32(NOWHERE), positions)
    return Step(tokens[:, :-1], positions.clip(0), key_positions), tokens[:, -keep:]


@dataclass(slots=True)
class Row:
    index: int
    tokens: np.ndarray
    prefix: int
    log_probs: np.ndarray  # (suffix, decodings), and -inf until scored
    slots: np.ndarray  # one for each input
    fed: int = 0  # the inputs that have been run

    @property
    def inputs(self) -> int:
        """The last token is only ever a target."""
        return len(self.tokens) - 1

    def record(self, log_probs: np.ndarray, end: int) -> None:
        """Takes the scores of the targets that follow the inputs just before `end`."""
        first, last = (max(n + 1 - self.prefix, 0) for n in (self.fed, end))
        self.log_probs[first:last] = log_probs[len(log_probs) - (last - first) :]
        self.fed = end

    @property
    def alive(self) -> bool:
        """Whether some decoding could still produce the suffix, and no score is NaN."""
        so_far = self.log_probs[: self.fed + 1 - self.prefix].sum(0)
        return bool(so_far.max() > -np.inf)


@dataclass(frozen=True)
class Batch:
    """The next inputs of each replica's rows."""

    rows: Sequence[Sequence[tuple[Row, int]]]  # for each replica: (row, where its inputs end)
    height: int  # rows in each replica, with padding
    width: int
    keep: int  # the last columns, whose targets are scored
    context: int | None  # keys read from the cache, or None for rows that start here

    def lay_out(self, *, cached: bool) -> tuple[Step, np.ndarray]:
        """The step, and its targets."""
        rows, count = placed(self.rows, self.height).items(), len(self.rows) * self.height
        fresh = {place: (row.tokens[row.fed : end + 1], row.fed) for place, (row, end) in rows}
        step, targets = align_right(fresh, count, self.width, self.keep)
        if cached:
            write = np.full((count, self.width), NOWHERE, np.int32)
            for place, (row, end) in rows:
                write[place, row.fed - end :] = row.slots[row.fed : end]
            step = step._replace(write=write)
        if self.context:
            read = np.zeros((count, self.context), np.int32)
            for place, (row, end) in rows:
                read[place] = row.slots[0]  # as padding, for the same reason as in `align_right`
                read[place, :end] = row.slots[:end]
            key_positions = np.tile(np.arange(self.context, dtype=np.int32), (count, 1))
            step = step._replace(read=read, key_positions=key_positions)
        return step, targets
