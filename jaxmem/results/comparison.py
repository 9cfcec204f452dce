"""Several runs side by side, each against the first."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import public_names
from jaxmem.results.differences import Pairable
from jaxmem.results.result import Result, RunResult
from jaxmem.results.scores import Scores
from jaxmem.stats.rates import Estimate


class ComparedFigure(NamedTuple):
    run: str
    measure: str
    value: float
    difference: Estimate | None  # from the first run, where data and measure are the same
    lower_bound: bool  # the run was triaged
    verdict: str | None
    log_common_threshold: float | None  # at which two censuses are compared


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

    @functools.cached_property
    def entries(self) -> list[ComparedFigure]:
        """A figure for each run and measure, with its difference from the first run's."""
        firsts: dict[tuple[Any, ...], Pairable] = {}
        entries = []
        for number, (name, run) in enumerate(self.runs.items()):
            for each, own in run.compared():
                if each.value is None:
                    continue
                difference = level = None
                # What triage lost would pass for a change in the model.
                if number == 0 and not each.triaged:
                    firsts[own.key] = own
                elif own.key in firsts and not each.triaged:
                    difference, level = own.difference(firsts[own.key].rows, own.rows)
                figures = each.value, difference, each.triaged, each.verdict, level
                entries.append(ComparedFigure(name, each.label, *figures))
        return entries

    def stored(self) -> tuple[None, dict[str, Any]]:
        figures = [
            each._asdict()
            | {n: v.to_dict() for n, v in each._asdict().items() if isinstance(v, Estimate)}
            for each in self.entries
        ]
        provenance = {name: scores.provenance for name, scores in self.scores.items()}
        return None, {
            "quantity": self.quantity,
            "rules": self.rules,
            "figures": figures,
            "runs": provenance,
        }
