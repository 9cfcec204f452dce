"""The parts of a document that repeat an earlier part, such as a header in every chapter."""

import numpy as np

_RUN = 64  # characters, and a power of two: shorter matches are mere turns of phrase
_BASE = 1_000_003
_PIECE = 1 << 16  # characters hashed at once
_BUCKETS = 16  # of hashes, which are sorted one at a time to save memory


def is_copy(text: str, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Whether over half of each span lies in runs of characters that have come before."""
    repeats = _repeated_runs(text)
    opened = np.zeros(len(text) + 1, np.int8)
    opened[: len(repeats)] += repeats
    opened[_RUN : _RUN + len(repeats)] -= repeats
    copied = np.zeros(len(opened) + 1, np.int32)
    copied[1:] = opened.cumsum(dtype=np.int8) > 0
    copied.cumsum(out=copied)
    return 2 * (copied[end] - copied[start]) > end - start


def _repeated_runs(text: str) -> np.ndarray:
    """Whether the run that starts at each character has come before."""
    count = max(len(text) - _RUN + 1, 0)
    hashes, buckets = np.empty(count, np.uint64), np.empty(count, np.uint8)
    for at in range(0, count, _PIECE):
        hashes[at : at + _PIECE] = some = _hash_runs(text[at : at + _PIECE + _RUN - 1])
        buckets[at : at + _PIECE] = (some >> np.uint64(32)) % np.uint64(_BUCKETS)
    repeats = np.ones(count, bool)
    for bucket in range(_BUCKETS):
        places = np.flatnonzero(buckets == bucket)
        repeats[places[np.unique(hashes[places], return_index=True)[1]]] = False
    return repeats


def _hash_runs(text: str) -> np.ndarray:
    hashes = np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.uint64)
    width = 1
    while width < _RUN:
        hashes = hashes[:-width] * np.uint64(pow(_BASE, width, 2**64)) + hashes[width:]
        width *= 2
    return hashes
