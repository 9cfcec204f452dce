"""One pass over a training corpus, for any number of searches."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.text.conversations import Conversation
from jaxmem.text.records import Content, Record
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import batched
from jaxmem.text.store import Split

_GAP = np.full(6, -1)  # between documents, and wider than any near-duplicate's edits can cross


class CorpusBatch:
    """Some documents of the corpus. They are tokenised only if a search asks for that."""

    def __init__(self, records: list[Record], language: Language):
        self.records, self._language = records, language

    @functools.cached_property
    def _documents(self) -> list[np.ndarray]:
        documents = list(map(self._as_scored, self.records))
        parts = [part for document in documents for part in document]
        texts = [part for part in parts if isinstance(part, str)]
        encodings = iter(self._language.tokenizer.backend.encode_batch_fast(texts) if texts else ())
        ids = iter([next(encodings).ids if isinstance(part, str) else part for part in parts])
        return [np.concatenate([*(next(ids) for _ in each), _GAP]) for each in documents]

    def _as_scored(self, record: Record) -> tuple[Content, ...]:
        """What stands before a suffix decides its first token, so it is joined on here too."""
        if isinstance(record.content, Conversation) and record.content.replies:
            turns = record.content.turns
            later = itertools.takewhile(lambda turn: turn["role"] != "assistant", reversed(turns))
            with contextlib.suppress(JaxmemError):  # without a template, the bare turns will do
                rendered = "".join(self._language.tokenizer.chat(turns))
                return rendered, *reversed([turn["content"] for turn in later])
        return record.joined

    @functools.cached_property
    def tokens(self) -> np.ndarray:
        """All of them, end to end."""
        return np.concatenate([*self._documents, _GAP]).astype(np.int64)

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([len(each) for each in self._documents])

    def where(self, token: int) -> str:
        return self.records[np.searchsorted(self._ends, token, "right")].where


class CorpusSearch(Protocol):
    def read(self, batch: CorpusBatch) -> None: ...


def scan(corpus: Iterable[Record], language: Language, searches: Sequence[CorpusSearch]) -> None:
    for records in batched(corpus):
        batch = CorpusBatch(records, language)
        for search in searches:
            search.read(batch)


class Cuts(Sequence[Split]):
    """Each distinct sequence at each of its suffix lengths, read from the store when asked for."""

    def __init__(self, groups: Sequence[Sequences], least_tokens: int = 0):
        self._groups, self.too_short = groups, 0
        places = []
        for number, sequences in enumerate(groups):
            index, column = np.nonzero(lengths := sequences.lengths)
            suffix = lengths[index, column]
            enough = sequences.store.prefixes[index] + suffix >= least_tokens
            places.append(np.stack([np.full_like(index, number), index, suffix], 1)[enough])
            self.too_short += int(np.count_nonzero(~enough))
        self._places = np.concatenate(places)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, place: int) -> Split:  # type: ignore[override]
        number, index, suffix = self._places[place].tolist()
        return self._groups[number].store[index].cut(suffix)

    def hash(self, place: int) -> str:
        """As `Sequences.hashes` has it."""
        return self[place].digest(self._groups[self._places[place, 0]].key).hex()
