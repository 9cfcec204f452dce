"""Sequences whose trees advance together, one depth in each turn on the device."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxmem.scoring.near.expand import Expander, Work
from jaxmem.scoring.near.forest import Forest
from jaxmem.scoring.near.layout import TokenRows, lay_out_branches, lay_out_text
from jaxmem.scoring.near.request import TreePlan, TreeRequest
from jaxmem.scoring.near.steps import Launched, demand
from jaxmem.scoring.near.walk import Walk
from jaxmem.text.store import Split


@dataclass
class Walked:
    """All that was asked of one sequence."""

    log_probs: np.ndarray  # (tokens, scored decodings)
    walks: dict[int, Walk] = field(default_factory=dict)  # by tree

    @property
    def broken(self) -> bool:
        return np.isnan(self.log_probs).any() or any(each.broken for each in self.walks.values())


class _Seated(NamedTuple):
    row: int  # in the store
    split: Split
    queues: list[deque[int]]  # for each search: the tree under way, and those still to come
    walked: Walked


class Cohort:
    """Each of the host's replicas has a run of its seats, and a run of cache slots for them.

    A turn is `prepare`, `launch` and, when the steps have had time to run, `advance`.
    """

    def __init__(
        self,
        request: TreeRequest,
        plan: TreePlan,
        expander: Expander,
        replicas: np.ndarray,
        first_slot: int,
    ):
        self._request, self._plan, self._expander = request, plan, expander
        self._replicas, self._first_slot = np.repeat(replicas, plan.seats), first_slot
        size, longest = len(self._replicas), max(int(request.suffixes.max()), 1)
        self._forests = [Forest(search, size, longest) for search, _ in request.searches]
        self._seated: dict[int, _Seated] = {}
        # By seat: where the slots of its prefix and of each search start, and where the last end.
        self._bounds = np.zeros((size, 2 + len(self._forests)), np.int32)
        self._decodings = np.zeros((len(self._forests), size), np.int32)
        self._scores = self._children = Launched([])

    def prepare(self, pending: dict[int, deque[int]]) -> list[np.ndarray]:
        """Seats what it can of each replica's `pending`, and returns the turn's demands."""
        new = [seat for replica, queue in pending.items() for seat in self._admit(replica, queue)]
        self._work = *self._texts(new), self._branches()
        return [demand(work.replicas, work.rows.keys) for work in self._work]

    def launch(self, demands: Sequence[np.ndarray]) -> None:
        prefixes, suffixes, branches = zip(self._work, demands, strict=True)
        self._expander.store(*prefixes)
        self._scores = self._expander.score(*suffixes)
        self._children = self._expander.expand(*branches)

    def advance(self) -> dict[int, Walked]:
        """Takes the last turn's results. Gives the sequences that are finished, by index."""
        changed = set()
        if self._scores.steps:
            log_probs = self._scores.read(1, self._work[1].rows.places)
            for seat, span in self._scored.items():
                self._seated[seat].walked.log_probs = log_probs[span].astype(float)
                changed.add(seat)
        if self._children.steps:
            expansions = self._expander.expansions(self._work[2], self._children, self._shares)
            for search, expansion in enumerate(expansions):
                for seat, walk in self._forests[search].advance(expansion).items():
                    seated = self._seated[seat]
                    seated.walked.walks[seated.queues[search].popleft()] = walk
                    self._plant(seat, search)
                    changed.add(seat)
        done = {s: self._seated.pop(s) for s in sorted(changed) if not any(self._seated[s].queues)}
        self._bounds[list(done)] = 0
        return {each.row: each.walked for each in done.values()}

    def _admit(self, replica: int, pending: deque[int]) -> list[int]:
        request, admitted = self._request, []
        seats = np.flatnonzero(self._replicas == replica)
        for seat in seats[self._bounds[seats, -1] == 0].tolist():
            rooms = self._plan.rooms[pending[0]] if pending else None
            if rooms is None or (start := self._gap(seats, rooms.sum())) is None:
                break
            index = pending.popleft()
            self._bounds[seat] = start + np.append(0, rooms.cumsum())
            queues = [
                deque(t[request.suffixes[index, t] > 0].tolist()) for _, t in request.searches
            ]
            self._seated[seat] = _Seated(index, request.store[index], queues, Walked(np.empty(0)))
            for search in range(len(queues)):
                self._plant(seat, search)
            admitted.append(seat)
        return admitted

    def _gap(self, seats: np.ndarray, size: int) -> int | None:
        """The start of the first run of so many slots that none of `seats` holds."""
        taken = self._bounds[seats[self._bounds[seats, -1] > 0]]
        starts = np.append(self._first_slot, np.sort(taken[:, -1]))
        ends = np.append(np.sort(taken[:, 0]), self._first_slot + self._plan.slots)
        return next(iter(starts[ends - starts >= size]), None)

    def _plant(self, seat: int, search: int) -> None:
        """Starts the seat's next tree of one search, if it has any left."""
        request, (index, split, queues, _) = self._request, self._seated[seat]
        if queues[search]:
            tree, room = queues[search][0], self._plan.rooms[index, 1 + search]
            self._decodings[search, seat] = request.distinct.index(request.decodings[tree])
            self._forests[search].plant(seat, split.cut(request.suffixes[index, tree]), room)

    def _texts(self, seats: list[int]) -> tuple[Work, Work]:
        """The new sequences' own tokens: those that are only stored, and those that are scored."""
        stored, scored, self._scored, count = [], [], {}, 0
        for seat in seats:
            tokens, prefix = self._seated[seat].split
            inputs = np.arange(len(tokens) - 1)
            table = np.column_stack([0 * inputs + seat, tokens[:-1], inputs, tokens[1:]])
            first = 0 if self._request.every_token else prefix - 1
            stored.append(table[:first])
            if self._request.scored:
                scored.append(table[first:])
                self._scored[seat] = slice(count, count := count + len(table) - first)

        def work(tables: list[np.ndarray]) -> Work:
            seats, tokens, positions, targets = np.vstack([np.empty((0, 4), int), *tables]).T
            return self._as_work(
                lay_out_text(seats, tokens, positions, self._bounds[:, 0]), targets
            )

        return work(stored), work(scored)

    def _branches(self) -> Work:
        """Of all the forests, by seat, so that a greedy path rides in the rows of the others."""
        parts = []
        for search, forest in enumerate(self._forests):
            each = forest.next_branches()
            seats, tokens = each.trees, each.tokens[np.arange(len(each)), each.depths]
            paths = np.where(each.slots < 0, -1, each.slots + self._bounds[seats, 1 + search, None])
            decodings, special = self._decodings[search, seats], forest.special_tokens(each)
            parts.append((seats, tokens, paths, decodings, special))
        columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        self._shares = np.split(np.argsort(order), np.cumsum([len(each[0]) for each in parts]))[:-1]
        seats, tokens, paths, *extras = (each[order] for each in columns)
        first, shared = self._bounds[:, 0], self._bounds[:, 1] - self._bounds[:, 0]
        rows = lay_out_branches(seats, tokens, paths, shared, first, self._request.width)
        return self._as_work(rows, *extras)

    def _as_work(self, rows: TokenRows, *extras: np.ndarray) -> Work:
        return Work(rows, self._replicas[rows.seats], extras)
