"""Scores only the windows that one pass over their document finds promising, and a few others."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from jaxmem.core.options import CensusOptions
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.results.groups import stack
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Entry, Journal
from jaxmem.runs.table import TableRows
from jaxmem.scoring.ranks import rank_tokens
from jaxmem.stats.audit import AUDITED, FATES, KEPT, SKIPPED, TRIAGE
from jaxmem.study.job import score_sequences
from jaxmem.study.stage import run_stage
from jaxmem.text.chunks import Chunks
from jaxmem.text.documents import Document
from jaxmem.text.sequences import Sequences
from jaxmem.text.windows import select_windows


def score_triaged(
    model: Model,
    document: Document,
    windows: Sequences,
    options: CensusOptions,
    journal: Journal,
    *,
    progress: bool,
) -> Scores:
    """A row for every window, with its fate, and with a null score if it was skipped."""
    chunks = Chunks(document, model, options)
    journal = journal.within(windows.data["fingerprint"])
    unlikely = _unlikely_tokens(
        model, chunks, options, replace(journal, earlier_launches=[]), progress
    )
    rejected = chunks.worst(unlikely, windows, min(options.suffix))
    fates = _fates(windows, rejected, options)

    skipped = fates == FATES.index(SKIPPED)
    scores = score_sequences(
        model, select_windows(windows, ~skipped), options, journal, progress=progress
    )
    table = scores.table
    if skipped.any():
        unscored = TableRows(select_windows(windows, skipped), options).unscored()
        table = stack([table, unscored]).sort_by("offset")
    by_row = fates[np.searchsorted(windows.offsets, table["offset"].to_numpy())]
    how = {"rank": options.triage_rank, "audit": options.triage_audit}
    return Scores(
        table.append_column(TRIAGE, pa.array(FATES).take(by_row)),
        scores.provenance | {"data": scores.data | {"triage": how}},
    )


def _unlikely_tokens(
    model: Model, chunks: Chunks, options: CensusOptions, journal: Journal, progress: bool
) -> np.ndarray:
    """Whether each target of each chunk is ranked worse than the options allow."""

    def compute(forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
        ranked = rank_tokens(forward, chunks.rows, chunks.targets, indices, options.batch_size)
        # The journal must not hold the ranks: with the model, they would spell out the text.
        return ((index, ranks > options.triage_rank) for index, ranks in ranked)

    forward, indices = model.forward(options.precision), np.arange(len(chunks.rows))
    unlikely = np.zeros((len(indices), chunks.targets), bool)
    with closing(run_stage(TRIAGE, compute, forward, indices, journal, progress=progress)) as done:
        for index, row in done:
            unlikely[index] = row
    return unlikely


def _fates(windows: Sequences, rejected: np.ndarray, options: CensusOptions) -> np.ndarray:
    """An index into `FATES` for each window."""
    # Equal windows have one score, so one that passes anywhere is kept everywhere.
    indices = windows.indices
    pool = np.flatnonzero(~np.isin(indices, indices[~rejected]))
    rng = np.random.default_rng([options.seed, int(windows.data["fingerprint"], 16)])
    fates = np.full(len(indices), FATES.index(KEPT))
    fates[pool] = FATES.index(SKIPPED)
    fates[rng.permutation(pool)[: options.triage_audit]] = FATES.index(AUDITED)
    return fates
