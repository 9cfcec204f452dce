"""`jaxmem.reanalyse`, which is behind `jaxmem report`."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ANALYSIS_OPTIONS, GUARDED, CalibrateOptions
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.comparison import Comparison
from jaxmem.results.groups import SHARED, Group
from jaxmem.results.opening import RunResult, open_run
from jaxmem.results.scores import Scores
from jaxmem.runs.folder import saving
from jaxmem.runs.table import REPETITIVE
from jaxmem.study.exclusions import Outline, assign
from jaxmem.study.inputs import announce_list, announce_run
from jaxmem.study.matching import Matching, check_overlap
from jaxmem.study.originals import original_document, regrouped, with_text
from jaxmem.study.recovery import Recovery, check_is_original
from jaxmem.study.study import adapted
from jaxmem.text.lists import CANDIDATE, Exclusion, read_exclusions
from jaxmem.text.source import Data


def reanalyse(
    *runs: RunResult | str | os.PathLike,
    exclude: Data | None = None,
    originals: Sequence[Any] = (),
    model: Any = None,
    out: str | os.PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> RunResult | Comparison:
    """Analyses finished runs again, without the weights. Several give a `Comparison`.

    Args:
        runs: results, or their folders.
        exclude: a list that takes the place of the run's own.
        originals: the runs' input files, if they have moved. They are read for `show_text`, for a
            new `group_by`, and for what guarded rules need and a run lacks.
        model: for its tokenizer, if guarded rules need that and the run's model has moved.
        out: a folder to write.
        progress: whether to say how each input was read.
        **options: `alpha`, `budget`, `confidence`, `group_by`, `rules` and `show_text`. Those
            that are left out keep the run's values.
    """
    if not runs:
        raise JaxmemError("name at least one run")
    if others := options.keys() - ANALYSIS_OPTIONS:
        raise JaxmemError(f"only {', '.join(ANALYSIS_OPTIONS)} can change, not {min(others)}")
    checked = CalibrateOptions.of(options)
    options = {name: getattr(checked, name) for name in {*options, "show_text"}}
    exclusions = None if exclude is None else read_exclusions(exclude)
    with saving(out) as save:
        opened = {}
        for number, run in enumerate(runs, 1):
            name = f"run {number}" if isinstance(run, RunResult) else os.fspath(run)
            if name in opened:
                name += f" ({number})"
            opened[name] = run if isinstance(run, RunResult) else open_run(run)
            announce_run("run", run, opened[name], progress)
        if exclusions is not None:
            announce_list("exclude", exclusions.described, progress)
        revision = _Revision(options, exclusions, originals, model)
        revision.check_inputs(list(opened.values()))
        revised = {name: revision.of(run) for name, run in opened.items()}
        return save(Comparison(revised) if len(revised) > 1 else revised[name])


class _Revision:
    def __init__(
        self,
        options: dict[str, Any],
        exclusions: dict[str, Exclusion] | None,
        originals: Sequence[Any],
        model: Any,
    ):
        self._options, self._exclusions = options, exclusions
        self._originals, self._model = originals, model
        self._recovery = Recovery(originals, model)

    def check_inputs(self, runs: list[RunResult]) -> None:
        """Refuses a model or a file that would not be read."""
        groups = [group for run in runs for group in _groups(run)]
        recovers = any(self._is_guarded(run) and _lacks_columns(run) for run in runs)
        if self._model is not None and not recovers:
            raise JaxmemError("a model is only of use where guarded rules need a run's tokens")
        reads = self._options["show_text"] or self._options.get("group_by") or self._exclusions
        if self._originals and not (reads or recovers):
            raise JaxmemError(
                "the original files are read only for show_text, for group_by, or where guarded "
                "rules need them"
            )
        for file in self._originals:
            check_is_original(file, [group.scores for group in groups], self._originals)

    def _is_guarded(self, run: RunResult) -> bool:
        return self._options.get("rules", run.rules) == GUARDED

    def of(self, run: RunResult) -> RunResult:
        if isinstance(run, Scores):
            for name in self._options.keys() & {"alpha", "rules"}:
                raise JaxmemError(f"a score run gives no verdicts, so it has no {name}")
            if self._exclusions is not None:
                raise JaxmemError("a score run has no controls to exclude")
            return self._scores(run, CANDIDATE)
        return self._census(run) if isinstance(run, Census) else self._calibration(run)

    def _calibration(self, run: Calibration) -> Calibration:
        groups, alpha = self._groups(run), self._options.get("alpha", run.alpha)
        revised = Calibration(groups[0], groups[1], alpha, run.blind_baseline)
        if self._is_guarded(run) and _lacks_columns(run):
            matching = Matching(
                groups, lambda: [self._recovery.sequences(g.scores) for g in groups]
            )
            revised = matching.calibration(groups, alpha)
        check_overlap(revised)
        return revised

    def _census(self, run: Census) -> Census:
        if self._options.get("group_by"):
            raise JaxmemError("a census has no rows to group")
        if "alpha" in self._options and not self._is_guarded(run):
            raise JaxmemError("alpha needs rules=guarded: a published census has no error rate")
        groups = self._groups(run)
        if run.alpha and not self._is_guarded(run):
            usual = CalibrateOptions.alpha
            groups = [Group(g.role, g.scores.revised(alpha=usual), g.exclusions) for g in groups]
        census = Census(tuple(groups), run.pairs)
        if not self._options["show_text"]:
            return census
        return census.with_texts(
            lambda g: run.texts.get(g.name) or original_document(g.scores, self._originals).text
        )

    def _groups(self, run: Calibration | Census) -> list[Group]:
        groups = list(run.groups)
        if self._exclusions is not None:
            assigned = assign(self._exclusions, [Outline.of(g, self._originals) for g in groups])
            groups = [Group(g.role, g.scores, e) for g, e in zip(groups, assigned, strict=True)]
        if self._is_guarded(run):
            groups = list(map(self._recovery.for_guarded_rules, groups))
        return [Group(g.role, self._scores(g.scores, g.role), g.exclusions) for g in groups]

    def _scores(self, scores: Scores, role: str) -> Scores:
        settings = dict(self._options)
        group_by = settings.pop("group_by", None)
        if "group_by" in self._options and role == CANDIDATE:
            scores = regrouped(scores, group_by, self._originals)
        verdicts = {name: settings.pop(name) for name in ("alpha", "rules") if name in settings}
        scores = adapted(scores, dataclasses.replace(scores.options, **settings))
        scores = scores.revised(**verdicts)
        if settings["show_text"] and scores.data["unit"] != "window":
            return with_text(scores, self._originals)
        return scores


def _groups(run: RunResult) -> Sequence[Group]:
    return [Group(CANDIDATE, run)] if isinstance(run, Scores) else run.groups


def _lacks_columns(run: RunResult) -> bool:
    """Whether guarded rules must go back to the tokens. Where `SHARED` is, the others are too."""
    needed = SHARED if isinstance(run, Calibration) else REPETITIVE
    return any(needed not in group.scores.table.column_names for group in _groups(run))
