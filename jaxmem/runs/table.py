"""The table of scores: a row for each sequence, decoding and suffix length, in input order."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxmem.core.columns import COMPRESSION, CONTAINS_TARGET, METRIC_PREFIX, REPETITIVE
from jaxmem.core.decoding import GREEDY
from jaxmem.core.options import RunOptions
from jaxmem.stats.repetition import is_repetitive
from jaxmem.text.prompts import NO_PROMPT
from jaxmem.text.sequences import Sequences
from jaxmem.text.store import Split

_TOKENS_AT_ONCE = 200_000

Decode = Callable[[np.ndarray], str]


class PromptScores(NamedTuple):
    """What the model gave. Arrays are by distinct prompt, suffix length and decoding."""

    log_q: np.ndarray
    metrics: dict[str, np.ndarray]  # the others. One with a decoding of its own has only that
    per_token: dict[int, np.ndarray]  # by prompt, if they are kept
    near: np.ndarray | None  # with two more axes: those of `Walk.scores`


def repetitive(sequences: Sequences) -> np.ndarray:
    """For each entry of `sequences.lengths`. It is judged on the text, whatever the prompt."""
    store, lengths, prefixes = sequences.store, sequences.lengths, sequences.store.prefixes
    flags, step = np.zeros(lengths.shape, bool), max(_TOKENS_AT_ONCE // store.lengths.max(), 1)
    for start in range(0, len(store), step):
        some = np.arange(start, min(start + step, len(store)))
        tokens = [store[index].tokens for index in some.tolist()]
        flags[some] = is_repetitive(tokens, prefixes[some], lengths[some])
    return flags


class TableRows:
    """Which sequence, decoding and suffix length each row has."""

    def __init__(self, sequences: Sequences, options: RunOptions):
        self._sequences, self._options, self._prompts = sequences, options, sequences.prompts
        fits = sequences.lengths[sequences.indices, None] > 0
        present = np.repeat(fits, len(options.decoding), axis=1)
        self._sequence, self._decoding, self._length = np.nonzero(present)
        self._natural = sequences.indices[self._sequence], self._length

    def unscored(self) -> pa.Table:
        """The columns that describe each row, for a sequence that has no score, or none yet."""
        return pa.table(self._describe(self._sequences.store.prefixes[self._natural[0]]))

    def scored(self, found: PromptScores, decode: Decode | None) -> pa.Table:
        """Each row has the best of its prompts' scores."""
        options, prompts = self._options, self._row_prompts(found.log_q)
        verbatim = self._gather(found.log_q, prompts)
        walked = None if found.near is None else self._gather(found.near, prompts)
        scores = verbatim if walked is None else walked[:, :, 0, -1]
        # Of equal scores, such as zeros, the longest prefix stands for the row.
        best = np.arange(len(scores)), scores.shape[1] - 1 - scores[:, ::-1].argmax(1)
        prefix = np.append(self._prompts.store.prefixes, 0)[prompts[best]]

        columns = self._describe(prefix) | {"log_prob": scores[best]}
        if walked is not None:
            columns["log_verbatim"] = verbatim.max(1)
            if options.estimator != "beam":
                columns["log_standard_error"] = walked[best][:, -1, -1]
            # The best of the ends are the ends of the best.
            ends = walked[:, :, :-1].max(1).swapaxes(0, 1)
            for name, values in zip(("prob", "lower", "upper"), ends, strict=True):
                columns |= {f"log_{name}": values[:, -1], f"log_{name}_by_epsilon": _lists(values)}
        if len(options.prefixes) > 1:
            columns["log_prob_by_prefix"] = _lists(scores)
            if walked is not None:
                columns["log_verbatim_by_prefix"] = _lists(verbatim)
        for name, values in found.metrics.items():
            by_decoding = np.broadcast_to(values, found.log_q.shape)
            # Its own best prompt: that of q differs from one decoding to the next.
            columns[METRIC_PREFIX + name] = self._gather(by_decoding, prompts).max(1)
        if self._sequences.own_prompts:
            contain = self._prompts.contain_target(decode)[self._sequence, self._length]
            columns[CONTAINS_TARGET] = contain & (prefix > 0)
        if self._prompts.searched:
            columns[COMPRESSION] = pa.array(columns["suffix"] / prefix.clip(1), mask=prefix == 0)
        for name, notes in self._sequences.notes.items():
            columns[name] = pa.array(notes, pa.string()).take(self._sequence)
        if options.per_token:
            columns |= self._token_columns(found.per_token, prompts[best], prefix)
        # A census shows its document instead.
        if options.show_text and self._sequences.data["unit"] != "window":
            columns |= self._text_columns(prompts[best], decode)
        return pa.table(columns)

    def _row_prompts(self, log_q: np.ndarray) -> np.ndarray:
        prompts = self._prompts.indices[self._sequence, :, self._length]
        if not self._prompts.searched:
            return prompts
        greedy = np.full_like(self._decoding, self._options.decodings.index(GREEDY))
        return np.where(self._gather(log_q, prompts, greedy) == 0, prompts, NO_PROMPT)

    def _gather(
        self, scores: np.ndarray, prompts: np.ndarray, decoding: np.ndarray | None = None
    ) -> np.ndarray:
        """By row and prompt. Where there is no prompt, the score is zero."""
        decoding = self._decoding if decoding is None else decoding
        padded = np.concatenate([scores, np.full((1, *scores.shape[1:]), -np.inf)])
        return padded[prompts, self._length[:, None], decoding[:, None]]

    def _describe(self, prefix: np.ndarray) -> dict[str, pa.Array | np.ndarray]:
        sequences, sequence = self._sequences, self._sequence
        start, end = sequences.starts[sequence], sequences.ends[sequence, self._length]
        return {
            "id": pa.array(sequences.ids, pa.string()).take(sequence),
            "row": sequences.rows[sequence],
            "offset": sequences.offsets[sequence],
            "start": pa.array(start, mask=start < 0),
            "end": pa.array(end, mask=start < 0),
            "hash": pa.array(sequences.hashes()[self._natural]).cast(pa.string()),
            "decoding": pa.array(self._options.decoding).take(self._decoding),
            "prefix": prefix,
            "suffix": sequences.lengths[self._natural],
            REPETITIVE: repetitive(sequences)[self._natural],
        }

    def _token_columns(
        self, per_token: dict[int, np.ndarray], prompts: np.ndarray, prefix: np.ndarray
    ) -> dict[str, pa.Array]:
        def parts(index: int, length: int, decoding: int, known: int) -> list:
            if index == NO_PROMPT:
                return [None, None]
            scores = per_token[index][: known + self._prompts.lengths[index, length], decoding]
            return np.split(scores, [known])

        rows = np.column_stack([prompts, self._length, self._decoding, prefix - 1])
        before, after = zip(*itertools.starmap(parts, rows), strict=True)
        return {
            "prefix_log_probs": pa.array(before, pa.list_(pa.float64())),
            "token_log_probs": pa.array(after, pa.list_(pa.float64())),
        }

    def _text_columns(self, prompts: np.ndarray, decode: Decode | None) -> dict[str, pa.Array]:
        def scored(index: int, length: int, natural: int, suffix: int) -> Split:
            if index != NO_PROMPT:
                return self._prompts.split(index, length)
            return self._sequences.store[natural].cut(suffix).bare

        suffixes = self._sequences.lengths[self._natural]
        rows = np.column_stack([prompts, self._length, self._natural[0], suffixes])
        splits = list(itertools.starmap(scored, rows))
        columns = {"tokens": pa.array([split.tokens for split in splits])}
        if decode:
            columns["prefix_text"] = pa.array(decode(s.tokens[: s.prefix]) for s in splits)
            columns["suffix_text"] = pa.array(decode(s.tokens[s.prefix :]) for s in splits)
        return columns


def _lists(values: np.ndarray) -> pa.Array:
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return lists.cast(pa.list_(pa.float64()))
