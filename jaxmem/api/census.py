"""`jaxmem.census`."""

import dataclasses
import os
from typing import Any

import numpy as np

from jaxmem.api.originals import original_document
from jaxmem.api.resume import resuming
from jaxmem.api.study import Member, Study
from jaxmem.errors import JaxmemError
from jaxmem.options import CensusOptions
from jaxmem.results.census import Census
from jaxmem.results.groups import Group
from jaxmem.runs.plan import plan_of
from jaxmem.text.documents import Document
from jaxmem.text.lists import CANDIDATE, CONTROL, read_exclusions, read_pairs
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data
from jaxmem.text.windows import cut_windows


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
        data: a text file, an EPUB, a `Document`, or a finished census or its folder.
        controls: a matched document that the model never saw. Without one, nothing is claimed.
        pairs: instead of those two, several (document, control) pairs, or a table of them.
        exclude: a table, or mappings, of a `start`, an `end` and a `reason` for each range.
        training_corpus: texts in which a near-duplicate removes a control's window.
        **options: the fields of `CensusOptions`. The other arguments are those of `score`.
    """
    if (data is None) == (pairs is None) or (pairs is not None and controls is not None):
        raise JaxmemError("census needs either data, with or without controls, or pairs")
    members, indices = _members([(data, controls)] if pairs is None else read_pairs(pairs))
    if training_corpus is not None and len(members) == 1:
        raise JaxmemError("training_corpus is searched for controls, and there are none")
    study = Study(model, revision, members, CensusOptions, options, _cut)
    documents: dict[Member, Document] = {}
    for number, member in enumerate(members):
        if not member.finished:
            name = f"{'document' if member.role == CANDIDATE else CONTROL} {number + 1}"
            member.data = documents[member] = Document.read(
                member.data, study.options.text_column, name
            )
        elif study.options.show_text:
            documents[member] = original_document(member.finished.scores, [])

    exclusions = read_exclusions(exclude)
    for member in members:
        if member.finished and member.role == CONTROL and member.outline.data["sampled"]:
            raise JaxmemError(f"{member.finished.name} was sampled, so it cannot be a control")
    with resuming(out) as launch:
        study.prepare(exclusions, training_corpus, progress)
        if finished := launch.begin(plan_of(Census.command, study.subjects, indices)):
            groups = finished.groups
        else:
            scored = zip(members, study.run(launch.journal, progress), strict=True)
            groups = tuple(g if m.finished else _with_lines(g, documents[m]) for m, g in scored)
        texts = {
            g.name: documents[m].text
            for m, g in zip(members, groups, strict=True)
            if study.options.show_text
        }
        return launch.save(Census(groups, indices, texts))


def _cut(data: Any, role: str, language: Language, options: CensusOptions) -> Sequences:
    # A sample of the control would lower τ, and so inflate every claim.
    sample = options.sample if role == CANDIDATE else None
    return cut_windows(Document.read(data, options.text_column, role), language, options, sample)


def _members(
    pairs: list[tuple[Any, Any]],
) -> tuple[list[Member], tuple[tuple[int, int | None], ...]]:
    """One member for each document, and one for each control, however many pairs share it."""
    members: dict[Any, Member] = {}

    def index(role: str, data: Any) -> int:
        key = os.fspath(data) if isinstance(data, str | os.PathLike) else id(data)
        if (role, key) not in members:
            members[role, key] = Member(role, data)
        elif role == CANDIDATE:
            raise JaxmemError(f"{str(data)[:120]} is in more than one pair")
        return list(members).index((role, key))

    if not pairs or (len(pairs) > 1 and any(control is None for _, control in pairs)):
        raise JaxmemError("pairs must list at least one document, and a control for each")
    indices = tuple(
        (index(CANDIDATE, d), None if c is None else index(CONTROL, c)) for d, c in pairs
    )
    return list(members.values()), indices


def _with_lines(group: Group, document: Document) -> Group:
    """Adds each suffix's line number, so that a run can place passages without the text."""
    breaks = np.flatnonzero(np.frombuffer(document.text.encode("utf-32-le"), "<u4") == ord("\n"))
    table = group.scores.table
    lines = np.searchsorted(breaks, table["start"].to_numpy()) + 1
    return dataclasses.replace(
        group, scores=group.scores.revised(table.append_column("line", [lines]))
    )
