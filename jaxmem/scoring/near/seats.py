"""Which sequences are under way in a cohort, and the cache slots that each one holds."""

import numpy as np

from jaxmem.scoring.near.request import TreePlan
from jaxmem.scoring.slots import FreeSlots


class Seats:
    """Each of the host's replicas has a run of the seats, and a pool of slots for them.

    A beam starts with fewer slots than it may need. When it outgrows them it gets all the rest,
    or waits. No sequence is seated unless enough stay free for one such beam, so one always moves.
    """

    def __init__(self, plan: TreePlan, replicas: np.ndarray, first_slot: int):
        self.replicas, self._plan, self._first = np.repeat(replicas, plan.seats), plan, first_slot
        self._free = {replica: FreeSlots(plan.slots) for replica in replicas}
        self._reserve = plan.growth.max()
        self.indices = np.full(len(self.replicas), -1)  # of the sequences, in the store
        # For a sequence's own tokens, and then for each search: each seat's slots, and how many.
        widths = plan.rooms.max(0)
        widths[1] = (plan.rooms[:, 1] + plan.growth).max()
        self.slots = [np.zeros((len(self.replicas), width), np.int32) for width in widths]
        self.rooms = np.zeros((len(widths), len(self.replicas)), int)

    def take(self, replica: int, index: int) -> int | None:
        """A seat for a sequence, if there is one with enough slots."""
        free, rooms = len(self._free[replica]), self._plan.rooms[index]
        vacant = np.flatnonzero((self.replicas == replica) & (self.indices < 0))
        if free < self._plan.slots and (not len(vacant) or free < rooms.sum() + self._reserve):
            return None
        self.indices[seat := int(vacant[0])] = index
        for part, count in enumerate(rooms):
            self._add(seat, part, count)
        return seat

    def enlarge(self, seat: int) -> int:
        """Gives a beam all the slots that it can need, if they are free. Returns its room."""
        count = self._plan.growth[self.indices[seat]]
        if count <= len(self._free[self.replicas[seat]]):
            self._add(seat, 1, count)
        return self.rooms[1, seat]

    def leave(self, seat: int) -> None:
        for slots, room in zip(self.slots, self.rooms[:, seat], strict=True):
            self._free[self.replicas[seat]].give_back(slots[seat, :room] - self._first)
        self.indices[seat], self.rooms[:, seat] = -1, 0

    def _add(self, seat: int, part: int, count: int) -> None:
        start, taken = self.rooms[part, seat], self._free[self.replicas[seat]].take(count)
        self.slots[part][seat, start : start + count] = self._first + taken
        self.rooms[part, seat] += count
