"""The branches of trees of continuations, and their children."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

OTHER = -2  # stands for all the tokens that a branch's list of children leaves out


@dataclass(frozen=True)
class Branches:
    """Continuations, of any trees and lengths. Every field has a row for each."""

    trees: np.ndarray
    depths: np.ndarray
    tokens: np.ndarray  # the prefix's last token, then the continuation, then padding
    slots: np.ndarray  # among the tree's own, for those tokens that have been run; else -1
    bands: np.ndarray  # of the edit table
    keys: np.ndarray  # random, and determined by the seed, the sequence and the path
    log_probs: np.ndarray
    log_weights: np.ndarray  # by replicate: the probability that the branch stands for
    verbatim: np.ndarray

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(field[rows] for field in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        if not len(other):
            return self
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


class Expansion(NamedTuple):
    """What the model says of each branch's next token."""

    tokens: np.ndarray  # those that could match or end the text, the most probable, and `OTHER`
    log_probs: np.ndarray
    # From branches and uniform numbers to tokens that are not listed, with their log-probabilities.
    # It may run the model, so every host must call it as often as the others.
    draw_others: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Children:
    """An expansion, seen from the targets. Arrays have shape (branches, listed tokens)."""

    parents: Branches  # those of a tree are neighbours
    expansion: Expansion
    log_probs: np.ndarray  # of the whole continuation
    viable: np.ndarray  # possible, and able to end within ε
    distance: np.ndarray  # the least at which each can end
    verbatim: np.ndarray
    last: np.ndarray  # for each parent: whether its children are leaves


class Choice(NamedTuple):
    """The children that an estimator keeps, by parent. `OTHER` may be chosen more than once."""

    parent: np.ndarray
    column: np.ndarray
    token: np.ndarray
    log_prob: np.ndarray  # of the token
    log_weights: np.ndarray
