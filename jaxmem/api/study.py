"""What `calibrate` and `census` share: groups that are either new data or finished runs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.api.exclusions import Outline, assign
from jaxmem.api.originals import find_original
from jaxmem.errors import JaxmemError
from jaxmem.options import ANALYSIS_OPTIONS, ScoreOptions
from jaxmem.results.groups import CONTAMINATED, Group
from jaxmem.results.opening import Run, as_run
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import Subject
from jaxmem.runs.procedure import check_same_model, check_same_settings
from jaxmem.runs.provenance import provenance
from jaxmem.runs.table import TEXT_COLUMNS
from jaxmem.text.contamination import PROBE_TOKENS, find_near_duplicates
from jaxmem.text.lists import CONTROL, Exclusion
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data, Source
from jaxmem.text.spool import Split

if TYPE_CHECKING:
    from jaxmem.models.model import Model


class _Search(NamedTuple):
    corpus: dict[str, Any]  # as provenance describes it
    reasons: dict[str, str]  # for each contaminated control, by its hash


@dataclass(eq=False)
class Member:
    """One group on its way from input to scores."""

    role: str
    data: Any
    finished: Group | None = field(init=False)
    sequences: Sequences | None = None
    exclusions: tuple[Exclusion, ...] = ()
    search: "_Search | None" = None  # of the training corpus, for a control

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
        if len(self._finished) == len(members):  # nothing to score, so no need to repeat settings
            names = {each.name for each in dataclasses.fields(kind)} - {"show_text"}
            earlier = self._finished[0].scores.provenance["settings"]
            options = {name: earlier[name] for name in names & earlier.keys()} | options
        elif model is None:
            raise JaxmemError("a model is needed, unless all the data are finished runs")
        self.options: Any = kind.of(options)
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
        outlines = [each.outline for each in self.members]
        if len(units := {each.data["unit"] for each in outlines}) > 1:
            raise JaxmemError(f"one group is made of {'s, another of '.join(sorted(units))}s")
        assigned = assign(exclusions, outlines)
        self._check_bos()
        self._check_models()
        search = None if corpus is None else self._search(corpus, progress)
        for member, excluded in zip(self.members, assigned, strict=True):
            earlier = member.finished.exclusions if member.finished else ()
            member.exclusions = tuple(dict.fromkeys(earlier + excluded))
            member.search = search if member.role == CONTROL else None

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
            if search := member.search:
                table = _mark(scores.table, search.reasons)
                scores = scores.revised(table, training_corpus=search.corpus)
            groups.append(Group(member.role, scores, member.exclusions))
        return groups

    def _provenance(self, member: Member) -> dict[str, Any]:
        if member.finished:
            known = adapted(member.finished.scores, self.options).provenance
        else:
            known = provenance(self.model, self.sequences(member), self.options)
        searched = {"training_corpus": member.search.corpus} if member.search else {}
        return known | {"settings": known["settings"] | searched}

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
        read_as = {key: getattr(scores.options, key) for key in ("text_column", "sample", "seed")}

        def read(file: Any) -> tuple[Sequences, dict[str, Any]]:
            options = dataclasses.replace(self.options, **read_as)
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
        for bos in added - {None}:
            if any(not s.tokenised and s.spool[0].tokens[0] != bos for s in fresh):
                raise JaxmemError("one group's texts get a BOS, which the other's token ids lack")

    def _search(self, corpus: Data, progress: bool) -> _Search:
        from tqdm.auto import tqdm

        controls = [self.sequences(each) for each in self.members if each.role == CONTROL]
        probed = [
            (split.cut(suffix), sequences.key)
            for sequences in controls
            for split in sequences.spool
            for suffix in sequences.suffixes or [split.suffix]
            if suffix <= split.suffix
        ]
        if any(len(split.tokens) < PROBE_TOKENS for split, _ in probed):
            raise JaxmemError(
                f"a search of the corpus needs controls of at least {PROBE_TOKENS} tokens"
            )
        source = Source(corpus, self.options.corpus_column)
        records = tqdm(source, "corpus", unit=" documents", disable=not progress)
        found = find_near_duplicates([split for split, _ in probed], records, self.model)
        reasons = {
            Split.digest(*probed[i]).hex(): f"near-duplicate of {at}" for i, at in found.items()
        }
        return _Search(source.describe(), reasons)


def _mark(table: pa.Table, reasons: dict[str, str]) -> pa.Table:
    places = pc.index_in(table["hash"], pa.array(list(reasons), pa.string()))
    column = pa.array(list(reasons.values()), pa.string()).take(places)
    if CONTAMINATED in table.column_names:
        column, table = pc.coalesce(table[CONTAMINATED], column), table.drop_columns(CONTAMINATED)
    return table.append_column(CONTAMINATED, column)


def adapted(scores: Scores, options: ScoreOptions) -> Scores:
    """Earlier scores under today's analysis, spelled as today, and with text only if wanted."""
    table = scores.table
    if not options.show_text:
        table = table.drop_columns([name for name in TEXT_COLUMNS if name in table.column_names])
    spelled = [scores.measure(name).decoding for name in options.decoding]
    respelled = pa.array(options.decoding).take(pc.index_in(table["decoding"], pa.array(spelled)))
    table = table.set_column(table.column_names.index("decoding"), "decoding", respelled)
    names = (name for name in ("decoding", "suffix", *ANALYSIS_OPTIONS) if hasattr(options, name))
    return scores.revised(table, **{name: getattr(options, name) for name in names})
