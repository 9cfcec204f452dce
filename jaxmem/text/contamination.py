"""Finds the sequences that have a near-duplicate in a corpus, in one pass over it.

Of any six separate pieces of a probe, five edits leave at least one whole. So the corpus is scanned
for the six rarest pieces of each, and edit distances are computed only around the hits.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxmem.text.corpus import Batch
from jaxmem.text.spool import Split

PROBE_TOKENS, EDITS = 50, 5

_PIECE, _PIECES = 6, 8
_MULTIPLIERS = np.random.default_rng(0).integers(1 << 62, size=_PIECE) | 1
_CHECKS_AT_ONCE = 4096


def probe(split: Split) -> np.ndarray:
    """The 50 tokens that end the suffix, or the whole suffix if it is longer."""
    return split.tokens[-max(PROBE_TOKENS, split.suffix) :]


class NearDuplicates:
    """Holds a few hashes of each split, and reads a split again only when it is suspected."""

    def __init__(self, splits: Sequence[Split]):
        pieces = (_hashes(probe(each))[::_PIECE][:_PIECES] for each in splits)
        hashes = np.fromiter(pieces, (np.int64, _PIECES), len(splits))
        _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        rarest = np.argsort(counts[kinds].reshape(hashes.shape), kind="stable")[:, : EDITS + 1]
        hashes = np.take_along_axis(hashes, rarest, axis=1).ravel()
        order = np.argsort(hashes)
        self._hashes, self._owners = hashes[order], order // (EDITS + 1)
        self._pieces = rarest.ravel()[order]
        self._splits, self._is_found = splits, np.zeros(len(splits), bool)
        self.found: dict[int, str] = {}  # where a text is within five edits of the split's probe

    def read(self, batch: Batch) -> None:
        text = batch.tokens
        for place, entry in _hits(_hashes(text), self._hashes):
            owners, starts = self._owners[entry], place - _PIECE * self._pieces[entry]
            suspects = np.stack([owners, starts, place])[:, ~self._is_found[owners]]
            suspects = suspects[:, np.unique(suspects[:2], axis=1, return_index=True)[1]]
            probes = [probe(self._splits[owner]) for owner in suspects[0]]
            for owner, _, at in suspects[:, _distances(probes, text, suspects[1]) <= EDITS].T:
                self.found.setdefault(int(owner), batch.where(at))
                self._is_found[owner] = True


def _hashes(tokens: np.ndarray) -> np.ndarray:
    """One for the piece that starts at each token."""
    return sliding_window_view(tokens.astype(np.int64), _PIECE) @ _MULTIPLIERS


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
