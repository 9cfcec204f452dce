"""The parts of a document that repeat an earlier part, such as a header in every chapter."""

import numpy as np

_RUN = 64  # characters, and a power of two: shorter matches are mere turns of phrase
_BASE = 1_000_003


def is_copy(text: str, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Whether over half of each span lies in runs of characters that have come before."""
    hashes = np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.uint64)
    width = 1
    while width < _RUN:
        hashes = hashes[:-width] * np.uint64(pow(_BASE, width, 2**64)) + hashes[width:]
        width *= 2
    repeats = np.ones(len(hashes), bool)
    repeats[np.unique(hashes, return_index=True)[1]] = False

    opened = np.zeros(len(text) + 1, np.int8)
    opened[: len(repeats)] += repeats
    opened[_RUN : _RUN + len(repeats)] -= repeats
    copied = np.append(0, np.cumsum(opened.cumsum(dtype=np.int8) > 0))
    return 2 * (copied[end] - copied[start]) > end - start
