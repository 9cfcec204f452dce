"""Scores only the windows that one pass over their document finds promising, and a few others."""

import numpy as np
import pyarrow as pa

from jaxmem.core.options import CensusOptions
from jaxmem.core.provenance import TriageRecord
from jaxmem.models.model import Model
from jaxmem.results.groups import stack
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.table import TableRows
from jaxmem.stats.audit import FATES, STRATUM, TRIAGE, draw_audit
from jaxmem.stats.census import log_floor
from jaxmem.stats.tiers import TIERS_IN_MARGIN, widen
from jaxmem.study.job import score_sequences
from jaxmem.study.screening import Screening, floor_per_token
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
    journal = journal.within(windows.data["fingerprint"])
    screening = Screening(model, document, options, journal, progress)
    rng = np.random.default_rng([options.seed, int(windows.data["fingerprint"], 16)])
    rounds: list[Scores] = []

    def score(chosen: np.ndarray) -> Scores:
        some = select_windows(windows, chosen)
        rounds.append(score_sequences(model, some, options, journal, progress=progress))
        return rounds[-1]

    if rank := options.triage_rank:
        kept = screening.badly_ranked(windows, rank) == 0
        audited, strata = np.zeros_like(kept), np.zeros(len(kept), np.int8)
        audited[rng.permutation(np.flatnonzero(~kept))[: options.triage_audit]] = True
        score(kept | audited)
        record = TriageRecord(rank=rank, audit=options.triage_audit)
    else:
        tiers, floor = screening.tiers(windows), floor_per_token(options)
        audited, strata = draw_audit(tiers, tiers > TIERS_IN_MARGIN, options.triage_audit, rng)
        last = widen(tiers, audited, lambda chosen: _above(floor, score(chosen), windows))
        kept = tiers <= last
        margins = last / TIERS_IN_MARGIN
        record = TriageRecord(floor_per_token=floor, margins=margins, audit=options.triage_audit)

    table = TableRows(windows, options).unscored()
    window = np.searchsorted(windows.offsets, table["offset"].to_numpy())
    scored = stack(each.table for each in rounds).sort_by("offset")
    has_score = (kept | audited)[window]
    places = pa.array(has_score.cumsum() - 1, mask=~has_score)
    for name in scored.column_names[table.num_columns :]:
        table = table.append_column(name, scored[name].take(places))
    fates = np.select([kept, audited, ~(kept | audited)], range(len(FATES)))
    table = table.append_column(TRIAGE, pa.array(FATES).take(fates[window]))
    table = table.append_column(STRATUM, pa.array(strata[window], mask=kept[window]))
    return Scores(table, rounds[0].provenance | {"data": rounds[0].data | {"triage": record}})


def _above(floor: float, scores: Scores, windows: Sequences) -> np.ndarray:
    """Whether each window has a score above the floor, under any measure."""
    offsets, found = scores.table["offset"].to_numpy(), []
    for measure in scores.measures:
        assert measure.suffix
        is_above = scores.log_probs(*measure) > log_floor(measure.suffix, floor)
        found.append(offsets[scores.places(*measure)[is_above]])
    return np.isin(windows.offsets, np.concatenate(found))
