"""The table of scores: a row for each sequence, decoding and suffix length, in input order."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from jaxmem.core.decoding import GREEDY
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.stats.repetition import is_repetitive
from jaxmem.text.prompts import NO_PROMPT, Prompts
from jaxmem.text.sequences import Sequences
from jaxmem.text.store import Split

TEXT_COLUMNS = ("tokens", "prefix_text", "suffix_text")
CONTAINS_TARGET, COMPRESSION = "contains_target", "compression_ratio"
REPETITIVE = "repetitive"

_TOKENS_AT_ONCE = 200_000

Decode = Callable[[np.ndarray], str]


def repetitive(sequences: Sequences) -> np.ndarray:
    """For each entry of `sequences.lengths`. It is judged on the text, whatever the prompt."""
    store, lengths, prefixes = sequences.store, sequences.lengths, sequences.store.prefixes
    flags, step = np.zeros(lengths.shape, bool), max(_TOKENS_AT_ONCE // store.lengths.max(), 1)
    for start in range(0, len(store), step):
        some = np.arange(start, min(start + step, len(store)))
        tokens = [store[index].tokens for index in some.tolist()]
        flags[some] = is_repetitive(tokens, prefixes[some], lengths[some])
    return flags


class TableBuilder:
    """Gathers scores by (distinct prompt, suffix length, decoding), then lays out the best."""

    def __init__(self, sequences: Sequences, options: ScoreOptions):
        self._sequences, self._options = sequences, options
        self.prompts = sequences.prompts or Prompts.natural(sequences)
        self.lengths = self.prompts.lengths  # 0 stands for a length that is not to be scored
        self.log_probs = np.zeros((*self.lengths.shape, len(options.decoding)))
        self._per_token: dict[int, np.ndarray] = {}

        indices = np.array(sequences.indices)
        present = np.repeat(sequences.lengths[indices, None] > 0, len(options.decoding), axis=1)
        self._sequence, self._decoding, self._length = np.nonzero(present)
        self._natural = indices[self._sequence], self._length

    def kept(self, index: int, log_probs: np.ndarray) -> np.ndarray:
        """What a run keeps of a prompt's (suffix, decodings) scores: their sum at each length.

        Each token's own score would, with the model, spell out the text.
        """
        self.check(index, log_probs)
        lengths = self.lengths[index]
        sums = log_probs[-lengths.max() :].cumsum(0)[lengths - 1]
        return np.concatenate([sums, log_probs]) if self._options.per_token else sums

    def add_verbatim(self, scored: Iterable[tuple[int, np.ndarray]]) -> None:
        """Takes what is `kept` for each distinct prompt, in any order."""
        slots = self.lengths.shape[1]
        for index, kept in scored:
            self.log_probs[index] = kept[:slots]
            if self._options.per_token:
                self._per_token[index] = kept[slots:]

    def check(self, index: int, log_probs: np.ndarray) -> None:
        if np.isnan(log_probs).any():
            name = self._sequences.ids[np.argwhere(self.prompts.indices == index)[0, 0]]
            raise JaxmemError(f"the model gave NaN for id {name!r}; are its weights damaged?")

    def table(self, near: np.ndarray | None = None, decode: Decode | None = None) -> pa.Table:
        """`near` adds to the shape of `log_probs` two axes: those of `Walk.scores`."""
        options, prompts = self._options, self._row_prompts()
        verbatim = self._gather(self.log_probs, prompts)
        walked = None if near is None else self._gather(near, prompts)
        scores = verbatim if walked is None else walked[:, :, 0, -1]
        # Of equal scores, such as zeros, the longest prefix stands for the row.
        best = np.arange(len(scores)), scores.shape[1] - 1 - scores[:, ::-1].argmax(1)
        prefix = np.append(self.prompts.store.prefixes, 0)[prompts[best]]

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
        if self._sequences.prompts:
            contain = self.prompts.contain_target(decode)[self._sequence, self._length]
            columns[CONTAINS_TARGET] = contain & (prefix > 0)
        if options.search_steps:
            columns[COMPRESSION] = pa.array(columns["suffix"] / prefix.clip(1), mask=prefix == 0)
        for name, values in self._sequences.notes.items():
            columns[name] = pa.array(values, pa.string()).take(self._sequence)
        if options.per_token:
            columns |= self._token_columns(prompts[best], prefix)
        # A census shows its document instead.
        if options.show_text and self._sequences.data["unit"] != "window":
            columns |= self._text_columns(prompts[best], decode)
        return pa.table(columns)

    def unscored(self) -> pa.Table:
        """The columns that describe each row, for a sequence that has no score, or none yet."""
        return pa.table(self._describe(self._sequences.store.prefixes[self._natural[0]]))

    def _row_prompts(self) -> np.ndarray:
        """Each row's prompts. One that a search found counts only if it is seen to succeed."""
        prompts = self.prompts.indices[self._sequence, :, self._length]
        if not self._options.search_steps:
            return prompts
        greedy = np.full_like(self._decoding, self._options.decodings.index(GREEDY))
        return np.where(self._gather(self.log_probs, prompts, greedy) == 0, prompts, NO_PROMPT)

    def _gather(
        self, scores: np.ndarray, prompts: np.ndarray, decoding: np.ndarray | None = None
    ) -> np.ndarray:
        """By row and prompt. Where there is no prompt, the score is zero."""
        decoding = self._decoding if decoding is None else decoding
        padded = np.concatenate([scores, np.full((1, *scores.shape[1:]), -np.inf)])
        return padded[prompts, self._length[:, None], decoding[:, None]]

    def _describe(self, prefix: np.ndarray) -> dict[str, pa.Array | np.ndarray]:
        sequences, sequence = self._sequences, self._sequence
        start = np.array(sequences.starts)[sequence]
        end = np.reshape(sequences.ends, (len(sequences.ids), -1))[sequence, self._length]
        return {
            "id": pa.array(sequences.ids, pa.string()).take(sequence),
            "row": np.array(sequences.rows)[sequence],
            "offset": np.array(sequences.offsets)[sequence],
            "start": pa.array(start, mask=start < 0),
            "end": pa.array(end, mask=start < 0),
            "hash": pa.array(sequences.hashes()[self._natural]).cast(pa.string()),
            "decoding": pa.array(self._options.decoding).take(self._decoding),
            "prefix": prefix,
            "suffix": sequences.lengths[self._natural],
            REPETITIVE: repetitive(sequences)[self._natural],
        }

    def _token_columns(self, prompts: np.ndarray, prefix: np.ndarray) -> dict[str, pa.Array]:
        def parts(index: int, slot: int, decoding: int, known: int) -> list:
            if index == NO_PROMPT:
                return [None, None]
            scores = self._per_token[index][: known + self.lengths[index, slot], decoding]
            return np.split(scores, [known])

        rows = np.column_stack([prompts, self._length, self._decoding, prefix - 1])
        before, after = zip(*itertools.starmap(parts, rows), strict=True)
        return {
            "prefix_log_probs": pa.array(before, pa.list_(pa.float64())),
            "token_log_probs": pa.array(after, pa.list_(pa.float64())),
        }

    def _text_columns(self, prompts: np.ndarray, decode: Decode | None) -> dict[str, pa.Array]:
        def scored(index: int, slot: int, natural: int, suffix: int) -> Split:
            if index != NO_PROMPT:
                return self.prompts.split(index, slot)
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
