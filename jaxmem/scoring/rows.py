"""Sequences under way, and how a batch of them is laid out for the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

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


def is_possible(log_probs: np.ndarray) -> bool:
    """Whether some decoding could produce all these tokens, and no score is NaN."""
    return bool(log_probs.sum(0).max() > -np.inf)


@dataclass(slots=True)
class Row:
    index: int  # in the store, or a stem's label
    tokens: np.ndarray  # the last is only ever a target
    prefix: int
    scores: np.ndarray  # (suffix, columns), and -inf until scored
    slots: np.ndarray  # one for each input
    start: int = 0  # the inputs that it is fed before its scores are first looked at
    stem: "Row | None" = None  # the start that it shares with others, and whose slots come first
    fed: int = 0  # the inputs that have been launched
    users: int = 1  # of its slots

    @property
    def left(self) -> int:
        return len(self.tokens) - 1 - self.fed

    @property
    def scored(self) -> np.ndarray:
        return self.scores[: self.fed + 1 - self.prefix]

    def advance(self, inputs: int) -> "Segment":
        start = self.fed
        self.fed += min(inputs, self.left)
        return Segment(self, start, self.fed)


class Segment(NamedTuple):
    """Some of a row's inputs, which take one place in a step.

    A step writes to the cache before it reads, so it may hold several segments of one row.
    """

    row: Row
    start: int
    end: int

    def record(self, scores: np.ndarray) -> np.ndarray:
        """Takes the scores of the targets that follow its last inputs, and returns its own."""
        row = self.row
        first, last = max(self.start + 1 - row.prefix, 0), max(self.end + 1 - row.prefix, 0)
        row.scores[first:last] = scores[len(scores) - (last - first) :]
        return row.scores[first:last]


class Shape(NamedTuple):
    """Of a step. Each shape has programs of its own."""

    height: int  # lines in each replica
    width: int
    keep: int  # the last columns, whose targets are scored
    context: int | None  # keys read from the cache, or None if segments attend only to themselves
    seats: int = 1  # over 1, so many rows may start in each line, and `keep` is for each of them

    @property
    def places(self) -> int:
        """In each replica."""
        return self.height * self.seats

    @property
    def shared(self) -> int:
        """The columns of a packed line before its seats, for inputs that have no target."""
        return self.width - self.seats * self.keep


class Batch(NamedTuple):
    segments: dict[int, Segment]  # by place
    shape: Shape

    def lay_out(self, replicas: int, *, cached: bool) -> tuple[Step, np.ndarray]:
        """The step, and its targets."""
        (height, width, keep, context, seats), segments = self.shape, self.segments.items()
        count = replicas * height
        if seats > 1:
            return self._packed(count)
        fresh = {
            place: (row.tokens[start : end + 1], start) for place, (row, start, end) in segments
        }
        step, targets = align_right(fresh, count, width, keep)
        if cached:
            write = np.full((count, width), NOWHERE, np.int32)
            for place, (row, start, end) in segments:
                write[place, start - end :] = row.slots[start:end]
            step = step._replace(write=write)
        if context:
            read = np.zeros((count, context), np.int32)
            for place, (row, _, end) in segments:
                read[place] = row.slots[0]  # as padding, for the same reason as in `align_right`
                read[place, :end] = row.slots[:end]
            key_positions = np.tile(np.arange(context, dtype=np.int32), (count, 1))
            step = step._replace(read=read, key_positions=key_positions)
        return step, targets

    def _packed(self, lines: int) -> tuple[Step, np.ndarray]:
        """Attention goes by position and not by column, so each row's last inputs can sit apart."""
        shape, filled = self.shape, [0] * lines
        tokens, targets, positions, owners = np.zeros((4, lines, shape.width), np.int32)
        write = np.full_like(tokens, NOWHERE)
        for place, (row, _, end) in self.segments.items():
            line, seat = divmod(place, shape.seats)
            if not seat:  # as padding, for the same reason as in `align_right`
                tokens[line] = row.tokens[0]
            seated, last = min(end, shape.keep), shape.shared + (seat + 1) * shape.keep
            first, filled[line] = filled[line], filled[line] + end - seated
            own = line, np.r_[first : filled[line], last - seated : last]
            tokens[own], targets[own] = row.tokens[:end], row.tokens[1 : end + 1]
            positions[own], write[own], owners[own] = np.arange(end), row.slots[:end], 1 + seat
        together = owners[:, :, None] == owners[:, None]
        step = Step(tokens, positions, positions, write, ancestors=together)
        return step, targets[:, shape.shared :]
