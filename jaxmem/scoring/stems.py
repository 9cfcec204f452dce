"""Finds the starts that rows share: a template, a system prompt, a common header."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jaxmem.text.store import TokenStore

_LEAST_TOKENS = 12  # a shorter stem saves less than it costs to read it from the cache
_LEAST_ROWS = 3


class Stems(NamedTuple):
    """For each entry of a store. Rows with the same label start with the same tokens."""

    lengths: np.ndarray  # 0 where a row has no stem
    labels: np.ndarray  # and -1 there

    @classmethod
    def none(cls, store: TokenStore) -> "Stems":
        return cls(np.zeros(len(store), int), np.full(len(store), -1))

    @classmethod
    def of(cls, store: TokenStore, indices: np.ndarray) -> "Stems":
        """A row has one stem. A group takes a longer one if that saves more than it costs."""
        stems, groups = cls.none(store), [(indices.tolist(), 0)]
        labels = itertools.count()
        while groups:
            rows, shared = groups.pop()
            for group in _alike(store, rows, shared + _LEAST_TOKENS):
                length = _common_length(store, group)
                if len(group) * (length - stems.lengths[group[0]]) >= _LEAST_ROWS * length:
                    stems.lengths[group], stems.labels[group] = length, next(labels)
                groups.append((group, length))
        return stems

    @property
    def saved(self) -> int:
        """The tokens that need not be run."""
        _, first = np.unique(self.labels, return_index=True)
        return int(self.lengths.sum() - self.lengths[first].sum())


def _shareable(store: TokenStore, index: int) -> np.ndarray:
    """The prefix's last token gives the first score, so each row runs its own."""
    tokens, prefix = store[index]
    return tokens[: prefix - 1]


def _alike(store: TokenStore, rows: list[int], length: int) -> list[list[int]]:
    """Groups of rows that agree on the few tokens before `length`."""
    groups = defaultdict(list)
    for index in rows:
        if len(tokens := _shareable(store, index)) >= length:
            groups[tokens[length - _LEAST_TOKENS : length].tobytes()].append(index)
    return [group for group in groups.values() if len(group) >= _LEAST_ROWS]


def _common_length(store: TokenStore, rows: list[int]) -> int:
    common = _shareable(store, rows[0])
    for index in rows[1:]:
        tokens = _shareable(store, index)[: len(common)]
        differences = np.flatnonzero(tokens != common[: len(tokens)])
        common = tokens[: differences[0]] if len(differences) else tokens
    return len(common)
