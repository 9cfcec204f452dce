"""A finished run under other settings of analysis."""

from collections.abc import Sequence
from typing import Any

from jaxmem.core.columns import CANDIDATE, REPETITIVE, SHARED
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import GUARDED, VerdictOptions
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.groups import Group
from jaxmem.results.result import RunResult
from jaxmem.results.scores import Scores
from jaxmem.study.comparability import check_complete
from jaxmem.study.exclusions import Outline, assign
from jaxmem.study.matching import Matching, check_overlap
from jaxmem.study.originals import original_document, regrouped, with_text
from jaxmem.study.recovery import Recovery, check_is_original
from jaxmem.text.lists import Exclusion


class Revision:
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
        groups = [group for run in runs for group in run.groups]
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
        if run.rules is None:
            for name in self._options.keys() & {"alpha", "rules"}:
                raise JaxmemError(f"a score run gives no verdicts, so it has no {name}")
            if self._exclusions is not None:
                raise JaxmemError("a score run has no controls to exclude")
        match run:
            case Calibration():
                return self._calibration(run)
            case Census():
                return self._census(run)
        return self._groups(run)[0].scores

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
        for group in run.groups:
            check_complete(group, guarded=self._is_guarded(run))
        groups = self._groups(run)
        if run.alpha and not self._is_guarded(run):
            usual = VerdictOptions.alpha
            groups = [Group(g.role, g.scores.revised(alpha=usual), g.exclusions) for g in groups]
        census = Census(tuple(groups), run.pairs)
        if not self._options["show_text"]:
            return census
        return census.with_texts(
            lambda g: run.texts.get(g.name) or original_document(g.scores, self._originals).text
        )

    def _groups(self, run: RunResult) -> list[Group]:
        groups = list(run.groups)
        if self._exclusions is not None:
            assigned = assign(self._exclusions, [Outline.of(g, self._originals) for g in groups])
            groups = [Group(g.role, g.scores, e) for g, e in zip(groups, assigned, strict=True)]
        if self._is_guarded(run):
            groups = list(map(self._recovery.for_guarded_rules, groups))
        return [Group(g.role, self._scores(g.scores, g.role), g.exclusions) for g in groups]

    def _scores(self, scores: Scores, role: str) -> Scores:
        settings = dict(self._options)
        if (group_by := settings.pop("group_by", None)) is not None and role == CANDIDATE:
            scores = regrouped(scores, group_by or None, self._originals)
        scores = scores.reanalysed(**settings)
        if settings["show_text"] and not scores.is_census:
            return with_text(scores, self._originals)
        return scores


def _lacks_columns(run: RunResult) -> bool:
    """Whether guarded rules must go back to the tokens. Where `SHARED` is, the others are too."""
    needed = SHARED if run.command == Calibration.command else REPETITIVE
    return any(needed not in group.scores.table.column_names for group in run.groups)
