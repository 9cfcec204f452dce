"""Finds the sequences that have a near-duplicate in a corpus, in one pass over it.

Of any six separate pieces of a probe, five edits leave at least one whole. So the corpus is scanned
for the six rarest pieces of each, and edit distances are computed only around the hits.

Probes that are mostly boilerplate share even those pieces, so one hit would make them all suspects.
Such a hit therefore only marks a place. A probe is checked there if two of its seven rarest short
pieces occur there too, as they must if it is within five edits.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxmem.text.corpus import CorpusBatch
from jaxmem.text.store import Split

PROBE_TOKENS, EDITS = 50, 5

_PIECE, _PIECES = 6, 8
_SHORT_PIECES = (3, 2, 1)  # tokens in each, of which a probe takes the longest that are rare
_CROWD = 16  # a piece that more probes have is boilerplate
_MULTIPLIERS = np.random.default_rng(0).integers(1 << 62, size=_PIECE + 1) | 1
_CHECKS_AT_ONCE = 4096

Suspects = np.ndarray  # three rows: the probe, where it would start in the text, and the hit


def probe(split: Split) -> np.ndarray:
    """The 50 tokens that end the suffix, or the whole suffix if it is longer."""
    return split.tokens[-max(PROBE_TOKENS, split.suffix) :]


class _Pieces(NamedTuple):
    """Sorted by hash."""

    hashes: np.ndarray
    offsets: np.ndarray  # within the probe
    owners: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, offsets: np.ndarray, owners: np.ndarray) -> "_Pieces":
        order = np.argsort(hashes, kind="stable")
        return cls(hashes[order], offsets[order], owners[order])

    def where(self, kept: np.ndarray) -> "_Pieces":
        return _Pieces(*(each[kept] for each in self))


class NearDuplicates:
    """Holds a few hashes of each split, and reads a split again only when it is suspected."""

    def __init__(self, splits: Sequence[Split]):
        self._splits, self._is_found = splits, np.zeros(len(splits), bool)
        self.found: dict[int, str] = {}  # where a text is within five edits of the split's probe

        pieces = (_hashes(probe(each), _PIECE)[::_PIECE][:_PIECES] for each in splits)
        hashes = np.fromiter(pieces, (np.int64, _PIECES), len(splits))
        counts = _counts(hashes)
        rarest = np.argsort(counts, kind="stable")[:, : EDITS + 1]
        hashes, counts = (np.take_along_axis(each, rarest, 1).ravel() for each in (hashes, counts))
        owners = np.arange(len(hashes)) // (EDITS + 1)
        offsets, is_common = _PIECE * rarest.ravel(), counts > _CROWD
        self._rare = _Pieces.of(hashes[~is_common], offsets[~is_common], owners[~is_common])
        self._common = np.unique(np.stack([hashes, offsets])[:, is_common], axis=1)
        self._short = _ShortPieces(splits, np.unique(owners[is_common]))

    def read(self, batch: CorpusBatch) -> None:
        text, rare = batch.tokens, self._rare
        hashes = _hashes(text, _PIECE)
        for place, entry in _hits(hashes, rare.hashes):
            self._check(np.stack([rare.owners[entry], place - rare.offsets[entry], place]), batch)
        marked: dict[int, int] = {}
        for place, entry in _hits(hashes, self._common[0]):
            marked |= zip((place - self._common[1, entry]).tolist(), place.tolist(), strict=True)
        for suspects in self._short.suspects(text, marked, self._is_found):
            self._check(suspects, batch)

    def _check(self, suspects: Suspects, batch: CorpusBatch) -> None:
        suspects = suspects[:, ~self._is_found[suspects[0]]]
        suspects = suspects[:, np.unique(suspects[:2], axis=1, return_index=True)[1]]
        probes = [probe(self._splits[owner]) for owner in suspects[0]]
        for owner, _, at in suspects[:, _distances(probes, batch.tokens, suspects[1]) <= EDITS].T:
            self.found.setdefault(int(owner), batch.where(at))
            self._is_found[owner] = True


class _ShortPieces:
    """Seven short pieces of each probe that is mostly boilerplate, hashed with their offsets."""

    def __init__(self, splits: Sequence[Split], owners: np.ndarray):
        offsets = np.array([len(probe(splits[each])) - PROBE_TOKENS for each in owners], int)
        ends = (probe(splits[each])[-PROBE_TOKENS:] for each in owners)
        tokens = np.fromiter(ends, (np.int32, PROBE_TOKENS), len(owners))
        least = np.full(len(owners), np.inf)
        chosen = np.zeros((3, len(owners), EDITS + 2), np.int64)  # hashes, offsets and sizes
        for size in _SHORT_PIECES:
            within = np.arange(PROBE_TOKENS % size, PROBE_TOKENS, size)
            places = offsets[:, None] + within
            hashes = _placed(_hashes(tokens, size)[:, within], places)
            counts = _counts(hashes)
            rarest = np.argsort(counts, kind="stable")[:, : EDITS + 2]
            cost = np.take_along_axis(counts, rarest, 1).sum(1)
            pieces = np.stack([hashes, places, np.full_like(places, size)])
            chosen[:, cost < least] = np.take_along_axis(pieces, rarest[None], 2)[:, cost < least]
            least = np.minimum(least, cost)
        self._pieces = _Pieces.of(chosen[0].ravel(), chosen[1].ravel(), owners.repeat(EDITS + 2))
        self._offsets, self._sizes = np.unique(chosen[1:].reshape(2, -1), axis=1)

    def suspects(
        self, text: np.ndarray, marked: dict[int, int], is_found: np.ndarray
    ) -> Iterator[Suspects]:
        """`marked` maps each place where a probe might start to the hit that says so."""
        if not marked:
            return
        padded = np.pad(text, (0, max(_SHORT_PIECES)), constant_values=-1)
        by_size = np.stack([_hashes(padded, size)[: len(text)] for size in sorted(_SHORT_PIECES)])
        offsets, sizes = self._offsets[:, None], self._sizes[:, None]
        # A start is itself known only to within the edits, but the hit's shift and a piece's
        # differ by no more than the edits between the two.
        shifted = offsets + np.arange(-EDITS, EDITS + 1)
        waiting: list[Suspects] = []
        count, self._pieces = 0, self._pieces.where(~is_found[self._pieces.owners])
        for start, hit in marked.items():
            seen = by_size[sizes - 1, (start + shifted).clip(0, len(text) - 1)]
            hits = _hits(np.unique(_placed(seen, offsets)), self._pieces.hashes)
            if not (found := [self._pieces.owners[entry] for _, entry in hits]):
                continue
            owners, whole = np.unique(np.concatenate(found), return_counts=True)
            owners = owners[(whole >= 2) & ~is_found[owners]]
            waiting.append(np.stack(np.broadcast_arrays(owners, start, hit)))
            if (count := count + len(owners)) >= _CHECKS_AT_ONCE:
                yield np.concatenate(waiting, axis=1)
                waiting, count = [], 0
        if waiting:
            yield np.concatenate(waiting, axis=1)


def _counts(hashes: np.ndarray) -> np.ndarray:
    """How often each occurs among them all."""
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[kinds].reshape(hashes.shape)


def _hashes(tokens: np.ndarray, size: int) -> np.ndarray:
    """One for the piece that starts at each token."""
    pieces = sliding_window_view(tokens.astype(np.int64) + 2, size, axis=-1)  # none is zero
    return pieces @ _MULTIPLIERS[:size]


def _placed(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return hashes + offsets * _MULTIPLIERS[-1]


def _hits(text: np.ndarray, table: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every (place in the text, entry of the sorted table) with equal hashes, a batch at a time."""
    first = np.searchsorted(table, text, "left")
    ends = np.cumsum(np.searchsorted(table, text, "right") - first)
    for start in range(0, ends[-1], _CHECKS_AT_ONCE):
        hit = np.arange(start, min(start + _CHECKS_AT_ONCE, ends[-1]))
        place = np.searchsorted(ends, hit, "right")
        yield place, first[place] + hit - np.where(place > 0, ends[place - 1], 0)


def _distances(probes: list[np.ndarray], text: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each probe's least edit distance to a run of the text that begins about at its start."""
    lengths = np.array([len(each) for each in probes], int)
    padded = np.zeros((len(probes), lengths.max(initial=0)), np.int64)
    for row, each in zip(padded, probes, strict=True):
        row[: len(each)] = each
    band = np.arange(2 * EDITS + 1)
    costs = np.zeros((len(probes), len(band)), int)  # the run may begin anywhere in the band
    for depth, tokens in enumerate(padded.T):
        places = starts[:, None] + depth + band - EDITS
        step = costs + (np.where(places < 0, -1, text.take(places, mode="clip")) != tokens[:, None])
        step[:, :-1] = np.minimum(step[:, :-1], costs[:, 1:] + 1)
        step = np.minimum.accumulate(step - band, axis=1) + band
        costs = np.where((depth < lengths)[:, None], step, costs)
    return costs.min(1)
