"""Which slots of a replica's cache are in use."""

import numpy as np

from jaxmem.models.forward import Forward
from jaxmem.scoring.shapes import Capacity, round_down, round_up


class FreeSlots:
    """A stack of the slots that no sequence holds."""

    def __init__(self, count: int):
        self._stack = np.arange(count, dtype=np.int32)[::-1].copy()
        self._size = count

    def __len__(self) -> int:
        return self._size

    def take(self, count: int) -> np.ndarray:
        assert count <= self._size
        self._size -= count
        return self._stack[self._size : self._size + count][::-1].copy()

    def give_back(self, slots: np.ndarray) -> None:
        self._stack[self._size : self._size + len(slots)] = slots[::-1]
        self._size += len(slots)


def cache_size(forward: Forward, capacity: Capacity, *, least: int, useful: int) -> int:
    """How many slots each replica's cache gets: a round number, since it is a compiled shape."""
    affordable = round_down(capacity.cache_bytes // forward.slot_bytes, bits=3)
    return max(min(round_up(useful), affordable), round_up(least, bits=3))
