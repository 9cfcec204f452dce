"""`jaxmem.census`."""

import functools
import os
import sys
from typing import Any

import numpy as np

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import GUARDED, CensusOptions, check_corpus_options
from jaxmem.report.support import census_support
from jaxmem.results.census import Census
from jaxmem.results.groups import Group
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import plan_of
from jaxmem.study.originals import original_document
from jaxmem.study.pairing import check_overlap, lengths, pair_up
from jaxmem.study.resume import resuming
from jaxmem.study.study import Member, Study
from jaxmem.text.copies import COPY, is_copy
from jaxmem.text.documents import Document, path_of
from jaxmem.text.lists import CANDIDATE, CONTROL, read_exclusions
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data
from jaxmem.text.windows import cut_windows, outline_windows


def census(
    model: Any,
    data: Any = None,
    controls: Any = None,
    *,
    pairs: Data | None = None,
    exclude: Data | None = None,
    training_corpus: Data | None = None,
    revision: str | None = None,
    out: str | os.PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> Census:
    """Scores every window of a document, against the best that an unseen one reaches.

    Args:
        model: as for `score`. It may be None if every document is a finished run.
        data: a text, EPUB, PDF, DOCX or HTML file, a `Document`, or a finished census or its
            folder. Or several documents: a folder, a glob, or a list of `Path`s and `Document`s.
        controls: a matched document that the model never saw, or several, in the same forms.
            Without any, nothing is claimed.
        pairs: instead of those two, several (document, control) pairs, or a table of them.
        exclude: a table, or mappings, of a `start`, an `end` and a `reason` for each range.
        training_corpus: texts in which a near-duplicate removes a control's window.
        **options: the fields of `CensusOptions`. The other arguments are those of `score`.
    """
    if (data is None) == (pairs is None) or (pairs is not None and controls is not None):
        raise JaxmemError("census needs either data, with or without controls, or pairs")
    check_corpus_options(options, training_corpus)
    members, indices = pair_up(data, controls, pairs, out)
    if training_corpus is not None and all(member.role == CANDIDATE for member in members):
        raise JaxmemError("training_corpus is searched for controls, and there are none")
    prepare = functools.partial(_prepare, is_searched=training_corpus is not None)
    study = Study(model, revision, members, CensusOptions, options, prepare)
    if study.options.triage:
        _check_triage(study.options)
    for number, member in enumerate(members, 1):
        if member.finished:
            _check_finished(member.finished, study.options)
        elif path_of(member.data) is None:  # a file is read whenever it is needed, and not held
            name = f"{'document' if member.role == CANDIDATE else CONTROL} {number}"
            member.data = Document.read(member.data, study.options.layout, name)

    exclusions = read_exclusions(exclude)
    with resuming(out) as launch:
        study.prepare(exclusions, training_corpus, progress)
        if study.options.rules == GUARDED:
            check_overlap(members, indices)
        census_support(lengths(members, indices), study.options).announce(progress)
        if finished := launch.begin(plan_of(Census.command, study.subjects, indices)):
            groups = finished.groups
        else:
            groups = study.run(launch.journal, progress, functools.partial(_score, study, progress))
        result = Census(tuple(groups), indices)
        if study.options.show_text:
            given = {
                g: [] if m.finished else [m.data] for g, m in zip(groups, members, strict=True)
            }
            result = result.with_texts(lambda g: original_document(g.scores, given[g]).text)
        return launch.save(result)


def _check_triage(options: CensusOptions) -> None:
    """A bad rank foretells a score of zero only where every token must be in some top k."""
    if options.epsilon:
        raise JaxmemError("triage takes no epsilon: an edit can replace a badly ranked token")
    for decoding in (each for each in options.decodings if not each.greedy):
        if decoding.top_k is None:
            raise JaxmemError(f"triage needs top_k in every decoding, and {decoding.name} has none")
        if decoding.top_k > options.triage_rank:
            raise JaxmemError(
                f"triage_rank={options.triage_rank} would skip windows that {decoding.name} can "
                "produce; set it to several times top_k"
            )


def _check_finished(group: Group, options: CensusOptions) -> None:
    if group.role == CONTROL and (group.triaged or group.scores.data.get("sampled")):
        how = "triaged" if group.triaged else "sampled"
        raise JaxmemError(f"{group.name} was {how}, so it cannot be a control")
    if options.show_text:
        original_document(group.scores, [])  # fails now rather than after the scoring


def _prepare(
    data: Any, role: str, language: Language, options: CensusOptions, *, is_searched: bool
) -> Sequences:
    """Windows are cut when their turn comes, unless a corpus must be searched for them first."""
    document = Document.read(data, options.layout, role)
    cut = cut_windows if role == CONTROL and is_searched else outline_windows
    return cut(document, language, options, _sample(role, options))


def _sample(role: str, options: CensusOptions) -> int | None:
    """A control is never sampled or triaged: that would lower τ, and so inflate every claim."""
    return options.sample if role == CANDIDATE else None


def _score(study: Study, progress: bool, member: Member, journal: Journal) -> Scores:
    """Only the document at hand has its text and its windows in memory."""
    from jaxmem.study.job import score_sequences
    from jaxmem.study.triage import score_triaged

    model, options, windows = study.model, study.options, study.sequences(member)
    document = Document.read(member.data, options.layout, member.role)
    if document.describe()["fingerprint"] != windows.data["fingerprint"]:
        raise JaxmemError(f"{document.name} changed while the census was running")
    if progress and len(study.members) > 2 and hosts.is_first():
        place = f"{study.members.index(member) + 1:,} of {len(study.members):,}"
        print(f"{place}: {document.name}", file=sys.stderr)
    if not len(windows.store):
        windows = cut_windows(document, model, options, _sample(member.role, options))
    if member.role == CANDIDATE and options.triage:
        scores = score_triaged(model, document, windows, options, journal, progress=progress)
    else:
        scores = score_sequences(model, windows, options, journal, progress=progress)
    return _with_places(scores, document)


def _with_places(scores: Scores, document: Document) -> Scores:
    """Adds what analysis needs of the text: each suffix's line, and whether it came before."""
    start, end = (scores.table[name].to_numpy() for name in ("start", "end"))
    breaks = np.flatnonzero(np.frombuffer(document.text.encode("utf-32-le"), "<u4") == ord("\n"))
    lines = np.searchsorted(breaks, start) + 1
    return scores.with_columns(line=lines, **{COPY: is_copy(document.text, start, end)})
