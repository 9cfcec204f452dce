"""The shapes of the verbatim scorer's steps, and the size of its cache.

A row starts with its prefix and a few suffix tokens, and then goes on a stride at a time. Each
shape must be compiled, so rows are padded wherever that is cheaper than one more shape.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.models.forward import Forward
from jaxmem.scoring.rows import Segment, Shape
from jaxmem.scoring.shapes import Capacity, ceil_div, round_up, rows_in_replica, shared_widths
from jaxmem.scoring.slots import cache_size
from jaxmem.scoring.stems import Stems
from jaxmem.text.store import TokenStore

_LEAST_STRIDE, _LONG_STRIDE = 4, 64  # the second, for text that is hardly ever impossible
_CHUNK = 64  # tokens
_MOST_SEATS, _PACKED_SHARE = 16, 0.9  # rows in a packed line, and about how much of it they fill
_LONGEST_START = 2048  # tokens. Attention within a step takes memory as the square of its width
_ALIGNMENT = 8  # XLA copies a 16-bit matrix with a side that is not a multiple of this
_KEYS_PER_TOKEN = 16  # padding so many keys costs about as much as one token
_TOKENS_LIVED = 11  # about one in so many tokens of real text is impossible


@dataclass(frozen=True, eq=False)
class VerbatimRequest:
    """What the verbatim scorer is asked for."""

    store: TokenStore
    decodings: tuple[Decoding, ...]
    every_token: bool = False  # whether scores begin at the prefix's second token, and skip none
    early_exit: bool = True  # whether tokens may read -inf once every decoding rules a row out
    batch_size: int | None = None
    shortest: np.ndarray | None = None  # by row: the fewest tokens summed, if not its whole suffix

    @property
    def can_exit(self) -> bool:
        truncates = all(decoding.truncates for decoding in self.decodings)
        return self.early_exit and truncates and not self.every_token


class Start(NamedTuple):
    """Of the steps that start rows of one width."""

    shape: Shape
    room: int  # the most slots that one of them takes


class StepPlan:
    """It serves any of `indices`. Arrays have an entry for each row of the store."""

    def __init__(self, forward: Forward, request: VerbatimRequest, indices: np.ndarray):
        self.store, self.replicas = request.store, forward.replicas
        self.capacity = capacity = Capacity.of(forward)
        self._height = rows_in_replica(forward, request.batch_size)
        # What a new shape costs, and what it costs to read one key from the cache, in tokens.
        self._shape_cost = self.replicas * capacity.shape_flops / forward.token_flops
        self._key_cost = capacity.cache_byte_flops * forward.slot_bytes / forward.token_flops
        self._attention_cost = forward.slot_bytes / 2 / forward.token_flops  # of a token to a key
        self._can_pack = forward.can_pack and not request.batch_size

        self.inputs = inputs = self.store.lengths - 1
        self.prefixes = np.ones_like(inputs) if request.every_token else self.store.prefixes
        self._longest = int(inputs[indices].max())
        contexts = shared_widths(inputs[indices], _KEYS_PER_TOKEN * self._shape_cost)
        self._contexts = {_aligned(min(round_up(each), self._longest)) for each in set(contexts)}

        self.starts = inputs  # how many of them a row has been fed after its first step
        may_stop = forward.slot_bytes and not forward.fixed_bytes
        if may_stop:
            self.starts = np.minimum(np.maximum(self.prefixes, _LONGEST_START), inputs)
        if may_stop and request.can_exit and not self._is_small(indices):
            targets = np.clip(2 * self._stride(self._longest) // 3, 3, capacity.first_targets)
            self.starts = np.minimum(self.prefixes + targets - 1, inputs)
        self._most_left = int((inputs - self.starts)[indices].max())
        self._most_targets = int((self.starts + 1 - self.prefixes)[indices].max())
        untargeted = int(self.prefixes[indices].sum()) - len(indices)
        self.trims = untargeted * forward.last_block_flops >= self.replicas * capacity.trim_flops

        self.stems = Stems.none(self.store)
        if forward.slot_bytes and not request.every_token:
            stems = Stems.of(self.store, indices)
            if stems.saved > min(self._shape_cost, self.starts[indices].sum() / 3):
                self.stems = stems
        self._own_slots = inputs - self.stems.lengths
        self._most_own = int(self._own_slots[indices].max())
        self._most_stem = int(self.stems.lengths.max())

        self.slots = 0
        if self._most_left or self._most_stem:
            self.slots = self._cache_size(forward, indices)
        self.widths, self._starts = np.zeros_like(inputs), dict[tuple[bool, int], Start]()
        for has_stem in (False, True):
            if len(rows := indices[(self.stems.lengths[indices] > 0) == has_stem]):
                self._plan_starts(rows, has_stem)

    def _is_small(self, indices: np.ndarray) -> bool:
        """Whether the rows can be run whole before the programs for a second step would compile."""
        two_steps = 2 * self.capacity.prefix_tokens * self.replicas
        return self.inputs[indices].sum() <= min(two_steps, 3 * self._shape_cost)

    def _cache_size(self, forward: Forward, indices: np.ndarray) -> int:
        """Room for a step of each kind, with survivors waiting. One stem may outlast its rows."""
        narrowest = max(int((self.starts - self.stems.lengths)[indices].mean()), 1)
        starting = self._height or ceil_div(self.capacity.prefix_tokens, narrowest)
        stride = self._stride(self._longest)
        going_on = self._height or ceil_div(self.capacity.suffix_tokens, stride)
        rows = min(2 * (starting + going_on), ceil_div(len(indices), self.replicas))
        least = self._most_own + 2 * self._most_stem
        useful = least + rows * math.ceil(self._own_slots[indices].mean())
        return cache_size(forward, self.capacity, least=least, useful=useful)

    def _rows_in_cache(self, slots_each: int) -> int:
        """A fifth of them may start in a step, while two fifths go on and as many wait."""
        return (self.slots - 2 * self._most_stem) // slots_each

    def _plan_starts(self, rows: np.ndarray, has_stem: bool) -> None:
        own = (self.starts - self.stems.lengths)[rows]
        widths = shared_widths(own, self._shape_cost)
        padded = self._cost(widths, widths).sum() + (len(set(widths)) - 1) * self._shape_cost
        cost, start = self._chunked_start(rows, own) if has_stem else self._packed_start(own)
        if start and cost < padded:
            self.widths[rows] = start.shape.width
            self._starts[has_stem, start.shape.width] = start
            return
        self.widths[rows] = widths
        for width in np.unique(widths).tolist():
            # Narrower rows fill the last step of the wider.
            fitting, group = rows[widths <= width], rows[widths == width]
            height = self._height or self._lines_in_step(width)
            most_own = int(self._own_slots[fitting].max())
            share = ceil_div(len(fitting), self.replicas)
            if self.slots and self._rows_in_cache(most_own) < 2 * share:
                height = min(height, ceil_div(self._rows_in_cache(most_own), 5))
            # Rows are shared equally among the steps, so that the last is not mostly padding.
            height = min(height, round_up(ceil_div(share, ceil_div(share, height)), bits=3))
            height = self._height_for(height)
            # All steps keep as many targets as any needs, unless that wastes more than a shape.
            targets = (self.starts + 1 - self.prefixes)[group]
            is_cheap = (targets.max() - targets).sum() <= self._shape_cost
            keep = round_up(targets.max() if is_cheap else targets.min(), bits=2)
            context = self._context(self.starts[fitting].max()) if has_stem else None
            shape = Shape(height, width, min(keep, self._most_targets, width), context)
            room = height * most_own + self._most_stem if self.slots else 0
            self._starts[has_stem, width] = Start(shape, room)

    def _lines_in_step(self, width: int) -> int:
        return max(round(self.capacity.prefix_tokens / width), 1)

    def _cost(self, tokens: Any, keys: Any) -> Any:
        return tokens * (1 + keys * self._attention_cost)

    def _chunked_start(self, rows: np.ndarray, own: np.ndarray) -> tuple[float, Start | None]:
        """Rows that read a stem from the cache can as well read their own earlier chunks."""
        if not self._most_left or self._rows_in_cache(self._most_own) < 4:
            return 0, None
        slots_each = min(_CHUNK + self._most_left, self._most_own)
        height = self._height or ceil_div(self.capacity.prefix_tokens, _CHUNK)
        height = self._height_for(min(height, ceil_div(self._rows_in_cache(slots_each), 5)))
        context = self._context(self.starts[rows].max())
        shape = Shape(height, _CHUNK, min(self._most_targets, _CHUNK), context)
        # A step's last row takes all its slots, however few of its chunks fit.
        room = height * slots_each + self._most_own + self._most_stem
        chunk = self._cost(_CHUNK, context) + context * self._key_cost
        return np.ceil(own / _CHUNK).sum() * chunk, Start(shape, room)

    def _packed_start(self, own: np.ndarray) -> tuple[float, Start | None]:
        """Several rows to a line, so that prefixes of any lengths take one shape."""
        keep = self._most_targets
        if not (self._can_pack and self._most_left) or keep > self.capacity.first_targets:
            return 0, None
        shared = round_up(max(own.max(), min(round(2 * own.mean()), _LONGEST_START)), bits=4)
        seats = min(round(2 * shared / own.mean()), _MOST_SEATS)
        width = _aligned(shared + seats * keep)
        lines = max(own.sum() / shared / _PACKED_SHARE, len(own) / seats)
        line_slots = width + seats * self._most_left
        if (lines_in_cache := self._rows_in_cache(line_slots)) < 2:
            return 0, None
        height = self._lines_in_step(width)
        height = min(
            height, ceil_div(lines_in_cache, 5), round_up(math.ceil(lines / self.replicas))
        )
        shape = Shape(self._height_for(height), width, keep, None, seats)
        return lines * self._cost(width, width), Start(shape, shape.height * line_slots)

    def order(self, indices: np.ndarray) -> np.ndarray:
        """Widest first, so that a lack of memory shows at once. Rows of one stem are together."""
        labels = self.stems.labels[indices]
        keys = -self.starts[indices], labels, -self.widths[indices], labels < 0
        return indices[np.lexsort(keys)]

    def start_of(self, index: int) -> Start:
        return self._starts[bool(self.stems.lengths[index]), int(self.widths[index])]

    def starting_shape(self, start: Start, segments: Collection[Segment]) -> Shape:
        """The step's usual shape, or one that keeps more targets."""
        targets = max(each.end + 1 - each.row.prefix for each in segments)
        keep = min(round_up(max(targets, 1), bits=2), self._most_targets, start.shape.width)
        return start.shape._replace(keep=max(keep, start.shape.keep))

    def usual_shapes(self) -> Iterator[Shape]:
        yield from (start.shape for start in self._starts.values())
        if self._most_left:
            yield self.continuing_shape(self._longest)

    def continuing_shape(self, longest: int, rows: int | None = None, lived: float = 0) -> Shape:
        """For a full step, or for one of the last, in which a replica has only so many `rows`.

        `lived` is how many targets have been scored for each that was impossible.
        """
        context = self._context(longest)
        width, tokens = self._stride(context), self.capacity.suffix_tokens
        if lived > _LONG_STRIDE and self._most_left > 3 * width:  # else it is not worth a shape
            width, tokens = max(width, _LONG_STRIDE), self.capacity.prefix_tokens
        # Equal strides, or a short suffix would spend a whole one on its last token or two.
        width = ceil_div(self._most_left, max(round(self._most_left / width), 1))
        height = self._height or ceil_div(tokens, width)
        height = min(height, ceil_div(2 * self._rows_in_cache(self._most_own), 5))
        least = max(self.capacity.free_tokens, self._shape_cost / self.replicas)
        while rows and 2 * rows <= height and height * width > least:
            height = ceil_div(height, 4)
        return Shape(self._height_for(height), width, width, context)

    def _height_for(self, most: int) -> int:
        return most if self._height or most < 2 * _ALIGNMENT else most - most % _ALIGNMENT

    def _context(self, inputs: int) -> int:
        return min(each for each in self._contexts if each >= inputs)

    def _stride(self, context: int) -> int:
        """Each stride reads the row's cache, and half of the last is past its impossible token."""
        best = math.sqrt(2 * _TOKENS_LIVED * context * self._key_cost)
        return max(min(round(best), round_up(context) // 8), _LEAST_STRIDE)


def _aligned(size: int) -> int:
    return ceil_div(size, _ALIGNMENT) * _ALIGNMENT
