"""Rows of input to prefixes and suffixes. All input is checked here, before any scoring."""

import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxmem.errors import JaxmemError
from jaxmem.options import ScoreOptions
from jaxmem.text.records import Pair, Record
from jaxmem.text.sequences import NO_CHARACTER, Language, Sequences, check_ids, check_length
from jaxmem.text.source import Data, Source, batched, sample
from jaxmem.text.tokenizer import ID, Tokens


def split_rows(data: Data, language: Language, options: ScoreOptions) -> Sequences:
    source = Source(data, options.text_column)
    records = iter(sample(source, options.sample, options.seed) if options.sample else source)
    first = next(records)
    paired = isinstance(first.content, Pair)
    if not paired:
        check_length(options.length, language, "prefix and suffix")
    elif options.offset == "random":
        raise JaxmemError(f"{source.name}: pairs are scored whole, so they take no random offset")

    sequences = Sequences(None if paired else options.suffix)
    for batch in batched(itertools.chain([first], records)):
        if odd := next((r for r in batch if isinstance(r.content, Pair) != paired), None):
            raise JaxmemError(f"{odd.where}: (prefix, suffix) pairs are mixed with whole texts")
        texts: list[Any] = [record.content for record in batch if _is_text(record)]
        tokenised = _tokenise(texts, language, options)
        sequences.tokenised |= bool(texts)
        for record in batch:
            tokens, prefix = next(tokenised) if _is_text(record) else _given(record, options.prefix)
            check_ids(tokens[:, ID], language, record.where)
            if paired:
                check_length(len(tokens), language, f"{record.where}: prefix and suffix")
            for offset in _offsets(tokens, options):
                drawn = tokens[offset:]
                if offset and _is_text(record):
                    had_bos = language.tokenizer.starts_with_bos(options.bos)
                    drawn = language.tokenizer.apply_bos(drawn[had_bos:], options.bos)
                sequences.add(record.id, record.row, offset, drawn, prefix)

    if not sequences.ids:
        need = (
            "a token on each side" if paired else f"{options.prefix + min(options.suffix)} tokens"
        )
        count = sequences.considered
        raise JaxmemError(f"{source.name}: all {count} rows are too short; each needs {need}")
    sequences.data = source.describe() | {"unit": "pair" if paired else "text"}
    return sequences


def _is_text(record: Record) -> bool:
    return isinstance(record.parts[0], str) and any(record.parts)


def _tokenise(
    contents: list[Any], language: Language, options: ScoreOptions
) -> Iterator[tuple[Tokens, int]]:
    tokenizer = language.tokenizer
    if isinstance(contents[0], Pair):
        yield from tokenizer.joined(contents, options.bos)
    elif options.offset == "random":
        for tokens in tokenizer.whole(contents):
            yield tokenizer.apply_bos(tokens, options.bos), options.prefix
    else:
        for tokens in tokenizer.heads(contents, options.length, options.bos):
            yield tokens, options.prefix


def _given(record: Record, prefix: int) -> tuple[Tokens, int]:
    parts = [np.asarray(part if len(part) else [], np.int64) for part in record.parts]
    tokens = np.full((sum(map(len, parts)), 3), NO_CHARACTER)
    tokens[:, ID] = np.concatenate(parts)
    return tokens, len(parts[0]) if len(parts) == 2 else prefix


def _offsets(tokens: Tokens, options: ScoreOptions) -> Iterable[int]:
    """Where a document's sequences begin. Only its tokens and the seed decide, not its group."""
    if options.offset == "start":
        return [0]
    places = max(len(tokens) - options.length + 1, 1)
    rng = np.random.default_rng([options.seed, zlib.crc32(tokens[:, ID].astype("<i4").tobytes())])
    return sorted(rng.choice(places, min(options.per_document, places), replace=False).tolist())
