"""How large steps are, and how sizes are rounded so that few programs get compiled."""

from dataclasses import dataclass, replace

import numpy as np

from jaxmem.models.forward import Forward
from jaxmem.models.mesh import platform
from jaxmem.models.sizing import HEAD_POSITIONS, STEP_TOKENS


@dataclass(frozen=True)
class Capacity:
    """What suits one device."""

    prefix_tokens: int  # in a step that starts sequences
    suffix_tokens: int  # in a step that continues them
    free_tokens: int  # a step of fewer is no faster, since it waits for the weights
    head_positions: int  # whose logits exist at once
    cut_positions: int  # whose logits are reduced at once
    cache_bytes: int
    first_targets: int  # the most that are scored along with the prefix
    shape_flops: int  # the arithmetic that takes as long as getting a new shape's programs
    cache_byte_flops: int  # the same, for attending to one byte of the cache
    trim_flops: int = 0  # the least saving for which the last block gets a program of its own

    @classmethod
    def of(cls, forward: Forward) -> "Capacity":
        full = _CPU if platform(forward.mesh) == "cpu" else _accelerator(forward)
        sizes = {name: max(getattr(full, name) >> forward.halvings, 1) for name in _SIZES}
        return replace(full, **sizes)


_SIZES = ("prefix_tokens", "suffix_tokens", "head_positions", "cut_positions", "cache_bytes")

_CPU_PRICES = {"shape_flops": 2 * 10**11, "cache_byte_flops": 64, "trim_flops": 2 * 10**10}
# A CPU is fastest while activations stay in its caches.
_CPU = Capacity(512, 256, 64, 128, 8, 3 << 29, 3, **_CPU_PRICES)


def _accelerator(forward: Forward) -> Capacity:
    """Products as large as a third of the free memory allows. The cache gets most of the rest."""
    free = forward.free_bytes
    parts = round_up(ceil_div(3 * forward.step_bytes, max(free, 1)))
    tokens, positions = STEP_TOKENS // parts, HEAD_POSITIONS // parts
    cache_bytes = (free - forward.step_bytes // parts) * 3 // 4
    prices = {"shape_flops": 5 * 10**14, "cache_byte_flops": 750}
    return Capacity(tokens, tokens // 2, 512, positions, positions, cache_bytes, 7, **prices)


def rows_in_replica(forward: Forward, batch_size: int | None) -> int | None:
    """A replica's share of the user's batch size, if there is one."""
    return batch_size and ceil_div(batch_size, forward.replicas << forward.halvings)


def shared_widths(lengths: np.ndarray, shape_tokens: float) -> np.ndarray:
    """A width for each length, with the least padding if each width costs `shape_tokens` more.

    Widths round up, so that other inputs can reuse them, but not past the longest: equal rows
    need no padding.
    """
    distinct, places = np.unique(lengths, return_inverse=True)
    rounded = np.minimum([round_up(each, bits=3) for each in distinct], distinct[-1])[places]
    widths, kinds, counts = np.unique(rounded, return_inverse=True, return_counts=True)
    below = np.append(0, counts.cumsum())
    costs, firsts = [0.0], []  # of the best plan for the first few widths, and its last group
    for end, width in enumerate(widths, 1):
        options = costs + (below[end] - below[:end]) * width + shape_tokens
        costs.append(options.min())
        firsts.append(options.argmin())
    chosen, end = widths.copy(), len(widths)
    while end:
        chosen[firsts[end - 1] : end], end = widths[end - 1], firsts[end - 1]
    return chosen[kinds]


def round_up(size: int, bits: int = 1) -> int:
    """The least number of `bits` significant bits that is at least `size`."""
    unit = 1 << max(int(size).bit_length() - bits, 0)
    return ceil_div(size, unit) * unit


def round_down(size: int, bits: int = 1) -> int:
    unit = 1 << max(int(size).bit_length() - bits, 0)
    return size // unit * unit


def ceil_div(a: int, b: int) -> int:
    return int(-(-a // b))
