"""`jaxmem.reanalyse`, which is behind `jaxmem report`."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from jaxmem.api.exclusions import Outline, assign
from jaxmem.api.originals import original_document, regrouped, with_text
from jaxmem.api.study import adapted
from jaxmem.errors import JaxmemError
from jaxmem.options import ANALYSIS_OPTIONS, CalibrateOptions
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.comparison import Comparison
from jaxmem.results.groups import Group
from jaxmem.results.opening import Run, open_run
from jaxmem.results.scores import Scores
from jaxmem.runs.folder import saving
from jaxmem.text.lists import CANDIDATE, Exclusion, read_exclusions
from jaxmem.text.source import Data


def reanalyse(
    *runs: Run | str | os.PathLike,
    exclude: Data | None = None,
    originals: Sequence[Any] = (),
    out: str | os.PathLike | None = None,
    **options: Any,
) -> Run | Comparison:
    """Analyses finished runs again, without the model. Several give a `Comparison`.

    Args:
        runs: results, or their folders.
        exclude: a list that takes the place of the run's own.
        originals: with `show_text`, the runs' input files, if they have moved.
        out: a folder to write.
        **options: `alpha`, `budget`, `confidence`, `group_by` and `show_text`.
    """
    if not runs:
        raise JaxmemError("name at least one run")
    if others := options.keys() - ANALYSIS_OPTIONS:
        raise JaxmemError(f"only {', '.join(ANALYSIS_OPTIONS)} can change, not {min(others)}")
    checked = CalibrateOptions.of(options)
    options = {name: getattr(checked, name) for name in {*options, "show_text"}}
    exclusions = None if exclude is None else read_exclusions(exclude)
    with saving(out) as save:
        revised = {}
        for number, run in enumerate(runs, 1):
            name = f"run {number}" if isinstance(run, Run) else os.fspath(run)
            opened = run if isinstance(run, Run) else open_run(run)
            revised[name + f" ({number})" * (name in revised)] = _revise(
                opened, options, exclusions, originals
            )
        return save(Comparison(revised) if len(revised) > 1 else revised[name])


def _revise(
    run: Run, options: dict[str, Any], exclusions: dict[str, Exclusion] | None, files: Sequence[Any]
) -> Run:
    options = dict(options)
    alpha = options.pop("alpha", None)
    if alpha and not isinstance(run, Calibration):
        raise JaxmemError(f"a {run.command} run has no alpha")
    regroups, group_by = "group_by" in options, options.pop("group_by", None)
    if group_by and isinstance(run, Census):
        raise JaxmemError("a census has no rows to group")

    def revise(scores: Scores, role: str = CANDIDATE) -> Scores:
        if regroups and role == CANDIDATE:
            scores = regrouped(scores, group_by, files)
        scores = adapted(scores, dataclasses.replace(scores.options, **options))
        scores = scores.revised(alpha=alpha) if alpha else scores
        wants_columns = options["show_text"] and not isinstance(run, Census)
        return with_text(scores, files) if wants_columns else scores

    if isinstance(run, Scores):
        if exclusions:
            raise JaxmemError("a score run has no controls to exclude")
        return revise(run)
    assigned = [group.exclusions for group in run.groups]
    if exclusions is not None:
        assigned = assign(exclusions, list(map(Outline.of, run.groups)))
    groups = [
        Group(g.role, revise(g.scores, g.role), e)
        for g, e in zip(run.groups, assigned, strict=True)
    ]
    if isinstance(run, Calibration):
        return Calibration(groups[0], groups[1], alpha or run.alpha, run.blind_baseline)
    census = Census(tuple(groups), run.pairs)
    if not options["show_text"]:
        return census
    return census.with_texts(
        lambda g: run.texts.get(g.name) or original_document(g.scores, files).text
    )
