"""The table of scores: a row for each sequence, decoding and suffix length, in input order."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from jaxmem.errors import JaxmemError
from jaxmem.options import ScoreOptions
from jaxmem.text.sequences import Sequences

TEXT_COLUMNS = ("tokens", "prefix_text", "suffix_text")


class TableBuilder:
    """Gathers scores by (distinct sequence, suffix length, decoding), then lays them out."""

    def __init__(self, sequences: Sequences, options: ScoreOptions):
        self._sequences, self._options = sequences, options
        spool, decodings = sequences.spool, len(options.decoding)
        self.lengths = available = (spool.lengths - spool.prefixes)[:, None]
        if sequences.suffixes:  # 0 stands for a length that a sequence cannot supply
            self.lengths = np.where(available >= sequences.suffixes, sequences.suffixes, 0)
        self.log_probs = np.zeros((*self.lengths.shape, decodings))
        self._hashes = np.zeros(self.lengths.shape, "S32")
        self._per_token: dict[int, np.ndarray] = {}

        indices = np.array(sequences.indices)
        present = np.repeat(self.lengths[indices, None] > 0, decodings, axis=1)
        self._sequence, self._decoding, self._length = np.nonzero(present)
        self._index = indices[self._sequence]

    def add_verbatim(self, scored: Iterable[tuple[int, np.ndarray]]) -> None:
        """Takes each distinct sequence's (suffix, decodings) log-probabilities, in any order."""
        for index, log_probs in scored:
            self.check(index, log_probs)
            split, lengths = self._sequences.spool[index], self.lengths[index]
            self.log_probs[index] = log_probs[-split.suffix :].cumsum(0)[lengths - 1]
            self._hashes[index] = [
                split.cut(length).digest(self._sequences.key).hex() for length in lengths
            ]
            if self._options.per_token:
                self._per_token[index] = log_probs

    def check(self, index: int, log_probs: np.ndarray) -> None:
        if np.isnan(log_probs).any():
            name = self._sequences.ids[self._sequences.indices.index(index)]
            raise JaxmemError(f"the model gave NaN for id {name!r}; are its weights damaged?")

    def table(self, near: np.ndarray | None = None) -> pa.Table:
        """`near` adds to the shape of `log_probs` two axes: those of `Walk.scores`."""
        sequences, sequence = self._sequences, self._sequence
        cell = self._index, self._length, self._decoding
        start = np.array(sequences.starts)[sequence]
        end = np.reshape(sequences.ends, (len(sequences.ids), -1))[sequence, self._length]
        columns = {
            "id": pa.array(sequences.ids, pa.string()).take(sequence),
            "row": np.array(sequences.rows)[sequence],
            "offset": np.array(sequences.offsets)[sequence],
            "start": pa.array(start, mask=start < 0),
            "end": pa.array(end, mask=start < 0),
            "hash": pa.array(self._hashes[cell[:2]]).cast(pa.string()),
            "decoding": pa.array(self._options.decoding).take(self._decoding),
            "prefix": sequences.spool.prefixes[self._index],
            "suffix": self.lengths[cell[:2]],
            "log_prob": self.log_probs[cell],
        }
        if near is not None:
            columns["log_verbatim"] = columns["log_prob"]
            *ends, error = near[cell].swapaxes(0, 1)
            if self._options.estimator != "beam":
                columns["log_standard_error"] = error[:, -1]
            for name, values in zip(("prob", "lower", "upper"), ends, strict=True):
                columns[f"log_{name}"] = values[:, -1]
                by_epsilon = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
                columns[f"log_{name}_by_epsilon"] = by_epsilon.cast(pa.list_(pa.float64()))
        if self._options.per_token:
            rows = zip(
                self._index, self._decoding, columns["prefix"] - 1, columns["suffix"], strict=True
            )
            parts = [np.split(self._per_token[i][: p + s, d], [p]) for i, d, p, s in rows]
            for name, values in zip(
                ("prefix_log_probs", "token_log_probs"), zip(*parts, strict=True), strict=True
            ):
                columns[name] = pa.array(values, pa.list_(pa.float64()))
        return pa.table(columns)

    def text_columns(self, decode: Callable[[np.ndarray], str] | None) -> dict[str, pa.Array]:
        cuts = zip(self._index, self.lengths[self._index, self._length], strict=True)
        splits = [self._sequences.spool[index].cut(length) for index, length in cuts]
        columns = {"tokens": pa.array([split.tokens for split in splits])}
        if decode:
            columns["prefix_text"] = pa.array(decode(s.tokens[: s.prefix]) for s in splits)
            columns["suffix_text"] = pa.array(decode(s.tokens[s.prefix :]) for s in splits)
        return columns
