"""What `calibrate` and `census` share: groups that are either new data or finished runs."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ANALYSIS_OPTIONS, GUARDED, PUBLISHED, ScoreOptions
from jaxmem.results.groups import Group
from jaxmem.results.opening import RunResult, as_run
from jaxmem.results.scores import PLAIN_INTERVALS, Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import Subject
from jaxmem.runs.procedure import check_same_model, check_same_settings
from jaxmem.runs.provenance import provenance
from jaxmem.runs.table import TEXT_COLUMNS, TableBuilder
from jaxmem.study.corpus import CorpusFindings
from jaxmem.study.exclusions import Outline, assign, ids_among
from jaxmem.study.inputs import (
    announce_list,
    announce_run,
    check_as_recorded,
    check_format_fits,
    review_inputs,
)
from jaxmem.study.originals import regrouped
from jaxmem.study.recovery import Recovery
from jaxmem.text.labels import REPETITIONS
from jaxmem.text.lists import CONTROL, Exclusion, Exclusions
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data

if TYPE_CHECKING:
    from jaxmem.models.model import Model

_DECIDE_THE_ROWS = ("decoding", "suffix", "rules")


@dataclass(eq=False)
class Member:
    """One group on its way from input to scores."""

    role: str
    data: Any
    run: RunResult | None = None  # if the data is a finished one
    finished: Group | None = None  # its group in this role
    sequences: Sequences | None = None
    exclusions: tuple[Exclusion, ...] = ()
    corpus: CorpusFindings | None = None  # if the training corpus was searched for this group
    pairs: dict[str, Any] | None = None  # the table of pairs that it is the first of

    @property
    def described(self) -> dict[str, Any]:
        """Its data, as provenance describes it."""
        if self.finished:
            return self.finished.scores.data
        assert self.sequences
        return self.sequences.data


def members_of(role: str, data: Any, *, several: bool = False) -> list[Member]:
    """New data, or a run's groups in the same role. A run with no controls can serve as them."""
    if (run := as_run(data)) is None:
        return [Member(role, data)]
    groups = [Group(role, run)] if isinstance(run, Scores) else run.groups
    fitting = [each for each in groups if each.role == role] or groups
    if len(fitting) > 1 and not several:
        raise JaxmemError(
            f"a run that stands for the {role}s must have one such group, not {len(fitting)}"
        )
    return [Member(role, data, run, dataclasses.replace(each, role=role)) for each in fitting]


class Study:
    """Checks everything that can be checked, then scores the members that are not yet scored."""

    def __init__(
        self,
        model: Any,
        revision: str | None,
        members: Sequence[Member],
        kind: type[ScoreOptions],
        options: dict[str, Any],
        cut: Callable[[Any, str, Language, Any], Sequences],
    ):
        """`cut` takes a member's data, its role, the model and the options."""
        self.members, self._model, self._cut = members, (model, revision), cut
        self._finished = [each.finished for each in members if each.finished]
        recorded = None
        if len(self._finished) == len(members):  # nothing to score, so no need to repeat settings
            recorded = inherited_settings(self._finished[0].scores, options.get("rules", GUARDED))
        elif model is None:
            raise JaxmemError("a model is needed, unless all the data are finished runs")
        self.options: Any = kind.of(options, recorded)
        for group in self._finished:
            check_same_settings(group.name, group.scores.provenance["settings"], self.options)
        if recorded is not None:
            check_as_recorded(options, [group.scores.options for group in self._finished])
        elif any(each.role == CONTROL for each in members):  # or else there is but one input
            check_format_fits(self.options.format, [m.data for m in members if not m.finished])

    @functools.cached_property
    def model(self) -> "Model":
        from jaxmem.models.opening import as_model

        if self._model[0] is None:
            recorded = self._finished[0].scores.provenance["model"]
            return as_model(recorded["name"], recorded.get("commit"))
        return as_model(*self._model, self.options.model_shards)

    @functools.cached_property
    def _recovery(self) -> Recovery:
        return Recovery(model=None if self._model[0] is None else self.model)

    def prepare(self, exclusions: Exclusions, corpus: Data | None, progress: bool) -> None:
        """Reads and checks all input, which takes no weights."""
        for member in self.members:
            if not member.finished:
                member.sequences = self._cut(member.data, member.role, self.model, self.options)
            else:
                group_by = None if member.role == CONTROL else self.options.group_by
                counted = [REPETITIONS] * self._counts(corpus)
                scores = regrouped(member.finished.scores, group_by, [], counted)
                member.finished = dataclasses.replace(member.finished, scores=scores)
        review_inputs([(m.role, m.sequences) for m in self.members], self.options, progress)
        self._announce_others(exclusions, progress)
        outlines = [self._outline(each) for each in self.members]
        if len(units := {each.data["unit"] for each in outlines}) > 1:
            raise JaxmemError(f"one group is made of {'s, another of '.join(sorted(units))}s")
        if len({each.data.get("chat_template") for each in outlines}) > 1:
            raise JaxmemError("the groups' prompts do not come from the same chat template")
        if len({each.data.get("templated_ids") for each in outlines}) > 1:
            raise JaxmemError("a template treats texts and token ids differently; give one form")
        assigned = assign(exclusions, outlines)
        self._check_bos()
        self._check_models()
        for member in self.members:
            if member.finished and self.options.rules == GUARDED:
                member.finished = self._recovery.for_guarded_rules(member.finished)
        if corpus is not None:
            self._search(corpus, progress)
        for member, excluded in zip(self.members, assigned, strict=True):
            earlier = member.finished.exclusions if member.finished else ()
            member.exclusions = tuple(dict.fromkeys(earlier + excluded))

    def _announce_others(self, exclusions: Exclusions, progress: bool) -> None:
        """The inputs that are not scored: finished runs and lists."""
        for member in {(m.role, id(m.run)): m for m in self.members}.values():
            if member.run is not None:
                announce_run(member.role, member.data, member.run, progress)
        announce_list("pairs", self.members[0].pairs, progress)
        announce_list("exclude", exclusions.described, progress)

    def _outline(self, member: Member) -> Outline:
        if member.finished:
            return Outline.of(member.finished)
        sequences, layout = self.sequences(member), self.options.layout
        return Outline(
            member.role,
            set(sequences.ids),
            sequences.data,
            lambda names: ids_among(names, member.data, layout)[0],
        )

    def unscored(self, member: Member) -> Group:
        """The rows that the group will have, all at zero: enough to count those of each test."""
        if member.finished:
            scores = adapted(member.finished.scores, self.options)
        else:
            sequences = self.sequences(member)
            table = TableBuilder(sequences, self.options).unscored()
            settings = {name: getattr(self.options, name) for name in _DECIDE_THE_ROWS}
            scores = Scores(table, {"data": sequences.data, "settings": settings})
            scores = scores.with_columns(log_prob=np.full(len(table), -np.inf))
        return self._group(member, scores)

    def _group(self, member: Member, scores: Scores) -> Group:
        if member.corpus:
            scores = member.corpus.added_to(scores, member.role)
        return Group(member.role, scores, member.exclusions)

    @property
    def subjects(self) -> list[Subject]:
        """The groups as they will be, less their scores."""
        with self._one_model():
            return [Subject(m.role, self._provenance(m), m.exclusions) for m in self.members]

    def _one_model(self) -> contextlib.AbstractContextManager[None]:
        """A wrapped model would otherwise be traced again for each of many documents."""
        is_needed = len(self._finished) < len(self.members)
        return self.model.unchanging() if is_needed else contextlib.nullcontext()

    def run(
        self,
        journal: Journal,
        progress: bool,
        score: Callable[[Member, Journal], Scores | None] = lambda member, journal: None,
    ) -> list[Group]:
        """`score` may score an unfinished member in its own way. None leaves it to the usual."""

        def scores_of(member: Member) -> Scores:
            if member.finished:
                return adapted(member.finished.scores, self.options)
            return score(member, journal) or self._scores(member, journal, progress)

        with self._one_model():
            return [self._group(member, scores_of(member)) for member in self.members]

    def _provenance(self, member: Member) -> dict[str, Any]:
        if member.finished:
            known = adapted(member.finished.scores, self.options).provenance
        else:
            known = provenance(self.model, self.sequences(member), self.options)
        return member.corpus.noted_in(known, member.role) if member.corpus else known

    def _check_models(self) -> None:
        records = [(group.name, group.scores.provenance) for group in self._finished]
        if records and self._model[0] is not None:
            tokenised = any(m.sequences and m.sequences.tokenised for m in self.members)
            tokenizer = {"fingerprint": self.model.tokenizer.fingerprint} if tokenised else None
            records.insert(
                0, (self.model.name, {"model": self.model.describe(), "tokenizer": tokenizer})
            )
        check_same_model(records)

    def _scores(self, member: Member, journal: Journal, progress: bool) -> Scores:
        from jaxmem.study.job import score_sequences

        sequences = self.sequences(member)
        return score_sequences(self.model, sequences, self.options, journal, progress=progress)

    def sequences(self, member: Member) -> Sequences:
        """A finished run holds no tokens, so its sequences come from its original files."""
        if member.sequences is None:
            assert member.finished
            member.sequences = self._recovery.sequences(member.finished.scores)
        return member.sequences

    def _check_bos(self) -> None:
        """Token ids get no BOS, so beside texts that do, they must bring their own."""
        fresh = [each.sequences for each in self.members if each.sequences]
        added = {(g.scores.provenance["tokenizer"] or {}).get("bos_added") for g in self._finished}
        if any(s.tokenised for s in fresh) and self.model.tokenizer.starts_with_bos(
            self.options.bos
        ):
            added.add(self.model.tokenizer.bos_id)
        cut_off = len(self.options.prefixes) > 1  # a shorter prefix of ids loses its first token
        for bos in added - {None}:
            if any(not s.tokenised and (cut_off or s.store[0].tokens[0] != bos) for s in fresh):
                raise JaxmemError("one group's texts get a BOS, which the other's token ids lack")

    def _search(self, corpus: Data, progress: bool) -> None:
        readers = [m for m in self.members if m.role == CONTROL or self._counts(corpus)]
        findings = CorpusFindings(
            corpus,
            self.model,
            self.options,
            counted=[self.sequences(each) for each in readers if each.role != CONTROL],
            controls=[self.sequences(each) for each in readers if each.role == CONTROL],
            progress=progress,
        )
        for member in readers:
            member.corpus = findings

    def _counts(self, corpus: Data | None) -> bool:
        return corpus is not None and self.options.group_by == REPETITIONS


def inherited_settings(scores: Scores, rules: str) -> dict[str, Any]:
    """The settings that a run passes on to an analysis by these rules."""
    settings = scores.provenance["settings"] | {"show_text": False, "rules": rules}
    if rules == PUBLISHED and scores.data["unit"] == "window":
        settings.pop("alpha", None)  # such a census has none
    return settings


def adapted(scores: Scores, options: ScoreOptions) -> Scores:
    """Earlier scores under today's analysis, spelled as today, and with text only if wanted."""
    table = scores.table if options.show_text else scores.without(*TEXT_COLUMNS)
    spelled = [scores.measure(name).decoding for name in options.decoding]
    respelled = pa.array(options.decoding).take(pc.index_in(table["decoding"], pa.array(spelled)))
    table = table.set_column(table.column_names.index("decoding"), "decoding", respelled)
    names = (name for name in ("decoding", "suffix", *ANALYSIS_OPTIONS) if hasattr(options, name))
    provenance = {key: value for key, value in scores.provenance.items() if key != PLAIN_INTERVALS}
    return Scores(table, provenance).revised(**{name: getattr(options, name) for name in names})
