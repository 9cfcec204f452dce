"""A document's windows: the first tokens of its text from every so many characters.

Tokenising each window alone would be slower than a GPU scores it. But a window that starts
mid-word soon falls into step with the whole document's tokens, and from there on they are the
same. So only its first few characters are tokenised, and the rest is copied.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from tokenizers import Encoding

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import CensusOptions
from jaxmem.core.provenance import DataRecord
from jaxmem.text.document_tokens import DocumentTokens
from jaxmem.text.documents import Document
from jaxmem.text.sequences import Language, Sequences, SequencesBuilder, check_ids, check_length
from jaxmem.text.store import TokenStore
from jaxmem.text.tokenizer import END, ID, START, Tokenizer, Tokens, located

_LEADS = (24, 96)  # characters tokenised in search of the join, before giving up on it
_BATCH = 512


def describe_windows(
    document: Document, language: Language, options: CensusOptions, sample: int | None
) -> DataRecord:
    """Checks a document, but cuts no window, so that many can wait their turn."""
    check_length(options.length, language, "prefix and suffix")
    (first, last), tokenizer = document.body, language.tokenizer
    (head,) = tokenizer.heads([document.text[:last]], options.length, options.bos, [first])
    if len(head) < options.length:
        raise _too_short(document, options)
    if tokenizer.backend.get_vocab_size() > language.vocabulary:
        tokens = DocumentTokens(tokenizer, document.text[:last]).tokens
        check_ids(tokens[:, ID], language, document.name)
    sampled = sample is not None and sample < len(range(first, last, options.stride))
    return document.describe() | {"sampled": sampled}


def cut_windows(
    document: Document, language: Language, options: CensusOptions, sample: int | None
) -> Sequences:
    data, (first, last) = describe_windows(document, language, options, sample), document.body
    cutter = WindowCutter(language.tokenizer, document.text[:last], options.length, options.bos)
    check_ids(cutter.tokens[:, ID], language, document.name)
    starts = np.arange(first, last, options.stride)
    if sample and data["sampled"]:
        starts = _sampled(starts, sample, cutter, options)

    key = hashlib.sha256(b"key" + document.text.encode()).digest()
    builder = SequencesBuilder(options.suffix_lengths, key=key)
    for start, tokens in zip(map(int, starts), cutter.cut(starts), strict=True):
        builder.add(document.name, (start - first) // options.stride, start, tokens, options.prefix)
    windows = builder.build(data, tokenised=True, key=key) if builder.ids else None
    if windows is None or windows.store.lengths.max() < options.length:
        raise _too_short(document, options)
    return windows


def _sampled(
    starts: np.ndarray, size: int, cutter: "WindowCutter", options: CensusOptions
) -> np.ndarray:
    """Drawn again if all are too near the end for a whole window, which the first start is not."""
    rng = np.random.default_rng(options.seed)
    while True:
        drawn = np.sort(rng.choice(starts, size, replace=False))
        if any(len(tokens) == options.length for tokens in cutter.cut(drawn)):
            return drawn


def select_windows(windows: Sequences, chosen: np.ndarray) -> Sequences:
    store = TokenStore()
    indices = [store.add(windows.store[i], windows.key) for i in windows.indices[chosen].tolist()]
    return replace(
        windows,
        store=store,
        indices=np.array(indices, int),
        ids=list(itertools.compress(windows.ids, chosen)),
        rows=windows.rows[chosen],
        offsets=windows.offsets[chosen],
        starts=windows.starts[chosen],
        ends=windows.ends[chosen],
    )


def _too_short(document: Document, options: CensusOptions) -> JaxmemError:
    return JaxmemError(f"{document.name} is too short for a window of {options.length} tokens")


class WindowCutter:
    def __init__(self, tokenizer: Tokenizer, text: str, count: int, bos: str):
        self._tokenizer, self._text, self._count, self._bos = tokenizer, text, count, bos
        self._document = DocumentTokens(tokenizer, text)
        self.tokens = self._document.tokens

    def cut(self, starts: Sequence[int] | np.ndarray) -> Iterator[Tokens]:
        for at in range(0, len(starts), _BATCH):
            batch = list(map(int, starts[at : at + _BATCH]))
            windows: dict[int, Tokens] = {}
            for lead in _LEADS:
                windows.update(self._spliced([s for s in batch if s not in windows], lead))
            rest = [start for start in batch if start not in windows]
            alone = self._tokenizer.heads([self._text] * len(rest), self._count, self._bos, rest)
            windows.update(zip(rest, alone, strict=True))
            yield from (windows[start] for start in batch)

    def _spliced(self, starts: list[int], lead: int) -> Iterator[tuple[int, Tokens]]:
        """The windows that fall into step within their first `lead` characters."""
        encodings = self._tokenizer.backend.encode_batch([self._text[s : s + lead] for s in starts])
        sizes = np.array([len(encoding) for encoding in encodings], int)
        if not sizes.sum() or not len(self.tokens):
            return
        flat = Encoding.merge(encodings, growing_offsets=False)
        leads, window = located(flat), np.repeat(np.arange(len(starts)), sizes)
        inside = leads[:, END] < lead - 2  # the last tokens may be cut short
        firsts = np.cumsum(sizes) - sizes
        joinable = self._document.may_join(leads, flat) & inside
        joinable[firsts[sizes > 0]] = False
        leads[:, START:] += np.array(starts)[window, None]
        theirs = self._document.joins(leads)
        shared = np.flatnonzero(joinable & (theirs >= 0))
        joined, first_shared = np.unique(window[shared], return_index=True)
        for index, ours in zip(joined.tolist(), shared[first_shared].tolist(), strict=True):
            rest = self.tokens[theirs[ours] : theirs[ours] + self._count]
            tokens = np.concatenate([leads[firsts[index] : ours], rest])
            if tokens[0, ID] != self._tokenizer.bos_id:  # else an unknown number get stripped
                yield starts[index], self._tokenizer.apply_bos(tokens, self._bos)[: self._count]
