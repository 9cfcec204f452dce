"""Decides what the verbatim scorer runs next.

A sequence starts with its prefix and a few suffix tokens. Most are impossible by then. The
survivors wait, with their cache slots, until there are enough from any batches to fill a step.
"""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.models.forward import Forward
from jaxmem.scoring.rows import Batch, Row, placed
from jaxmem.scoring.shapes import Capacity, ceil_div, round_up, rows_in_replica, shared_widths
from jaxmem.scoring.slots import FreeSlots, cache_size
from jaxmem.text.store import TokenStore

FIRST_TARGETS = 3  # scored along with the prefix
LEAST_STRIDE = 4
KEYS_PER_TOKEN = 16  # a step reads a row's whole cache, so longer rows take longer strides


class Scheduler:
    def __init__(
        self,
        forward: Forward,
        capacity: Capacity,
        store: TokenStore,
        indices: np.ndarray,
        decodings: tuple[Decoding, ...],
        every_token: bool,
        early_exit: bool,
        batch_size: int | None,
    ):
        self._store, self._capacity, self._decodings = store, capacity, len(decodings)
        self._replicas = forward.replicas
        self._height = rows_in_replica(forward, batch_size)

        inputs = store.lengths - 1
        self._prefixes = prefixes = np.ones_like(inputs) if every_token else store.prefixes
        can_exit = forward.slot_bytes > 0 and all(decoding.truncates for decoding in decodings)
        # An input that fits one step is done sooner than the programs for a second would compile.
        fits_one_step = inputs[indices].sum() <= capacity.prefix_tokens * self._replicas
        early_exit = early_exit and can_exit and not every_token and not fits_one_step
        starts = np.minimum(prefixes + FIRST_TARGETS - 1, inputs) if early_exit else inputs
        # Longest first: neighbours need little padding, and a lack of memory shows at once.
        self._order = indices[np.argsort(-starts[indices], kind="stable")]
        self._inputs, self._starts = inputs[self._order], starts[self._order]
        self._targets = self._starts + 1 - prefixes[self._order]
        self._longest, self._most_targets = int(self._inputs.max()), int(self._targets.max())
        self._most_left = int((self._inputs - self._starts).max())
        self._started = 0
        self._plan_shapes(self._replicas * capacity.shape_flops / forward.token_flops)

        self.slots = 0
        if (self._starts < self._inputs).any():
            busy = self._longest * (self._height or 1) + KEYS_PER_TOKEN * capacity.suffix_tokens
            useful = min(ceil_div(self._inputs.sum(), self._replicas), busy * 3 // 2)
            self.slots = cache_size(forward, capacity, least=self._longest, useful=useful)
        self._free = [FreeSlots(self.slots) for _ in range(self._replicas)]
        self._waiting: list[deque[Row]] = [deque() for _ in range(self._replicas)]

    def _plan_shapes(self, shape_tokens: float) -> None:
        """Pads rows where that is cheaper than a new shape, which costs `shape_tokens` tokens."""
        self._widths = shared_widths(self._starts, shape_tokens)
        self._heights: dict[int, int] = {}
        self._least_keep: dict[int, int] = {}
        for width in np.unique(self._widths).tolist():
            group = self._widths == width
            most = int(self._targets[group].max())
            is_cheap = (most - self._targets[group]).sum() <= shape_tokens
            self._least_keep[width] = most if is_cheap else 1
        contexts = shared_widths(self._inputs, KEYS_PER_TOKEN * shape_tokens)
        self._contexts = {min(round_up(each), self._longest) for each in np.unique(contexts)}

    def next_batch(self, idle: bool) -> Batch | None:
        """A full batch if there is one. Else, if the devices are `idle`, whatever is left."""
        return (
            self._continue(partial=False)
            or self._start()
            or (self._continue(partial=True) if idle else None)
        )

    def record(self, batch: Batch, log_probs: np.ndarray) -> Iterator[Row]:
        """Takes a batch's scores, and yields the rows that are finished. The others wait."""
        for place, (row, end) in placed(batch.rows, batch.height).items():
            replica = place // batch.height
            row.record(log_probs[place], end)
            if end < row.inputs and row.alive:
                self._waiting[replica].append(row)
            else:
                self._free[replica].give_back(row.slots)
                yield row

    def _start(self) -> Batch | None:
        first, left = self._started, len(self._order) - self._started
        if not left:
            return None
        width = int(self._widths[first])
        height = self._heights.setdefault(width, self._even_height(width, left))
        if self.slots:
            longest = self._inputs[first : first + height * self._replicas].max()
            height = min(height, int(self.slots // longest))
        places = range(first, min(first + height * self._replicas, len(self._order)))
        shares = [(places[each :: self._replicas], free) for each, free in enumerate(self._free)]
        if self.slots and any(self._inputs[share].sum() > len(free) for share, free in shares):
            return None

        self._started = places.stop
        rows = [[self._admit(place, free) for place in share] for share, free in shares]
        targets = max(self._targets[places].max(), self._least_keep[width])
        keep = min(round_up(targets, bits=2), self._most_targets, width)
        return Batch(rows, height, width, keep, context=None)

    def _even_height(self, width: int, left: int) -> int:
        """Shares the rows equally among steps, so that the last needs no shape of its own."""
        most = self._height or ceil_div(self._capacity.prefix_tokens, width)
        share = ceil_div(left, self._replicas)
        return min(most, round_up(ceil_div(share, ceil_div(share, most)), bits=3))

    def _admit(self, place: int, free: FreeSlots) -> tuple[Row, int]:
        index = int(self._order[place])
        split = self._store[index]._replace(prefix=int(self._prefixes[index]))
        log_probs = np.full((split.suffix, self._decodings), -np.inf)
        slots = free.take(self._inputs[place] if self.slots else 0)
        return Row(index, split.tokens, split.prefix, log_probs, slots), int(self._starts[place])

    def _continue(self, *, partial: bool) -> Batch | None:
        waiting = list(itertools.chain(*self._waiting))
        if not waiting:
            return None
        longest = max(row.inputs for row in waiting)
        context = min(each for each in self._contexts if each >= longest)
        width = max(LEAST_STRIDE, round_up(context) // KEYS_PER_TOKEN)
        # Equal strides, or a short suffix would spend a whole one on its last token or two.
        width = ceil_div(self._most_left, max(round(self._most_left / width), 1))
        height = self._height or ceil_div(self._capacity.suffix_tokens, width)
        if not partial and min(map(len, self._waiting)) < height:
            return None
        # The last steps shrink fourfold at a time, so that few shapes get compiled.
        while height > 1 and 2 * max(map(len, self._waiting)) <= height:
            height = ceil_div(height, 4)
        width = max(width, self._capacity.free_tokens // height)
        if height * width > self._capacity.free_tokens or self._height:
            width = min(width, round_up(max(row.inputs - row.fed for row in waiting)))
        taken = [[each.popleft() for _ in range(min(height, len(each)))] for each in self._waiting]
        rows = [[(row, min(row.fed + width, row.inputs)) for row in share] for share in taken]
        return Batch(rows, height, width, keep=width, context=context)
