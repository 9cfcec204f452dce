"""Sequences under way, and how a batch of them is laid out for the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxmem.models.cache import NOWHERE, Step


@dataclass(slots=True)
class Row:
    index: int
    tokens: np.ndarray
    prefix: int
    log_probs: np.ndarray  # (suffix, decodings), and -inf until scored
    slots: np.ndarray  # one for each input
    fed: int = 0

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
        """Whether some decoding could still produce the suffix, and nothing has broken."""
        so_far = self.log_probs[: self.fed + 1 - self.prefix].sum(0)
        return bool(so_far.max() > -np.inf)


@dataclass(frozen=True)
class Batch:
    """The next inputs of each device's rows, aligned at the right."""

    rows: Sequence[Sequence[tuple[Row, int]]]  # for each device: (row, where its inputs end)
    height: int  # rows on each device, with padding
    width: int
    keep: int  # the last columns, whose targets are scored
    context: int | None  # keys read from the cache, or None for rows that start here

    def placed(self) -> list[tuple[int, int, Row, int]]:
        """The device, the place in the batch, the row, and where its inputs end."""
        return [
            (device, device * self.height + place, row, end)
            for device, rows in enumerate(self.rows)
            for place, (row, end) in enumerate(rows)
        ]

    def lay_out(self, *, cached: bool) -> tuple[Step, np.ndarray]:
        """The step, and its targets."""
        count = len(self.rows) * self.height
        tokens = np.zeros((count, self.width + 1), np.int32)
        positions = np.full((count, self.width), -1, np.int32)
        write = np.full((count, self.width), NOWHERE, np.int32)
        read = np.zeros((count, self.context or 0), np.int32)
        for _, place, row, end in self.placed():
            fresh = end - row.fed
            # Padding repeats the row's own data: masking would not hide a stranger's NaN.
            tokens[place] = row.tokens[0]
            tokens[place, -fresh - 1 :] = row.tokens[row.fed : end + 1]
            positions[place, -fresh:] = np.arange(row.fed, end)
            if cached:
                write[place, -fresh:] = row.slots[row.fed : end]
            if self.context:
                read[place] = row.slots[0]
                read[place, :end] = row.slots[:end]
        if self.context:
            key_positions = np.tile(np.arange(self.context, dtype=np.int32), (count, 1))
        else:
            key_positions = np.where(positions < 0, np.int32(NOWHERE), positions)
        step = Step(
            tokens[:, :-1],
            np.maximum(positions, 0),
            key_positions,
            write if cached else None,
            read if self.context else None,
        )
        return step, tokens[:, -self.keep :].reshape(-1)
