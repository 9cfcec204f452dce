"""Decides what the verbatim scorer runs next.

Most sequences are impossible after their first step. The survivors wait, with their cache slots,
until there are enough from any batches to fill a step.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from jaxmem.scoring.plan import StepPlan
from jaxmem.scoring.rows import Batch, Row, Segment, Shape, placed
from jaxmem.scoring.slots import FreeSlots


class _Replica:
    def __init__(self, slots: int):
        self.free = FreeSlots(slots)
        self.waiting: deque[Row] = deque()
        self.stem: Row | None = None  # the latest, which is kept for rows to come
        self.starting: Row | None = None  # a row whose prefix has been launched only in part

    def release(self, row: Row) -> None:
        row.users -= 1
        if not row.users:
            self.free.give_back(row.slots[len(row.stem.slots) if row.stem else 0 :])
            if row.stem:
                self.release(row.stem)


class Scheduler:
    def __init__(
        self,
        plan: StepPlan,
        indices: np.ndarray,
        columns: int,
        goes_on: Callable[[np.ndarray], bool],
    ):
        """`goes_on` is given a row's scores so far, of shape (targets, columns)."""
        self._plan, self._columns, self._goes_on = plan, columns, goes_on
        self._unstarted = deque(plan.order(indices).tolist())
        self._replicas = [_Replica(plan.slots) for _ in range(plan.replicas)]
        self._targets = self._impossible = 0  # so far, under the first decoding

    def next_batch(self, idle: bool) -> Batch | None:
        """A full batch if there is one. Else, if the devices are `idle`, whatever is left."""
        return (
            self._continue(partial=False)
            or self._start()
            or (self._continue(partial=True) if idle else None)
        )

    def record(self, batch: Batch, scores: np.ndarray) -> Iterator[Row]:
        """Takes a batch's scores, and yields the rows that are finished. The others wait."""
        for place, segment in batch.segments.items():
            row, replica = segment.row, self._replicas[place // batch.shape.places]
            log_probs = segment.record(scores[place])[:, 0]
            self._targets += len(log_probs)
            self._impossible += int(np.count_nonzero(log_probs == -np.inf))
            if segment.end < max(row.fed, row.start):  # more of it is under way, or is to come
                continue
            if not len(row.scores):  # a stem
                continue
            if row.left and self._goes_on(row.scored):
                replica.waiting.append(row)
            else:
                replica.release(row)
                yield row

    def _start(self) -> Batch | None:
        begun = (replica.starting.index for replica in self._replicas if replica.starting)
        if (first := next(begun, None)) is None:
            if not self._unstarted:
                return None
            first = self._unstarted[0]
        start = self._plan.start_of(first)
        height = start.shape.height
        if any(len(replica.free) < start.room for replica in self._replicas):
            return None
        if start.shape.seats > 1:
            return Batch(dict(self._pack(start.shape)), start.shape)
        shares = [list(itertools.islice(self._admit(r, first), height)) for r in self._replicas]
        segments = placed(shares, height)
        return Batch(segments, self._plan.starting_shape(start, segments.values()))

    def _admit(self, replica: _Replica, first: int) -> Iterator[Segment]:
        """The first segments of the next rows that suit a step of `first`, each after its stem."""
        stems, width = self._plan.stems.lengths, int(self._plan.widths[first])
        while replica.starting or self._unstarted:
            if not replica.starting:
                index = self._unstarted[0]
                if bool(stems[index]) != bool(stems[first]):
                    return
                tokens = self._plan.store[index].tokens
                stem = self._stem(replica, index, tokens) if stems[index] else None
                while stem and stem.left:
                    yield stem.advance(width)
                replica.starting = self._row(replica, index, tokens, stem)
                self._unstarted.popleft()
            row = replica.starting
            segment = row.advance(min(width, row.start - row.fed))
            if row.fed == row.start:
                replica.starting = None
            yield segment

    def _pack(self, shape: Shape) -> Iterator[tuple[int, Segment]]:
        """Each line takes the longest row that is left, and then as many of the shortest as fit."""
        plan, unstarted = self._plan, self._unstarted
        for line in range(plan.replicas * shape.height):
            replica, room = self._replicas[line // shape.height], shape.shared
            for seat in range(shape.seats):
                if not unstarted:
                    return
                room -= max(plan.starts[unstarted[-1 if seat else 0]] - shape.keep, 0)
                if room < 0:
                    break
                index = unstarted.pop() if seat else unstarted.popleft()
                row = self._row(replica, index, plan.store[index].tokens, None)
                yield line * shape.seats + seat, row.advance(row.start)

    def _row(self, replica: _Replica, index: int, tokens: np.ndarray, stem: Row | None) -> Row:
        plan, shared = self._plan, len(stem.slots) if stem else 0
        prefix, start = int(plan.prefixes[index]), int(plan.starts[index])
        scores = np.full((len(tokens) - prefix, self._columns), -np.inf)
        slots = replica.free.take(len(tokens) - 1 - shared if plan.slots else 0)
        if stem:
            slots = np.concatenate([stem.slots, slots])
            stem.users += 1
        return Row(index, tokens, prefix, scores, slots, start, stem, fed=shared)

    def _stem(self, replica: _Replica, index: int, tokens: np.ndarray) -> Row:
        """A row that is all prefix."""
        length, label = (int(each[index]) for each in self._plan.stems)
        if replica.stem and replica.stem.index == label:
            return replica.stem
        if replica.stem:
            replica.release(replica.stem)
        scores, slots = np.empty((0, self._columns)), replica.free.take(length)
        replica.stem = Row(label, tokens[: length + 1], length + 1, scores, slots)
        return replica.stem

    def _continue(self, *, partial: bool) -> Batch | None:
        queues = [replica.waiting for replica in self._replicas]
        if not any(queues) or not (partial or all(queues)):
            return None
        longest = max(len(row.slots) for row in itertools.chain(*queues))
        rows = max(map(len, queues)) if partial else None
        shape = self._plan.continuing_shape(longest, rows, self._targets / (self._impossible + 1))
        if not partial and min(map(len, queues)) < shape.height:
            return None
        shares = [_strides(queue, shape.height, shape.width) for queue in queues]
        return Batch(placed(shares, shape.height), shape)


def _strides(waiting: deque[Row], places: int, width: int) -> list[Segment]:
    """A stride of each of the first rows. Places that are left over take them further."""
    rows, segments = [waiting.popleft() for _ in range(min(places, len(waiting)))], []
    while rows:
        segments += [row.advance(width) for row in rows]
        rows = [row for row in rows if row.left][: places - len(segments)]
    return segments
