"""What `score`, `calibrate` and `census` share: groups that are checked first, and then scored."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from jaxmem.core.columns import CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import GUARDED, PUBLISHED, Settings
from jaxmem.core.provenance import DataRecord, Provenance
from jaxmem.metrics import REFERENCE, metrics_for
from jaxmem.metrics.metric import REFERENCE_LOSS
from jaxmem.models.model import Model
from jaxmem.results.groups import Group
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import Request, Subject
from jaxmem.runs.procedure import check_same_settings
from jaxmem.study.arguments import RowsCall, StudyCall, open_model
from jaxmem.study.comparability import check_comparable, check_references
from jaxmem.study.corpus import CorpusFindings
from jaxmem.study.exclusions import Outline, assign
from jaxmem.study.inputs import check_as_recorded, check_format_fits, review_inputs
from jaxmem.study.notices import announce_list, announce_run, say
from jaxmem.study.pending import Finished, Input, NewGroup, NewRows, PendingGroup
from jaxmem.study.recovery import Recovery
from jaxmem.study.reference import Reference
from jaxmem.text.lists import Exclusion, Exclusions

Call = TypeVar("Call", bound=StudyCall)


def checked_call(call: Call, inputs: Sequence[Input]) -> Call:
    """The checked call. Where there is nothing to score, it need not repeat the runs' settings."""
    finished = [each.group for each in inputs if each.group]
    if has_nothing_new := len(finished) == len(inputs):
        first = finished[0].scores
        settings = first.provenance["settings"] | {"show_text": False, "rules": GUARDED}
        if first.is_census and getattr(call, "rules", None) == PUBLISHED:
            settings.pop("alpha", None)  # such a census has none
        call = call.inheriting(settings)
    elif call.model is None:
        raise JaxmemError("a model is needed, unless all the data are finished runs")
    call.checked()
    lacks_reference = isinstance(call, RowsCall) and call.reference is None
    if lacks_reference and not has_nothing_new and REFERENCE_LOSS in metrics_for(call).needs:
        raise JaxmemError("the metric reference needs a second model: give reference=MODEL")
    for group in finished:
        check_same_settings(group.name, group.scores.provenance, call)
    if has_nothing_new:
        check_as_recorded(call, [group.scores.options for group in finished])
    elif any(each.role == CONTROL for each in inputs):  # or else there is but one input
        check_format_fits(call.format, [each.data for each in inputs if not each.group])
    return call


class Study:
    """Making one reads and checks all input, and searches the corpus. That takes no weights."""

    def __init__(
        self,
        call: StudyCall,
        inputs: Sequence[Input],
        read: Callable[[Input, Model], NewGroup],
        exclusions: Exclusions,
        *,
        counts: bool = False,
        pairs: DataRecord | None = None,
    ):
        """`read` takes new data. With `counts`, the corpus gives the candidates' repetitions."""
        self._call = call
        model, new = None, {}
        if call.model is not None:
            model = open_model(call.model, call.revision, call.model_shards)
            new = {place: read(each, model) for place, each in enumerate(inputs) if not each.group}
        self.model = model
        finished = {place: each.group for place, each in enumerate(inputs) if each.group}
        # A wrapped model would otherwise be traced again for each of many documents.
        self._one_model = model.unchanging if model and new else contextlib.nullcontext
        described = [(each.role, each.described, each.tokenised) for each in new.values()]
        review_inputs(described, call, call.progress, are_all=not finished)
        for each in {(each.role, id(each.run)): each for each in inputs}.values():
            if each.run is not None:
                announce_run(each.role, each.data, each.run, call.progress)
        announce_list("pairs", pairs, call.progress)
        announce_list("exclude", exclusions.described, call.progress)
        check_comparable(list(new.values()), list(finished.values()), model, call)
        if isinstance(call, RowsCall):
            _add_reference(call, list(new.values()), list(finished.values()))

        outlines = [
            Outline.of(each.group) if each.group else new[n].outline()
            for n, each in enumerate(inputs)
        ]
        assigned = assign(exclusions, outlines)
        recovery = Recovery(model=model)
        old = {place: Finished(g, call, recovery, counts) for place, g in finished.items()}
        self.pending: list[PendingGroup] = [group for _, group in sorted((new | old).items())]
        self.exclusions = [
            tuple(dict.fromkeys((*each.group.exclusions, *own))) if each.group else own
            for each, own in zip(inputs, assigned, strict=True)
        ]

        self._corpus = None
        if call.training_corpus is not None:
            self._corpus = CorpusFindings(
                call.training_corpus,
                model or _recorded_model(self.pending[0].provenance()),
                Settings.recorded(call.settings()),
                counted=[m.sequences() for m in self.pending if counts and m.role != CONTROL],
                controls=[m.sequences() for m in self.pending if m.role == CONTROL],
                progress=call.progress,
            )

    def request(self, command: str, pairs: Any = None) -> Request:
        """The groups as they will be, less their scores."""

        def subject(group: PendingGroup, exclusions: tuple[Exclusion, ...]) -> Subject:
            record = group.provenance()
            if self._corpus:
                record = self._corpus.noted_in(record, group.role)
            listed = list(map(dataclasses.asdict, exclusions))
            return Subject(role=group.role, provenance=record, exclusions=listed)

        with self._one_model():
            return Request(command, list(map(subject, self.pending, self.exclusions)), pairs)

    def unscored(self) -> list[Group]:
        return list(self._groups(group.unscored(self._call) for group in self.pending))

    def scored(self, journal: Journal) -> Iterator[Group]:
        """Each group is scored when it is asked for."""
        progress = self._call.progress

        def scores(place: int, group: PendingGroup) -> Scores:
            if len(self.pending) > 2 and not isinstance(group, Finished):
                say(f"{place:,} of {len(self.pending):,}: {group.described['name']}", progress)
            return group.scores(replace(journal, earlier_launches=[]), progress)

        return self._groups(itertools.starmap(scores, enumerate(self.pending, 1)))

    def _groups(self, scored: Iterable[Scores]) -> Iterator[Group]:
        with self._one_model():
            for group, scores, excluded in zip(self.pending, scored, self.exclusions, strict=True):
                if self._corpus:
                    scores = self._corpus.added_to(scores, group.role)
                yield Group(group.role, scores, excluded)


def _add_reference(call: RowsCall, new: Sequence[NewGroup], finished: Sequence[Group]) -> None:
    reference = None if call.reference is None else Reference(call.reference, call)
    # Metrics that finished runs passed on may no longer be registered, so they are not looked up.
    is_needed = call.has("metric") and REFERENCE_LOSS in metrics_for(call).needs
    if is_needed or REFERENCE in call.metric:
        check_references(finished, reference)
    for group in new:
        if reference and isinstance(group, NewRows):
            group.refer_to(reference)


def _recorded_model(record: Provenance) -> Model:
    return open_model(record["model"]["name"], record["model"].get("commit"))
