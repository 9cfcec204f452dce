"""The sequences that get scored, and where each came from."""

import functools
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.core.provenance import DataRecord
from jaxmem.text.prompts import NO_PROMPT, Prompts
from jaxmem.text.store import Split, TokenStore
from jaxmem.text.tokenizer import END, ID, START, Tokenizer, Tokens

NO_CHARACTER = -1  # the span of a token that was given as an id


class Language(Protocol):
    """What a model can read."""

    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def context(self) -> int: ...


@dataclass(frozen=True, eq=False)
class Sequences:
    """Those that are long enough, in input order. Their distinct tokens are in the store."""

    suffixes: tuple[int, ...] | None  # None: each row came with its own suffix, scored whole
    store: TokenStore
    ids: list[str]
    indices: np.ndarray  # into the store
    rows: np.ndarray
    offsets: np.ndarray  # where the prefix begins in its document
    starts: np.ndarray  # the suffix's first character
    ends: np.ndarray  # and its end, with a column for each suffix length
    data: DataRecord
    tokenised: bool
    # From all of the group's data: plain hashes would give the text away, a guess at a time.
    key: bytes
    own_prompts: Prompts | None = None  # from a rule or a search, in place of the prefixes
    notes: Mapping[str, list[str]] = field(default_factory=dict)  # more columns for the table
    matches: Sequence[str] = ()  # with targets, the text that each matched

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """For each distinct sequence: the suffix lengths, with 0 for any that it cannot supply."""
        available = (self.store.lengths - self.store.prefixes)[:, None]
        if self.suffixes is None:
            return available
        return np.where(available >= self.suffixes, self.suffixes, 0)

    @functools.cached_property
    def prompts(self) -> Prompts:
        """What the model is given. By default, each sequence's one prompt is its prefix."""
        if self.own_prompts:
            return self.own_prompts
        chosen = np.where(self.lengths[self.indices] > 0, self.indices[:, None], NO_PROMPT)
        return Prompts(self.store, self.lengths, chosen[:, None])

    def id_of_prompt(self, index: int) -> str:
        """That of the first sequence with this prompt."""
        return self.ids[np.argwhere(self.prompts.indices == index)[0, 0]]

    def hashes(self) -> np.ndarray:
        """In hexadecimal, one for each entry of `lengths`."""
        lengths, digests = self.lengths, self.store.digests(self.key)
        whole = np.fromiter((each.hex() for each in digests), "S32", len(self.store))
        hashes = np.repeat(whole[:, None], lengths.shape[1], axis=1)
        is_cut = (lengths > 0) & (lengths < lengths.max(1, keepdims=True))
        for index, place in np.argwhere(is_cut).tolist():
            hashes[index, place] = (
                self.store[index].cut(lengths[index, place]).digest(self.key).hex()
            )
        return hashes


class SequencesBuilder:
    """Takes one sequence at a time."""

    def __init__(self, suffixes: tuple[int, ...] | None, least_prefix: int = 1, key: bytes = b""):
        """`least_prefix` is 0 where the prompt is not the prefix."""
        self._suffixes, self.least_prefix, self._key = suffixes, least_prefix, key
        self._store, self._numbers = TokenStore(), array("q")
        self.ids: list[str] = []
        self.considered = 0  # with those that are too short

    def fitting(self, available: int) -> list[int]:
        """The suffix lengths, with 0 for each that so many tokens cannot supply."""
        return [n if 0 < n <= available else 0 for n in self._suffixes or [available]]

    def add(self, name: str, row: int, offset: int, tokens: Tokens, prefix: int) -> bool:
        """Keeps as many of the tokens as their longest suffix needs, unless they are too few."""
        self.considered += 1
        lengths = self.fitting(len(tokens) - prefix)
        if prefix < self.least_prefix or not any(lengths):
            return False
        index = self._store.add(Split(tokens[: prefix + max(lengths), ID], prefix), self._key)
        ends = [tokens.item(prefix + n - 1, END) for n in lengths]
        self.ids.append(name)
        self._numbers.extend([index, row, offset, tokens.item(prefix, START), *ends])
        return True

    def build(self, data: DataRecord, *, tokenised: bool, key: bytes) -> Sequences:
        numbers = np.reshape(self._numbers, (len(self.ids), -1))
        indices, rows, offsets, starts = numbers[:, :4].T
        places = indices, rows, offsets, starts, numbers[:, 4:]
        data = data | {"considered": self.considered}
        return Sequences(self._suffixes, self._store, self.ids, *places, data, tokenised, key)


def check_length(length: int, language: Language, what: str) -> None:
    if length - 1 > language.context:  # the last token is never an input
        raise JaxmemError(
            f"{what} have {length} tokens, but the model's context is {language.context}, "
            f"so it can score {language.context + 1}"
        )


def check_ids(ids: np.ndarray, language: Language, where: str) -> None:
    # JAX would clamp a bad index without a word.
    if (outside := ids[(ids < 0) | (ids >= language.vocabulary)]).size:
        raise JaxmemError(
            f"{where}: token id {outside[0]} is outside the model's vocabulary "
            f"of {language.vocabulary}; are these another model's ids?"
        )
