"""Triage's one pass over a document, which says how promising each of its windows is.

The journal gets no token's own figure, since with the model those would spell out the text.
"""

import collections
import hashlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from jaxmem.core.options import GUARDED, CensusOptions
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.models.precision import Precision
from jaxmem.runs.journal import Entry, Journal
from jaxmem.scoring.predictions import predict_tokens, rank_tokens
from jaxmem.stats.audit import TRIAGE
from jaxmem.stats.census import FLOOR_PER_TOKEN, log_floor
from jaxmem.stats.tiers import TIERS_IN_MARGIN, suffix_tiers
from jaxmem.study.stage import Compute, run_stage
from jaxmem.text.chunks import Chunks
from jaxmem.text.documents import Document
from jaxmem.text.sequences import Sequences
from jaxmem.text.store import TokenStore

_LEAST_CHUNK = 512  # tokens fed. In longer chunks, attention costs what the smaller overlap saves
_PUBLISHED_FLOOR = -0.7  # such a τ has no floor, so this lies under the lowest ones published


def floor_per_token(options: CensusOptions) -> float:
    """log10 of the score, for each suffix token, above which triage must lose no window."""
    return FLOOR_PER_TOKEN if options.rules == GUARDED else _PUBLISHED_FLOOR


def chunk_shape(model: Model, options: CensusOptions) -> tuple[int, int]:
    """A chunk's tokens, and how many of them are targets: at least a suffix's worth.

    If the model has room, each target gets no less context than it has in any window. With less,
    a model may recognise a text in the window and not in the pass.
    """
    size = 1 + min(max(_LEAST_CHUNK, 2 * options.length), model.context)
    return size, max(size - options.length + 1, *options.suffix)


@dataclass(frozen=True)
class Screening:
    model: Model
    document: Document
    options: CensusOptions
    journal: Journal
    progress: bool

    def tiers(self, windows: Sequences) -> np.ndarray:
        """Each window's tier, by its predicted score."""
        tiers = self._in_document(windows)
        # A search costs many times as much as a second look, and the pass's context flatters.
        if self.options.epsilon and (near := tiers <= TIERS_IN_MARGIN).any():
            distinct, places = np.unique(windows.indices[near], return_inverse=True)
            tiers[near] = self._on_their_own(windows.store, distinct)[places]
        return tiers

    def _in_document(self, windows: Sequences) -> np.ndarray:
        chunks = self._chunks(*chunk_shape(self.model, self.options))
        last = len(chunks.rows) - 1
        decodings, batch_size = self.options.decodings, self.options.batch_size

        def compute(forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
            # A suffix that starts in one chunk may end in the next.
            needed = np.union1d(indices, np.minimum(indices + 1, last))
            waiting, latest = collections.deque(indices.tolist()), {}
            for index, bounds in predict_tokens(
                forward, chunks.rows, chunks.targets, decodings, needed, batch_size, rough=True
            ):
                latest[index] = bounds
                while waiting and min(waiting[0] + 1, last) == index:
                    done = waiting.popleft()
                    both = np.concatenate([latest[each] for each in sorted({done, index})])
                    yield done, self._graded(both, chunks.targets)
                latest = {index: bounds}

        found = self._run(TRIAGE, compute, len(chunks.rows), chunks.targets)
        return _least_of_equals(
            windows, chunks.worst(found, windows, max(self.options.suffix), span=1)
        )

    def _on_their_own(self, store: TokenStore, chosen: np.ndarray) -> np.ndarray:
        """The tiers of these windows, each predicted from no more than its own prefix."""
        options = self.options
        rows = np.zeros((len(chosen), options.length), np.int32)
        for row, index in zip(rows, chosen.tolist(), strict=True):
            tokens = store[index].tokens
            row[: len(tokens)] = tokens  # the document's last ones lack the longer suffixes

        def compute(forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
            predicted = predict_tokens(
                forward, rows, max(options.suffix), options.decodings, indices, options.batch_size
            )
            return ((index, self._graded(bounds, 1)) for index, bounds in predicted)

        # Entries go by their places among these very windows.
        within = replace(self, journal=self.journal.within(hashlib.sha256(rows.data).hexdigest()))
        return within._run(f"{TRIAGE}, second look", compute, len(rows), 1)[:, 0]

    def _graded(self, bounds: np.ndarray, count: int) -> np.ndarray:
        options = self.options
        floors = {each: log_floor(each, floor_per_token(options)) for each in options.suffix}
        return suffix_tiers(bounds, options.decodings, floors, options.epsilon or 0, count)

    def badly_ranked(self, windows: Sequences, rank: int) -> np.ndarray:
        """Whether each window's shortest suffix has a token that is ranked worse than this."""
        options, suffix = self.options, min(self.options.suffix)
        size = min(2 * options.length, self.model.context)
        chunks = self._chunks(size, targets=size // 2)

        def compute(forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
            ranked = rank_tokens(forward, chunks.rows, chunks.targets, indices, options.batch_size)
            return ((index, ranks > rank) for index, ranks in ranked)

        found = self._run(TRIAGE, compute, len(chunks.rows), chunks.targets)
        return _least_of_equals(windows, chunks.worst(found, windows, suffix, span=suffix))

    def _chunks(self, size: int, targets: int) -> Chunks:
        return Chunks(self.document, self.model.tokenizer, self.options.bos, size, targets)

    def _run(self, name: str, compute: Compute, rows: int, columns: int) -> np.ndarray:
        forward, indices = self.model.forward(self.options.precision), np.arange(rows)
        if forward.precision is Precision.BFLOAT16:  # unchecked, it can be off by a whole margin
            forward = replace(forward, precision=Precision.SPLIT)
        journal = replace(self.journal, earlier_launches=[])
        found = np.zeros((rows, columns), np.uint8)
        stage = run_stage(
            name, compute, forward.prepared(), indices, journal, progress=self.progress
        )
        with closing(stage) as done:
            for index, row in done:
                found[index] = row
        return found


def _least_of_equals(windows: Sequences, values: np.ndarray) -> np.ndarray:
    """Equal windows have one score, so one that is promising anywhere is so everywhere."""
    least = np.full(len(windows.store), values.max())
    np.minimum.at(least, windows.indices, values)
    return least[windows.indices]
