"""Sequences whose trees advance together, one depth in each turn on the device."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxmem.scoring.near.expand import Expander, RowWork
from jaxmem.scoring.near.forest import Forest
from jaxmem.scoring.near.layout import ROW_WIDTH, TokenRows, lay_out_branches, lay_out_text
from jaxmem.scoring.near.request import TreeRequest
from jaxmem.scoring.near.seats import Seats
from jaxmem.scoring.near.steps import Launched, demand
from jaxmem.scoring.near.walk import Walk
from jaxmem.scoring.rows import is_possible
from jaxmem.text.store import Split

_TURNS_PER_INTAKE = 4  # new sequences wait for each other, so that their prefixes fill a step


@dataclass
class Walked:
    """All that was asked of one sequence."""

    log_probs: np.ndarray  # (tokens, scored decodings)
    walks: dict[int, Walk] = field(default_factory=dict)  # by tree

    @property
    def broken(self) -> bool:
        return np.isnan(self.log_probs).any() or any(each.broken for each in self.walks.values())


class _Seated(NamedTuple):
    split: Split
    queues: list[deque[int]]  # for each search: the tree under way, and those still to come
    walked: Walked


class _Turn(NamedTuple):
    prefixes: RowWork  # which are only stored
    suffixes: RowWork
    branches: RowWork


class Cohort:
    """A turn is `prepare`, `launch` and, when the steps have had time to run, `advance`."""

    def __init__(self, request: TreeRequest, expander: Expander, seats: Seats):
        self._request, self._expander, self._seats = request, expander, seats
        size, longest = len(seats.replicas), max(int(request.suffixes.max()), 1)
        self._forests = [Forest(search, size, longest) for search, _ in request.searches]
        self._seated: dict[int, _Seated] = {}
        self._shared = np.zeros(size, int)  # the prefix but its last token, which is a tree's root
        self._decodings = np.zeros((len(self._forests), size), np.int32)
        self._work: _Turn
        self._shares: list[np.ndarray] = []  # where each forest's branches lie among the turn's
        self._scores = self._children = Launched([])
        self._turns = 0
        self._survivors: list[int] = []  # seats whose suffix is scored in part, and still possible

    def prepare(self, pending: dict[int, deque[int]]) -> list[np.ndarray]:
        """Seats what it can of each replica's `pending`, and returns the turn's demands."""
        new, is_intake = [], self._turns % _TURNS_PER_INTAKE == 0 or not self._seated
        for replica, queue in pending.items() if is_intake else ():
            while queue and (seat := self._seats.take(replica, queue[0])) is not None:
                self._start(seat, queue.popleft())
                new.append(seat)
        self._work = _Turn(*self._texts(new), self._branches())
        self._turns += 1
        return [demand(work.replicas, work.rows.keys) for work in self._work]

    def launch(self, demands: Sequence[np.ndarray]) -> None:
        prefixes, suffixes, branches = zip(self._work, demands, strict=True)
        self._expander.store(*prefixes)
        self._scores = self._expander.score(*suffixes)
        self._children = self._expander.expand(*branches)

    def advance(self) -> dict[int, Walked]:
        """Takes the last turn's results. Gives the sequences that are finished, by index."""
        changed, self._survivors = set(), []
        if self._scores.steps:
            rows = self._work.suffixes.rows
            log_probs = self._scores.read(1, rows.places).astype(float)
            seats, starts = np.unique(rows.seats[rows.places // ROW_WIDTH], return_index=True)
            for seat, own in zip(seats.tolist(), np.split(log_probs, starts)[1:], strict=True):
                self._record(seat, own)
                changed.add(seat)
        if self._children.steps:
            expansions = self._expander.expansions(
                self._work.branches, self._children, self._shares
            )
            for search, expansion in enumerate(expansions):
                for seat, walk in self._forests[search].advance(expansion).items():
                    seated = self._seated[seat]
                    seated.walked.walks[seated.queues[search].popleft()] = walk
                    self._plant(seat, search)
                    changed.add(seat)
        finished = {}
        for seat in sorted(changed):
            if not any(self._seated[seat].queues) and seat not in self._survivors:
                finished[int(self._seats.indices[seat])] = self._seated.pop(seat).walked
                self._seats.leave(seat)
        return finished

    def _record(self, seat: int, log_probs: np.ndarray) -> None:
        split, _, walked = self._seated[seat]
        walked.log_probs = np.vstack([walked.log_probs, log_probs])
        if (left := split.suffix - len(walked.log_probs)) <= 0:
            return
        if is_possible(walked.log_probs):
            self._survivors.append(seat)
        else:
            padding = (0, left), (0, 0)
            walked.log_probs = np.pad(walked.log_probs, padding, constant_values=-np.inf)

    def _start(self, seat: int, index: int) -> None:
        request, split = self._request, self._request.store[index]
        is_wanted = request.suffixes[index] > 0
        queues = [deque(trees[is_wanted[trees]].tolist()) for _, trees in request.searches]
        self._seated[seat] = _Seated(split, queues, Walked(np.empty((0, len(request.scored)))))
        self._shared[seat] = split.prefix - 1
        for search in range(len(queues)):
            self._plant(seat, search)

    def _plant(self, seat: int, search: int) -> None:
        """Starts the seat's next tree of one search, if it has any left."""
        request, (split, queues, _) = self._request, self._seated[seat]
        if queues[search]:
            tree, room = queues[search][0], self._seats.rooms[1 + search, seat]
            suffix = request.suffixes[self._seats.indices[seat], tree]
            self._decodings[search, seat] = request.distinct.index(request.decodings[tree])
            self._forests[search].plant(seat, split.cut(suffix), room)

    def _texts(self, new: list[int]) -> tuple[RowWork, RowWork]:
        """The sequences' own tokens: those that are only stored, and those that are scored.

        With early exit, a new one scores a row of its suffix, and a survivor all the rest.
        """
        request, stored, scored = self._request, [np.empty((0, 4), int)], [np.empty((0, 4), int)]
        for seat in sorted(new + self._survivors):
            tokens, prefix = self._seated[seat].split
            places = np.arange(len(tokens) - 1)
            # For each input: its seat, token, position and target.
            table = np.column_stack([np.full_like(places, seat), tokens[:-1], places, tokens[1:]])
            first = 0 if request.every_token else prefix - 1
            if seat in self._survivors:
                scored.append(table[first + ROW_WIDTH :])
            elif request.scored:
                stored.append(table[:first])
                scored.append(table[first:][: ROW_WIDTH if request.early_exit else None])
            else:  # at least one token, since rows pad their keys with the first slot
                stored.append(table[: max(first, 1)])

        def work(tables: list[np.ndarray]) -> RowWork:
            seats, tokens, positions, targets = np.vstack(tables).T
            rows = lay_out_text(seats, tokens, positions, self._seats.slots[0])
            return self._as_work(rows, targets)

        return work(stored), work(scored)

    def _branches(self) -> RowWork:
        """Of all the forests, by seat, so that a greedy path rides in the rows of the others."""
        parts = []
        for search, forest in enumerate(self._forests):
            each = forest.next_branches(self._seats.enlarge)
            seats, tokens = each.trees, each.tokens[np.arange(len(each)), each.depths]
            slots = self._seats.slots[1 + search][seats[:, None], each.slots]
            paths = np.where(each.slots < 0, -1, slots)
            decodings, special = self._decodings[search, seats], forest.special_tokens(each)
            parts.append((seats, tokens, paths, decodings, special))
        columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        sorted_places = np.argsort(order)
        self._shares = np.split(sorted_places, np.cumsum([len(each[0]) for each in parts]))[:-1]
        seats, tokens, paths, *extras = (each[order] for each in columns)
        shared, own, width = self._shared, self._seats.slots[0], self._request.width
        rows = lay_out_branches(seats, tokens, paths, shared, own, width)
        return self._as_work(rows, *extras)

    def _as_work(self, rows: TokenRows, *extras: np.ndarray) -> RowWork:
        return RowWork(rows, self._seats.replicas[rows.seats], extras)
