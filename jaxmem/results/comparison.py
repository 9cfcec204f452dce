"""Several runs side by side, each against the first."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import public_names
from jaxmem.core.options import PUBLISHED
from jaxmem.report import comparison_summary
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.document import DocumentResult
from jaxmem.results.groups import Group, Selection
from jaxmem.results.result import Result
from jaxmem.results.scores import Measure, Scores
from jaxmem.results.strata import Stratum
from jaxmem.runs.procedure import procedure
from jaxmem.stats.extraction import is_extractable
from jaxmem.stats.paired import calibrated_difference, coverage_difference, paired_difference
from jaxmem.stats.rates import Estimate
from jaxmem.text.lists import CANDIDATE

if TYPE_CHECKING:
    from jaxmem.report.page import Page

QUANTITIES = {"score": "extraction rate", "calibrate": "calibrated rate", "census": "coverage"}


class Outcome(NamedTuple):
    """One run's figure under one measure, and what is needed to pair it with another's."""

    label: str
    key: tuple[Any, ...]  # equal for outcomes of the same data and measure
    value: float
    source: Selection | Stratum | DocumentResult

    @property
    def triaged(self) -> bool:
        return isinstance(self.source, DocumentResult) and self.source.book.group.triaged

    @property
    def verdict(self) -> str | None:
        return None if isinstance(self.source, Selection) else self.source.verdict


class Entry(NamedTuple):
    run: str
    measure: str
    value: float
    difference: Estimate | None  # from the first run, where data and measure are the same
    lower_bound: bool  # the run was triaged
    verdict: str | None
    log_common_threshold: float | None  # at which two censuses are compared


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    command = "report"
    runs: Mapping[str, Scores | Calibration | Census]

    def __post_init__(self) -> None:
        if len(kinds := {run.command for run in self.runs.values()}) > 1:
            raise JaxmemError(f"runs of {' and '.join(sorted(kinds))} cannot be compared")
        if len({s.rules for s in self.scores.values()}) > 1:
            raise JaxmemError("the runs differ in their rules; give one for all")
        analyses = {(s.options.budget, s.options.confidence) for s in self.scores.values()}
        alphas = {getattr(run, "alpha", None) for run in self.runs.values()}
        if len(analyses) > 1 or len(alphas) > 1:
            raise JaxmemError("the runs differ in alpha, budget or confidence; give one for all")

    @property
    def rules(self) -> str | None:
        """None for score runs, which give no verdicts."""
        first = next(iter(self.runs.values()))
        return None if isinstance(first, Scores) else first.rules

    @functools.cached_property
    def titles(self) -> dict[str, str]:
        """Each run's name, as a report shows it."""
        return dict(zip(self.runs, public_names(self.runs), strict=True))

    @property
    def quantity(self) -> str:
        return QUANTITIES[next(iter(self.runs.values())).command]

    @property
    def scores(self) -> dict[str, Scores]:
        return {n: r if isinstance(r, Scores) else r.groups[0].scores for n, r in self.runs.items()}

    @functools.cached_property
    def entries(self) -> list[Entry]:
        bases: dict[tuple[Any, ...], Outcome] = {}
        entries = []
        for number, (name, run) in enumerate(self.runs.items()):
            for each in _outcomes(run):
                if number == 0:
                    bases[each.key] = each
                base = bases.get(each.key) if number else None
                difference, level = _difference(base, each) if base else (None, None)
                figures = each.value, difference, each.triaged, each.verdict, level
                entries.append(Entry(name, each.label, *figures))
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

    def page(self) -> "Page":
        from jaxmem.report.comparison import comparison_page

        return comparison_page(self)

    def __repr__(self) -> str:
        return comparison_summary.summary(self)


def _key(scores: Scores, measure: Measure) -> tuple[Any, ...]:
    """Equal for the same sequences of the same data, scored by the same procedure."""
    options = scores.options
    drawn = (options.sample, options.seed) if options.sample or options.offset == "random" else ()
    settings = procedure(scores.provenance["settings"], near=bool(measure.epsilon))
    alike = [value for name, value in settings.items() if name not in measure._fields]
    return (
        scores.data["fingerprint"],
        Decoding.parse(measure.decoding),
        *measure[1:],
        *drawn,
        *alike,
    )


def _outcomes(run: Scores | Calibration | Census) -> Iterator[Outcome]:
    if isinstance(run, Scores):
        for measure in (each for each in run.measures if len(run.places(*each))):
            rate = run.rate(run.options.budget, run.options.confidence, **measure._asdict())
            rows = Group(CANDIDATE, run.revised(rules=PUBLISHED)).select(measure)  # raw scores
            yield Outcome(str(measure), _key(run, measure), rate, rows)
    elif isinstance(run, Calibration):
        for each in (stratum for stratum in run.strata if stratum.test.has_rates):
            key = (*_key(run.candidates.scores, each.measure), each.lengths)
            yield Outcome(str(each), key, each.test.calibrated_rate, each)
    else:
        for reading in (each for each in run.readings if each.control):
            group, measure = reading.book.group, reading.book.measure
            key = (*_key(group.scores, measure), group.exclusions)
            label = f"{run.titles[group.name]}: {measure}"
            yield Outcome(label, key, reading.coverage(), reading)


def _difference(first: Outcome, second: Outcome) -> tuple[Estimate | None, float | None]:
    """With the common log τ, for censuses."""
    a, b = first.source, second.source
    if first.triaged or second.triaged:  # what triage lost would pass for a change in the model
        return None, None
    if isinstance(a, DocumentResult) and isinstance(b, DocumentResult):
        level = max(a.threshold.log, b.threshold.log)
        return coverage_difference(a.heat, b.heat, level), level
    if isinstance(a, Stratum) and isinstance(b, Stratum):
        return _calibrated_difference(a, b), None
    assert isinstance(a, Selection) and isinstance(b, Selection)
    return _rate_difference(a, b), None


def _rate_difference(first: Selection, second: Selection) -> Estimate | None:
    first, second = _common_rows(first, second)
    if not len(first.places):
        return None
    options = first.scores.options
    before, after = (
        is_extractable(rows.log_q, options.budget, options.confidence) for rows in (first, second)
    )
    return paired_difference(before, after, first.clusters)


def _calibrated_difference(first: Stratum, second: Stratum) -> Estimate | None:
    candidates = _common_rows(first.candidates, second.candidates)
    controls = first.controls, second.controls
    # Controls are paired only if all are the same: leaving some out would move τ.
    same_controls = len({_key(rows.scores, first.measure) for rows in controls}) == 1
    same_controls = same_controls and np.array_equal(_row_keys(controls[0]), _row_keys(controls[1]))
    if not len(candidates[0].places):
        return None
    tests = first.tested(candidates[0], controls[0]), second.tested(candidates[1], controls[1])
    return calibrated_difference(*tests, same_controls=same_controls)


def _common_rows(first: Selection, second: Selection) -> tuple[Selection, Selection]:
    """One run may have removed rows, or found them too short for its tokenizer."""
    _, ours, theirs = np.intersect1d(_row_keys(first), _row_keys(second), return_indices=True)
    return first.where(ours), second.where(theirs)


def _row_keys(rows: Selection) -> np.ndarray:
    """A text's targets may have one offset, and differ in where they start."""
    is_targeted = rows.scores.options.target
    return rows["row"] << 32 | (rows["start"] if is_targeted else rows["offset"])
