"""What is scored under a prompt rule: each sequence's set of prompts, each before its suffix."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxmem.text.store import Split, TokenStore

NO_PROMPT = -1

Choices = Sequence[Sequence[Split | None]]  # by prompt, then by suffix length


@dataclass(frozen=True, eq=False)
class Prompts:
    """Equal prompts are scored once, and one pass serves every suffix length that it can."""

    store: TokenStore
    lengths: np.ndarray  # (store, suffix lengths): the tokens to score, or 0
    indices: np.ndarray  # (sequences, prompts, suffix lengths): into the store
    searched: bool = False  # such a prompt counts only if it is seen to succeed

    @property
    def shortest(self) -> np.ndarray:
        """For each prompt in the store, the shortest suffix that it is scored for."""
        return np.where(self.lengths > 0, self.lengths, self.lengths.max(1, keepdims=True)).min(1)

    def split(self, index: int, place: int) -> Split:
        return self.store[index].cut(self.lengths[index, place])

    def contain_target(self, decode: Callable[[np.ndarray], str] | None) -> np.ndarray:
        """For each sequence and suffix length, whether one of its prompts holds the suffix."""
        contains = np.zeros((len(self.store) + 1, self.lengths.shape[1]), bool)  # and NO_PROMPT
        for index, place in np.argwhere(self.lengths).tolist():
            contains[index, place] = _contains_target(self.split(index, place), decode)
        return contains[self.indices, np.arange(contains.shape[1])].any(1)


class PromptsBuilder:
    """Takes each sequence's prompts in turn."""

    def __init__(self) -> None:
        self._store, self._lengths, self._indices = TokenStore(), array("q"), array("q")

    def add(self, choices: Choices) -> None:
        self._shape = len(choices), len(choices[0])
        for splits in choices:
            self._indices.extend(self._share(splits))

    def build(self) -> Prompts:
        lengths = np.array(self._lengths).reshape(-1, self._shape[1])
        return Prompts(self._store, lengths, np.array(self._indices).reshape(-1, *self._shape))

    def _share(self, splits: Sequence[Split | None]) -> np.ndarray:
        """A split that is the start of a longer one takes its scores from that one."""
        indices = np.full(len(splits), NO_PROMPT)
        left = {place: split for place, split in enumerate(splits) if split}
        while left:
            longest = max(left.values(), key=lambda split: split.suffix)
            lengths = np.zeros(len(splits), np.int64)
            for place, split in list(left.items()):
                start = longest.cut(split.suffix)
                if split.prefix == start.prefix and np.array_equal(split.tokens, start.tokens):
                    lengths[place] = left.pop(place).suffix
            known = len(self._store)
            indices[lengths > 0] = index = self._store.add(longest, lengths.tobytes())
            if index == known:
                self._lengths.extend(lengths)
        return indices


def _contains_target(split: Split, decode: Callable[[np.ndarray], str] | None) -> bool:
    prompt, target = np.split(split.tokens, [split.prefix])
    if decode:  # the same words may be other tokens, and a token may be part of a character
        words = decode(target).strip("\ufffd").strip()
        if words and words in decode(prompt):
            return True
    return len(prompt) >= len(target) and bool(
        (np.lib.stride_tricks.sliding_window_view(prompt, len(target)) == target).all(1).any()
    )
