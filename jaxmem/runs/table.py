"""The table of scores: a row for each sequence, decoding and suffix length, in input order."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from jaxmem.errors import JaxmemError
from jaxmem.options import ScoreOptions
from jaxmem.text.sequences import Sequences
from jaxmem.text.spool import Split


def build_table(
    sequences: Sequences,
    scored: Iterable[tuple[int, np.ndarray]],
    options: ScoreOptions,
    decode: Callable[[np.ndarray], str] | None,
) -> pa.Table:
    """`scored` gives each spool index its (suffix, decodings) log-probabilities, in any order."""
    spool, decodings = sequences.spool, len(options.decoding)
    available = (spool.lengths - spool.prefixes)[:, None]
    lengths = available
    if sequences.suffixes:
        lengths = np.where(available >= sequences.suffixes, sequences.suffixes, 0)

    # First for distinct sequences, by suffix length; a length of 0 is one that is not available.
    totals = np.zeros((*lengths.shape, decodings))
    hashes = np.zeros(lengths.shape, "S32")
    per_token = {}
    for done, log_probs in scored:
        if np.isnan(log_probs).any():
            name = sequences.ids[sequences.indices.index(done)]
            raise JaxmemError(f"the model gave NaN for id {name!r}; are its weights damaged?")
        split = spool[done]
        totals[done] = log_probs.cumsum(0)[lengths[done] - 1]
        hashes[done] = [split.cut(length).digest().hex() for length in lengths[done]]
        if options.per_token:
            per_token[done] = log_probs

    indices = np.array(sequences.indices)
    present = np.broadcast_to(
        lengths[indices, None] > 0, (len(indices), decodings, lengths.shape[1])
    )
    sequence, decoding, length = np.nonzero(present)
    index = indices[sequence]
    columns = {
        "id": pa.array(sequences.ids, pa.string()).take(sequence),
        "row": np.array(sequences.rows)[sequence],
        "hash": pa.array(hashes[index, length]).cast(pa.string()),
        "decoding": pa.array(options.decoding).take(decoding),
        "prefix": spool.prefixes[index],
        "suffix": lengths[index, length],
        "log_prob": totals[index, length, decoding],
    }
    if options.per_token:
        cuts = zip(index, columns["suffix"], decoding, strict=True)
        columns["token_log_probs"] = pa.array([per_token[i][:n, d] for i, n, d in cuts])
    if options.show_text:
        splits = [spool[i].cut(n) for i, n in zip(index, columns["suffix"], strict=True)]
        columns |= _text_columns(splits, decode)
    return pa.table(columns)


def _text_columns(
    splits: list[Split], decode: Callable[[np.ndarray], str] | None
) -> dict[str, pa.Array]:
    columns = {"tokens": pa.array([split.tokens for split in splits])}
    if decode:
        columns["prefix_text"] = pa.array(decode(s.tokens[: s.prefix]) for s in splits)
        columns["suffix_text"] = pa.array(decode(s.tokens[s.prefix :]) for s in splits)
    return columns
