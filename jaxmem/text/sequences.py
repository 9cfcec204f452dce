"""The sequences that get scored, and where each came from."""

import functools
from array import array
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.text.store import Split, TokenStore
from jaxmem.text.tokenizer import END, ID, START, Tokenizer, Tokens

if TYPE_CHECKING:
    from jaxmem.text.prompts import Prompts

NO_CHARACTER = -1  # the span of a token that was given as an id


class Language(Protocol):
    """What a model can read."""

    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def context(self) -> int: ...


_integers = functools.partial(array, "q")


@dataclass
class Sequences:
    """Those that are long enough, in input order. Their distinct tokens are in the store."""

    suffixes: tuple[int, ...] | None  # None: each row came with its own suffix, scored whole
    data: dict[str, Any] = field(default_factory=dict)  # the input, as provenance describes it
    store: TokenStore = field(default_factory=TokenStore)
    considered: int = 0  # with those too short
    tokenised: bool = False
    # From all of the group's data: plain hashes would give the text away, a guess at a time.
    key: bytes = b""
    ids: list[str] = field(default_factory=list)
    indices: array = field(default_factory=_integers)  # into the store
    rows: array = field(default_factory=_integers)
    offsets: array = field(default_factory=_integers)  # where the prefix begins in its document
    starts: array = field(default_factory=_integers)  # the suffix's first character
    ends: array = field(default_factory=_integers)  # and its end, for each suffix length in turn
    least_prefix: int = 1  # 0 where the prompt is not the prefix
    prompts: "Prompts | None" = None  # None: each sequence's one prompt is its prefix
    notes: dict[str, list[str]] = field(default_factory=dict)  # more columns for the table
    matches: list[str] = field(default_factory=list)  # with targets, the text that each matched

    def fitting(self, available: int) -> list[int]:
        """The suffix lengths, with 0 for each that so many tokens cannot supply."""
        return [n if 0 < n <= available else 0 for n in self.suffixes or [available]]

    def add(self, name: str, row: int, offset: int, tokens: Tokens, prefix: int) -> bool:
        """Keeps as many of the tokens as their longest suffix needs, unless they are too few."""
        self.considered += 1
        lengths = self.fitting(len(tokens) - prefix)
        if kept := prefix >= self.least_prefix and any(lengths):
            split = Split(tokens[: prefix + max(lengths), ID], prefix)
            self.ids.append(name)
            self.indices.append(self.store.add(split, self.key))
            self.rows.append(row)
            self.offsets.append(offset)
            self.starts.append(tokens.item(prefix, START))
            self.ends.extend([tokens.item(prefix + n - 1, END) for n in lengths])
        return kept

    @property
    def lengths(self) -> np.ndarray:
        """What `fitting` gives for each distinct sequence."""
        available = (self.store.lengths - self.store.prefixes)[:, None]
        return (
            np.where(available >= self.suffixes, self.suffixes, 0) if self.suffixes else available
        )

    def hashes(self) -> np.ndarray:
        """In hexadecimal, one for each entry of `lengths`."""
        lengths, digests = self.lengths, self.store.digests(self.key)
        whole = np.fromiter((each.hex() for each in digests), "S32", len(self.store))
        hashes = np.repeat(whole[:, None], lengths.shape[1], axis=1)
        is_cut = (lengths > 0) & (lengths < lengths.max(1, keepdims=True))
        for index, slot in np.argwhere(is_cut).tolist():
            hashes[index, slot] = self.store[index].cut(lengths[index, slot]).digest(self.key).hex()
        return hashes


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
