"""Several runs side by side, each against the first."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import public_names
from jaxmem.results.calibration import Calibration
from jaxmem.results.changes import ChangedTexts, changed_texts
from jaxmem.results.differences import Pairable
from jaxmem.results.result import Result, RunResult
from jaxmem.results.scores import Scores
from jaxmem.results.summary import Headline, MeanHeadline, RocHeadline
from jaxmem.stats.rates import Estimate


class ComparedFigure(NamedTuple):
    run: str
    measure: str
    value: float
    difference: Estimate | None  # from the first run, where data and measure are the same
    lower_bound: bool  # the run was triaged
    verdict: str | None
    log_common_threshold: float | None  # at which two censuses are compared
    quantity: str
    metric: str
    group: str | None
    is_below_controls: bool

    def to_dict(self) -> dict[str, Any]:
        fields = self._asdict()
        return fields | {n: v.to_dict() for n, v in fields.items() if isinstance(v, Estimate)}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """Runs of one command. `entries` has each one's figures, paired with the first run's."""

    command, kind = "report", "comparison"
    runs: Mapping[str, RunResult]

    def __post_init__(self) -> None:
        if len(kinds := {run.command for run in self.runs.values()}) > 1:
            raise JaxmemError(f"runs of {' and '.join(sorted(kinds))} cannot be compared")
        if len({run.rules for run in self.runs.values()}) > 1:
            raise JaxmemError("the runs differ in their rules; give one for all")
        analyses = {(s.options.budget, s.options.confidence) for s in self.scores.values()}
        alphas = {getattr(run, "alpha", None) for run in self.runs.values()}
        if len(analyses) > 1 or len(alphas) > 1:
            raise JaxmemError("the runs differ in alpha, budget or confidence; give one for all")

    @property
    def rules(self) -> str | None:
        """None for score runs, which give no verdicts."""
        return next(iter(self.runs.values())).rules

    @functools.cached_property
    def titles(self) -> dict[str, str]:
        """Each run's name, as a report shows it."""
        return dict(zip(self.runs, public_names(self.runs), strict=True))

    @property
    def quantity(self) -> str:
        return next(iter(self.runs.values())).quantity

    @property
    def scores(self) -> dict[str, Scores]:
        return {name: run.groups[0].scores for name, run in self.runs.items()}

    @property
    def verdict_metrics(self) -> dict[str, str]:
        """The score that gives each run's verdicts, for calibrations."""
        return {n: run.metrics[0] for n, run in self.runs.items() if isinstance(run, Calibration)}

    @functools.cached_property
    def _figures(self) -> list[ComparedFigure]:
        firsts: dict[tuple[Any, ...], Pairable] = {}
        entries = []
        for number, (name, run) in enumerate(self.runs.items()):
            for each, own in run.compared():
                quantity, value = _main_figure(each, self.quantity)
                if value is None:
                    continue
                difference = level = None
                key = quantity, *own.key
                # What triage lost would pass for a change in the model.
                if number == 0 and not each.triaged:
                    firsts[key] = own
                elif key in firsts and not each.triaged:
                    difference, level = own.difference(firsts[key].rows, own.rows)
                figures = value, difference, each.triaged, each.verdict, level
                is_below = isinstance(each, RocHeadline) and each.is_below_controls
                named = quantity, each.metric, each.group
                entries.append(ComparedFigure(name, each.label, *figures, *named, is_below))
        return entries

    @property
    def entries(self) -> list[ComparedFigure]:
        """A rate for each run, measure and group, with its difference from the first run's."""
        return [each for each in self._figures if each.quantity == self.quantity]

    @property
    def score_entries(self) -> list[ComparedFigure]:
        """The same for each score's AUC. Runs without controls have each metric's mean."""
        return [each for each in self._figures if each.quantity != self.quantity]

    @functools.cached_property
    def changed(self) -> dict[str, ChangedTexts]:
        """For each later run on the first one's data, the `texts` whose scores changed most."""
        (_, first), *later = self.runs.items()
        found = {name: changed_texts(first.groups[0], run.groups[0]) for name, run in later}
        return {name: each for name, each in found.items() if each}

    def stored(self) -> tuple[None, dict[str, Any]]:
        provenance = {name: scores.provenance for name, scores in self.scores.items()}
        return None, {
            "quantity": self.quantity,
            "rules": self.rules,
            "figures": [each.to_dict() for each in self.entries],
            "scores": [each.to_dict() for each in self.score_entries],
            "changed": {name: each.to_dict() for name, each in self.changed.items()},
            "runs": provenance,
        }


def _main_figure(headline: Headline, usual: str) -> tuple[str, float | None]:
    """With what it is called."""
    if isinstance(headline, MeanHeadline):
        return "mean", headline.mean
    if type(headline) is RocHeadline:
        return "AUC", headline.auc
    return usual, headline.value
