"""Repetitive suffixes, which a model can copy from its prompt without having seen them."""

from collections.abc import Sequence

import numpy as np


def is_repetitive(
    sequences: Sequence[np.ndarray], prefixes: np.ndarray, suffixes: np.ndarray
) -> np.ndarray:
    """Whether under half of a suffix's token pairs (bigrams) are new to their sequence.

    `suffixes` has a row of lengths for each sequence, and the result has its shape.

    >>> is_repetitive([np.array([1, 2, 3, 1, 2, 3])], np.array([3]), np.array([[2, 3]])).tolist()
    [[False, True]]
    """
    # The padding in front makes a pair for the first token, which is therefore fresh.
    tokens = np.full((len(sequences), 1 + max(map(len, sequences))), -1, np.int64)
    for row, sequence in zip(tokens, sequences, strict=True):
        row[1 : 1 + len(sequence)] = sequence
    pairs = (tokens[:, :-1] << 32) + tokens[:, 1:]

    order = np.argsort(pairs, kind="stable")
    ordered = np.take_along_axis(pairs, order, axis=1)
    fresh = np.ones(tokens.shape, bool)  # a column ahead, so that its sums count earlier tokens
    np.put_along_axis(fresh, order[:, 1:] + 1, ordered[:, 1:] != ordered[:, :-1], axis=1)

    before = fresh.cumsum(axis=1)
    start = np.take_along_axis(before, prefixes[:, None], axis=1)
    end = np.take_along_axis(before, prefixes[:, None] + suffixes, axis=1)
    return 2 * (end - start) < suffixes
