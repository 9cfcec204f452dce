"""The groups of a study on their way to scores: new rows, new documents and finished runs."""

import abc
import functools
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from jaxmem.core.columns import CANDIDATE, CONTROL, COPY, REPETITIONS
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import Changes
from jaxmem.core.options import GUARDED, CensusOptions, RunOptions, ScoreOptions
from jaxmem.core.provenance import DataRecord, Provenance
from jaxmem.metrics import metrics_for
from jaxmem.metrics.metric import TEXT
from jaxmem.models.model import Model
from jaxmem.results.groups import Group
from jaxmem.results.opening import as_run
from jaxmem.results.result import RunResult
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.provenance import provenance
from jaxmem.runs.table import TableRows
from jaxmem.stats.census import FLOOR_PER_TOKEN
from jaxmem.study.exclusions import Outline, ids_among
from jaxmem.study.originals import regrouped
from jaxmem.study.recovery import Recovery
from jaxmem.study.reference import Reference, tokenizer_for_text
from jaxmem.text.copies import is_copy
from jaxmem.text.documents import Document
from jaxmem.text.sequences import Sequences
from jaxmem.text.splitting import split_rows
from jaxmem.text.windows import cut_windows, describe_windows


class Input(NamedTuple):
    """One group as the user gave it."""

    role: str
    data: Any
    run: RunResult | None = None  # if the data is a finished one
    group: Group | None = None  # its group in this role


def inputs_of(role: str, data: Any, *, several: bool = False) -> list[Input]:
    """New data, or a run's groups in the same role. A run with no controls can serve as them."""
    if (run := as_run(data)) is None:
        return [Input(role, data)]
    fitting = [each for each in run.groups if each.role == role] or run.groups
    if len(fitting) > 1 and not several:
        raise JaxmemError(
            f"a run that stands for the {role}s must have one such group, not {len(fitting)}"
        )
    return [Input(role, data, run, replace(each, role=role)) for each in fitting]


class PendingGroup(abc.ABC):
    """Making one checks its input, and needs no weights."""

    role: str
    described: DataRecord
    tokenised: bool

    @abc.abstractmethod
    def sequences(self) -> Sequences: ...

    @abc.abstractmethod
    def provenance(self) -> Provenance: ...

    @abc.abstractmethod
    def scores(self, journal: Journal, progress: bool) -> Scores: ...

    def unscored(self, options: RunOptions) -> Scores:
        """The rows that it will have, all at zero: enough to count those of each test."""
        table = TableRows(self.sequences(), options).unscored()
        settings = options.settings() | {"epsilon": None}  # which would only add measures
        record = cast(Provenance, {"data": self.described, "settings": settings})
        return Scores(table, record).with_columns(log_prob=np.full(len(table), -np.inf))


class NewGroup(PendingGroup):
    def __init__(self, given: Input, model: Model, options: RunOptions):
        self.role, self._data, self._model, self._options = given.role, given.data, model, options

    def ids(self) -> set[str]:
        """Those of the rows that are scored."""
        return set()

    def outline(self) -> Outline:
        def look_up(names: Collection[str]) -> set[str]:
            return ids_among(names, self._data, self._options.layout)[0]

        return Outline(self.role, self.ids(), self.described, look_up)

    def provenance(self) -> Provenance:
        return provenance(self._model, self.described, self.tokenised, self._options)


class NewRows(NewGroup):
    _options: ScoreOptions
    _reference: Reference | None = None

    def __init__(self, given: Input, model: Model, options: ScoreOptions, counts: bool):
        """With `counts`, a corpus will supply the column of repetitions."""
        super().__init__(given, model, options)
        if self.role == CONTROL:  # they need not have the candidates' column
            options = replace(options, group_by=None)
        self._sequences = split_rows(given.data, model, options, [REPETITIONS] if counts else [])
        self.described, self.tokenised = self._sequences.data, self._sequences.tokenised
        if TEXT in metrics_for(options).needs:
            tokenizer_for_text(model)

    def refer_to(self, reference: Reference) -> None:
        reference.add(self._sequences, self._model)
        self._reference = reference

    def provenance(self) -> Provenance:
        record = super().provenance()
        return record | {"reference": self._reference.record} if self._reference else record

    def ids(self) -> set[str]:
        return set(self._sequences.ids)

    def sequences(self) -> Sequences:
        return self._sequences

    def scores(self, journal: Journal, progress: bool) -> Scores:
        from jaxmem.study.job import score_sequences
        from jaxmem.study.search import searched_prompts

        model, sequences, options = self._model, self._sequences, self._options
        if options.search_steps:
            found = searched_prompts(model, sequences, options, journal, progress=progress)
            sequences = replace(sequences, own_prompts=found)
        if not self._reference:
            return score_sequences(model, sequences, options, journal, progress=progress)
        losses = self._reference.losses(sequences, journal, progress)
        scores = score_sequences(model, sequences, options, journal, losses, progress=progress)
        return Scores(scores.table, scores.provenance | {"reference": self._reference.record})


class NewDocument(NewGroup):
    """A file is read whenever it is needed, so that only the one at hand takes any memory."""

    _options: CensusOptions
    _searched: Sequences | None = None  # its windows, if a corpus needed them beforehand
    tokenised = True

    def __init__(self, given: Input, model: Model, options: CensusOptions):
        super().__init__(given, model, options)
        # A control's score must not be missed: that would lower τ, and so inflate every claim.
        # Under guarded rules, that holds only above τ's floor, which a rank knows nothing of.
        has_floor = options.rules == GUARDED and not options.triage_rank
        self._sample = options.sample if self.role == CANDIDATE else None
        self._is_triaged = options.triage and (self.role == CANDIDATE or has_floor)
        document = Document.read(self._data, options.layout, self.role)
        self.described = describe_windows(document, model, options, self._sample)

    def sequences(self) -> Sequences:
        self._searched = cut_windows(self._document(), self._model, self._options, self._sample)
        return self._searched

    def scores(self, journal: Journal, progress: bool) -> Scores:
        document, options = self._document(), self._options
        if stop := _early_stop(options):
            # Above τ's floor the scores are the same, so the procedure counts as the same too.
            scores = self._scores(document, replace(options, floor=stop), journal, progress)
            data = scores.data | {"stopped_below": stop}
            scores = Scores(scores.table, scores.provenance | {"data": data}).revised(floor=None)
        else:
            scores = self._scores(document, options, journal, progress)

        # What analysis needs of the text: each suffix's line, and whether it came before.
        start, end = (scores.table[name].to_numpy() for name in ("start", "end"))
        breaks = np.fromiter((found.start() for found in re.finditer("\n", document.text)), int)
        lines = np.searchsorted(breaks, start) + 1
        return scores.with_columns(line=lines, **{COPY: is_copy(document.text, start, end)})

    def _scores(
        self, document: Document, options: CensusOptions, journal: Journal, progress: bool
    ) -> Scores:
        from jaxmem.study.job import score_sequences
        from jaxmem.study.triage import score_triaged

        model = self._model
        windows = self._searched or cut_windows(document, model, options, self._sample)
        if self._is_triaged:
            return score_triaged(model, document, windows, options, journal, progress=progress)
        return score_sequences(model, windows, options, journal, progress=progress)

    def _document(self) -> Document:
        document = Document.read(self._data, self._options.layout, self.role)
        if document.describe()["fingerprint"] != self.described["fingerprint"]:
            raise JaxmemError(f"{document.name} changed while the census was running")
        return document


def _early_stop(options: CensusOptions) -> float:
    """The score under which a near-verbatim search cannot change a verdict, or 0.

    A beam's mass only falls. The other estimators' weights may rise again, so they never stop.
    """
    stops = options.rules == GUARDED and options.estimator == "beam" and options.floor is None
    return 10 ** round(FLOOR_PER_TOKEN * max(options.suffix), 9) if options.epsilon and stops else 0


class Finished(PendingGroup):
    """A stored group under today's analysis. Its tokens come from its original files."""

    def __init__(self, group: Group, options: RunOptions, recovery: Recovery, counts: bool):
        settings = options.settings(Changes.ANALYSIS)
        group_by = None if group.role == CONTROL else settings.get("group_by")
        group = replace(group, scores=regrouped(group.scores, group_by, [], counts))
        if settings["rules"] == GUARDED:
            group = recovery.for_guarded_rules(group)
        if isinstance(options, ScoreOptions):
            group = replace(group, scores=group.scores.with_metrics(options.metric))
        self._scores = group.scores.reanalysed(
            decoding=options.decoding, suffix=options.suffix, **settings
        )
        self._recovered = functools.cache(lambda: recovery.sequences(group.scores))
        self.role, self.described = group.role, group.scores.data
        self.tokenised = group.scores.provenance["tokenizer"] is not None

    def sequences(self) -> Sequences:
        return self._recovered()

    def provenance(self) -> Provenance:
        return self._scores.provenance

    def scores(self, journal: Journal, progress: bool) -> Scores:
        return self._scores

    def unscored(self, options: RunOptions) -> Scores:
        return self._scores
