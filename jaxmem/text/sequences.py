"""Records to the sequences that get scored. All input is checked here, before any scoring."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from jaxmem.errors import JaxmemError
from jaxmem.options import ScoreOptions
from jaxmem.text.records import Pair, Record
from jaxmem.text.spool import Split, Spool
from jaxmem.text.tokenizer import Tokenizer

_BATCH = 256  # records tokenised at once


class Language(Protocol):
    """What a model can read."""

    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def context(self) -> int: ...


@dataclass
class Sequences:
    """The rows that are long enough, in input order, and their distinct tokens."""

    suffixes: tuple[int, ...] | None  # None: each row came with its own suffix, scored whole
    spool: Spool = field(default_factory=Spool)
    ids: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)  # into the spool
    considered: int = 0  # with those too short
    tokenised: bool = False

    def add(self, name: str, row: int, split: Split) -> None:
        """Keeps as much of the split as the longest suffix that it can supply."""
        self.considered += 1
        lengths = [n for n in self.suffixes or [split.suffix] if 0 < n <= split.suffix]
        if lengths and split.prefix > 0:
            self.ids.append(name)
            self.rows.append(row)
            self.indices.append(self.spool.add(split.cut(max(lengths))))


def prepare(
    records: Iterable[Record], language: Language, options: ScoreOptions, name: str
) -> Sequences:
    records = iter(records)
    first = next(records)
    paired = isinstance(first.content, Pair)
    length = options.prefix + max(options.suffix)
    if not paired:
        check_length(length, language, "prefix and suffix")

    sequences = Sequences(None if paired else options.suffix)
    for batch in _batched(itertools.chain([first], records)):
        if odd := next((r for r in batch if isinstance(r.content, Pair) != paired), None):
            raise JaxmemError(f"{odd.where}: (prefix, suffix) pairs are mixed with whole texts")
        texts: list[Any] = [r.content for r in batch if _is_text(r)]
        tokenised = iter(_tokenise(texts, language.tokenizer, options) if texts else ())
        sequences.tokenised |= bool(texts)
        for record in batch:
            split = next(tokenised) if _is_text(record) else _given(record, options.prefix)
            check_ids(split.tokens, language, record.where)
            if paired:
                check_length(len(split.tokens), language, f"{record.where}: prefix and suffix")
            sequences.add(record.id, record.row, split)

    if not sequences.ids:
        need = (
            "a token on each side" if paired else f"{options.prefix + min(options.suffix)} tokens"
        )
        raise JaxmemError(
            f"{name}: all {sequences.considered} rows are too short; each needs {need}"
        )
    return sequences


def check_length(length: int, language: Language, what: str) -> None:
    if length > language.context:
        raise JaxmemError(
            f"{what} have {length} tokens, but the model's context is {language.context}"
        )


def check_ids(ids: np.ndarray, language: Language, where: str) -> None:
    # JAX would clamp a bad index without a word.
    if (outside := ids[(ids < 0) | (ids >= language.vocabulary)]).size:
        raise JaxmemError(
            f"{where}: token id {outside[0]} is outside the model's vocabulary "
            f"of {language.vocabulary}; are these another model's ids?"
        )


def _batched(records: Iterator[Record]) -> Iterator[list[Record]]:
    while batch := list(itertools.islice(records, _BATCH)):
        yield batch


def _is_text(record: Record) -> bool:
    return isinstance(record.parts[0], str) and any(record.parts)


def _tokenise(contents: list[Any], tokenizer: Tokenizer, options: ScoreOptions) -> list[Split]:
    if isinstance(contents[0], Pair):
        return [Split(*split) for split in tokenizer.joined(contents, options.bos)]
    heads = tokenizer.heads(contents, options.prefix + max(options.suffix), options.bos)
    return [Split(ids, options.prefix) for ids in heads]


def _given(record: Record, prefix: int) -> Split:
    parts = [np.asarray(part if len(part) else [], np.int64) for part in record.parts]
    return Split(np.concatenate(parts), len(parts[0]) if len(parts) == 2 else prefix)
