"""What `calibrate` and `census` share: groups that are either new data or finished runs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.api.corpus import CorpusFindings
from jaxmem.api.exclusions import Outline, assign
from jaxmem.api.originals import find_original, regrouped
from jaxmem.errors import JaxmemError
from jaxmem.options import ANALYSIS_OPTIONS, ScoreOptions
from jaxmem.results.groups import Group
from jaxmem.results.opening import Run, as_run
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import Subject
from jaxmem.runs.procedure import check_same_model, check_same_settings
from jaxmem.runs.provenance import provenance
from jaxmem.runs.table import TEXT_COLUMNS
from jaxmem.text.labels import REPETITIONS
from jaxmem.text.lists import CONTROL, Exclusion
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data

if TYPE_CHECKING:
    from jaxmem.models.model import Model


@dataclass(eq=False)
class Member:
    """One group on its way from input to scores."""

    role: str
    data: Any
    finished: Group | None = field(init=False)
    sequences: Sequences | None = None
    exclusions: tuple[Exclusion, ...] = ()
    corpus: CorpusFindings | None = None  # if the training corpus was searched for this group

    def __post_init__(self) -> None:
        run = as_run(self.data)
        self.finished = None if run is None else _group_of(run, self.role)

    @property
    def outline(self) -> Outline:
        if self.finished:
            return Outline.of(self.finished)
        assert self.sequences
        return Outline(self.role, set(self.sequences.ids), self.sequences.data)


def _group_of(run: Run, role: str) -> Group:
    """A run's group in the same role; a run with one group can serve in either."""
    groups = [Group(role, run)] if isinstance(run, Scores) else run.groups
    fitting = [each for each in groups if each.role == role or len(groups) == 1]
    if len(fitting) != 1:
        raise JaxmemError(
            f"a run that stands for the {role}s must have one such group, not {len(fitting)}"
        )
    return dataclasses.replace(fitting[0], role=role)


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
            recorded = self._finished[0].scores.provenance["settings"] | {"show_text": False}
        elif model is None:
            raise JaxmemError("a model is needed, unless all the data are finished runs")
        self.options: Any = kind.of(options, recorded)
        for group in self._finished:
            check_same_settings(group.name, group.scores.provenance["settings"], self.options)

    @functools.cached_property
    def model(self) -> "Model":
        from jaxmem.models.opening import as_model

        if self._model[0] is None:
            recorded = self._finished[0].scores.provenance["model"]
            return as_model(recorded["name"], recorded.get("commit"))
        return as_model(*self._model, self.options.model_shards)

    def prepare(
        self, exclusions: dict[str, Exclusion], corpus: Data | None, progress: bool
    ) -> None:
        """Reads and checks all input, which takes no weights."""
        for member in self.members:
            if not member.finished:
                member.sequences = self._cut(member.data, member.role, self.model, self.options)
            else:
                group_by = None if member.role == CONTROL else self.options.group_by
                counted = [REPETITIONS] * self._counts(corpus)
                scores = regrouped(member.finished.scores, group_by, [], counted)
                member.finished = dataclasses.replace(member.finished, scores=scores)
        outlines = [each.outline for each in self.members]
        if len(units := {each.data["unit"] for each in outlines}) > 1:
            raise JaxmemError(f"one group is made of {'s, another of '.join(sorted(units))}s")
        if len({each.data.get("chat_template") for each in outlines}) > 1:
            raise JaxmemError("the groups' prompts do not come from the same chat template")
        if len({each.data.get("templated_ids") for each in outlines}) > 1:
            raise JaxmemError("a template treats texts and token ids differently; give one form")
        assigned = assign(exclusions, outlines)
        self._check_bos()
        self._check_models()
        if corpus is not None:
            self._search(corpus, progress)
        for member, excluded in zip(self.members, assigned, strict=True):
            earlier = member.finished.exclusions if member.finished else ()
            member.exclusions = tuple(dict.fromkeys(earlier + excluded))

    @property
    def subjects(self) -> list[Subject]:
        """The groups as they will be, less their scores."""
        return [Subject(m.role, self._provenance(m), m.exclusions) for m in self.members]

    def run(
        self,
        journal: Journal,
        progress: bool,
        score: Callable[[Member, Journal], Scores | None] = lambda member, journal: None,
    ) -> list[Group]:
        """`score` may score an unfinished member in its own way. None leaves it to the usual."""
        groups = []
        for member in self.members:
            if member.finished:
                scores = adapted(member.finished.scores, self.options)
            else:
                scores = score(member, journal) or self._scores(member, journal, progress)
            if member.corpus:
                scores = member.corpus.added_to(scores, member.role)
            groups.append(Group(member.role, scores, member.exclusions))
        return groups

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
        from jaxmem.api.job import score_sequences

        sequences = self.sequences(member)
        return score_sequences(self.model, sequences, self.options, journal, progress=progress)

    def sequences(self, member: Member) -> Sequences:
        """A finished run holds no tokens, so its sequences come from its original files."""
        member.sequences = member.sequences or self._recover(member)
        return member.sequences

    def _recover(self, member: Member) -> Sequences:
        assert member.finished
        scores = member.finished.scores
        options = self.options.reading_as(scores.options)
        if options.group_by:  # the run has its labels
            options = dataclasses.replace(options, group_by=None)

        def read(file: Any) -> tuple[Sequences, dict[str, Any]]:
            sequences = self._cut(file, member.role, self.model, options)
            return sequences, sequences.data

        return find_original(scores, [], read)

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
            if any(not s.tokenised and (cut_off or s.spool[0].tokens[0] != bos) for s in fresh):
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


def adapted(scores: Scores, options: ScoreOptions) -> Scores:
    """Earlier scores under today's analysis, spelled as today, and with text only if wanted."""
    table = scores.table if options.show_text else scores.without(*TEXT_COLUMNS)
    spelled = [scores.measure(name).decoding for name in options.decoding]
    respelled = pa.array(options.decoding).take(pc.index_in(table["decoding"], pa.array(spelled)))
    table = table.set_column(table.column_names.index("decoding"), "decoding", respelled)
    names = (name for name in ("decoding", "suffix", *ANALYSIS_OPTIONS) if hasattr(options, name))
    return scores.revised(table, **{name: getattr(options, name) for name in names})
