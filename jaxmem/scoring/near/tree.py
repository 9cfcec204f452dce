"""The branches of a tree of continuations, and their children."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

OTHER = -2  # stands for all the tokens that a branch's list of children leaves out


@dataclass(frozen=True)
class Branches:
    """Continuations of one length. Every field has a row for each."""

    tokens: np.ndarray  # the prefix's last token, then the continuation
    slots: np.ndarray  # in the cache, for those tokens that have been run
    bands: np.ndarray  # of the edit table
    keys: np.ndarray  # random, and determined by the seed, the sequence and the path
    log_probs: np.ndarray
    log_weights: np.ndarray  # by replicate: the probability that the branch stands for
    verbatim: np.ndarray

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in dataclasses.fields(self)))

    @property
    def depth(self) -> int:
        return self.tokens.shape[1] - 1


class Expansion(NamedTuple):
    """What the model says of each branch's next token. The last column is `OTHER`."""

    tokens: np.ndarray  # every token that could match or end the text, and the most probable
    log_probs: np.ndarray
    # Yields the whole vocabulary's log-probabilities for some branches, a few at a time.
    full_rows: Callable[[np.ndarray], Iterator[tuple[np.ndarray, np.ndarray]]]


@dataclass(frozen=True)
class Children:
    """An expansion, seen from the target. Arrays have shape (branches, listed tokens)."""

    parents: Branches
    expansion: Expansion
    viable: np.ndarray  # possible, and able to end within ε
    distance: np.ndarray  # the least at which each can end
    verbatim: np.ndarray
    last: bool

    @property
    def log_probs(self) -> np.ndarray:
        """Of the whole continuation."""
        return self.parents.log_probs[:, None] + self.expansion.log_probs


class Choice(NamedTuple):
    """The children that an estimator keeps. A column of `OTHER` may be chosen more than once."""

    parent: np.ndarray
    column: np.ndarray
    token: np.ndarray
    log_prob: np.ndarray  # of the token
    log_weights: np.ndarray
