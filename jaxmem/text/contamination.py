"""Finds the sequences that have a near-duplicate in a corpus, in one pass over it.

Of any six separate pieces of a probe, five edits leave at least one whole. So the corpus is scanned
for the six rarest pieces of each, and edit distances are computed only around the hits.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxmem.text.records import Record
from jaxmem.text.sequences import Language
from jaxmem.text.source import batched
from jaxmem.text.spool import Split

PROBE_TOKENS, EDITS = 50, 5

_PIECE, _PIECES = 6, 8
_GAP = np.full(EDITS + 1, -1)  # between documents, so that no match spans two
_MULTIPLIERS = np.random.default_rng(0).integers(1 << 62, size=_PIECE) | 1
_CHECKS_AT_ONCE = 4096


def probe(split: Split) -> np.ndarray:
    """The 50 tokens that end the suffix, or the whole suffix if it is longer."""
    return split.tokens[-max(PROBE_TOKENS, split.suffix) :]


def find_near_duplicates(
    splits: Sequence[Split], corpus: Iterable[Record], language: Language
) -> dict[int, str]:
    """For each split whose probe is within five edits of some text, where that text is."""
    hashes = np.array([_hashes(probe(each))[::_PIECE][:_PIECES] for each in splits])
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    rarest = np.argsort(counts[kinds].reshape(hashes.shape), kind="stable")[:, : EDITS + 1]
    hashes = np.take_along_axis(hashes, rarest, axis=1).ravel()
    order = np.argsort(hashes)
    hashes, owners, pieces = hashes[order], order // (EDITS + 1), rarest.ravel()[order]

    found: dict[int, str] = {}
    is_found = np.zeros(len(splits), bool)
    for records in batched(corpus):
        text, ends = _tokens(records, language)
        for place, entry in _hits(_hashes(text), hashes):
            fresh = ~is_found[owners[entry]]
            suspects = np.stack([owners[entry], place - _PIECE * pieces[entry], place])[:, fresh]
            suspects = suspects[:, np.unique(suspects[:2], axis=1, return_index=True)[1]]
            probes = [probe(splits[owner]) for owner in suspects[0]]
            for owner, _, at in suspects[:, _distances(probes, text, suspects[1]) <= EDITS].T:
                found.setdefault(int(owner), records[np.searchsorted(ends, at, "right")].where)
                is_found[owner] = True
    return found


def _tokens(records: list[Record], language: Language) -> tuple[np.ndarray, np.ndarray]:
    """The records' tokens end to end, and where each record ends."""
    parts = [part for record in records for part in record.parts]
    texts = [part for part in parts if isinstance(part, str)]
    encodings = iter(language.tokenizer.backend.encode_batch_fast(texts) if texts else ())
    ids = iter([next(encodings).ids if isinstance(part, str) else part for part in parts])
    documents = [np.concatenate([*(next(ids) for _ in r.parts), _GAP]) for r in records]
    return np.concatenate([*documents, _GAP]).astype(np.int64), np.cumsum(
        [len(d) for d in documents]
    )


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
