"""Several runs side by side, each against the first."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmem.errors import JaxmemError
from jaxmem.report import terminal
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.groups import Group, Selection
from jaxmem.results.reading import Reading
from jaxmem.results.result import Result
from jaxmem.results.scores import Measure, Scores
from jaxmem.runs.procedure import procedure
from jaxmem.scoring.decoding import Decoding
from jaxmem.stats.extraction import is_extractable
from jaxmem.stats.paired import clustered_difference, paired_difference
from jaxmem.stats.rates import Estimate, Rate, clopper_pearson
from jaxmem.text.lists import CANDIDATE

if TYPE_CHECKING:
    from jaxmem.report.page import Page

_BLOCK = 2000  # characters: far longer than a window, so that blocks are nearly independent
_MOST_BLOCKS = 50

QUANTITIES = {"score": "extraction rate", "calibrate": "calibrated rate", "census": "coverage"}


class Outcome(NamedTuple):
    """One run's figure under one measure, and what is needed to pair it with another's."""

    label: str
    key: tuple[Any, ...]  # equal for outcomes of the same data and measure
    value: float
    sequences: Selection | None = None
    hits: np.ndarray | None = None
    level: Estimate | None = None  # subtracted from the share of hits
    reading: Reading | None = None

    @property
    def triaged(self) -> bool:
        return self.reading is not None and self.reading.book.group.triaged


class Entry(NamedTuple):
    run: str
    measure: str
    value: float
    difference: Estimate | None  # from the first run, where data and measure are the same
    lower_bound: bool = False  # the run was triaged


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    command = "report"
    runs: Mapping[str, Scores | Calibration | Census]

    def __post_init__(self) -> None:
        if len(kinds := {run.command for run in self.runs.values()}) > 1:
            raise JaxmemError(f"runs of {' and '.join(sorted(kinds))} cannot be compared")
        analyses = {(s.options.budget, s.options.confidence) for s in self.scores.values()}
        if (
            len(analyses) > 1
            or len({getattr(run, "alpha", None) for run in self.runs.values()}) > 1
        ):
            raise JaxmemError("the runs differ in alpha, budget or confidence; give one for all")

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
                paired = number > 0 and each.key in bases
                difference = _difference(bases[each.key], each) if paired else None
                entries.append(Entry(name, each.label, each.value, difference, each.triaged))
        return entries

    def stored(self) -> tuple[None, dict[str, Any]]:
        figures = [
            each._asdict()
            | {n: v.to_dict() for n, v in each._asdict().items() if isinstance(v, Estimate)}
            for each in self.entries
        ]
        provenance = {name: scores.provenance for name, scores in self.scores.items()}
        return None, {"quantity": self.quantity, "figures": figures, "runs": provenance}

    def page(self) -> "Page":
        from jaxmem.report.comparison import comparison_page

        return comparison_page(self)

    def __repr__(self) -> str:
        return terminal.aligned(terminal.comparison_rows(self))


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
        for measure in run.measures:
            if len((rows := Group(CANDIDATE, run).select(measure)).places):
                hits = is_extractable(rows.log_q, run.options.budget, run.options.confidence)
                yield Outcome(str(measure), _key(run, measure), Rate.of(hits), rows, hits)
    elif isinstance(run, Calibration):
        for each in (stratum for stratum in run.strata if stratum.test.has_rates):
            test, key = each.test, (*_key(run.candidates.scores, each.measure), each.lengths)
            above = np.count_nonzero(test.controls > test.log_threshold)
            level = Estimate(
                test.attained_level, *map(float, clopper_pearson(above, len(test.controls)))
            )
            hits = test.candidates > test.log_threshold
            yield Outcome(str(each), key, test.calibrated_rate, each.candidates, hits, level)
    else:
        for reading in (each for each in run.readings if each.control):
            group, measure = reading.book.group, reading.book.measure
            key = (*_key(group.scores, measure), group.exclusions)
            yield Outcome(f"{group.name}: {measure}", key, reading.coverage(), reading=reading)


def _difference(first: Outcome, second: Outcome) -> Estimate | None:
    if first.triaged or second.triaged:  # what triage lost would pass for a change in the model
        return None
    if first.reading and second.reading:
        return _coverage_difference(first.reading, second.reading)
    assert (
        first.sequences and second.sequences and first.hits is not None and second.hits is not None
    )
    places = [each["row"] << 32 | each["offset"] for each in (first.sequences, second.sequences)]
    _, ours, theirs = np.intersect1d(places[0], places[1], return_indices=True)
    if not len(ours):
        return None
    before, after = first.hits[ours], second.hits[theirs]
    change = paired_difference(before, after)
    names, documents = np.unique(first.sequences["id"][ours], return_inverse=True)
    if len(names) < len(ours):
        change = clustered_difference(
            np.bincount(documents, 1.0 * after - before), np.bincount(documents)
        )
    if first.level is None or second.level is None:
        return change
    # Each run's controls add their own uncertainty.
    a, b = first.level, second.level
    down = np.linalg.norm([change - change.low, a - a.low, b.high - b])
    up = np.linalg.norm([change.high - change, a.high - a, b - b.low])
    return Estimate(value := change + a - b, value - float(down), value + float(up))


def _coverage_difference(first: Reading, second: Reading) -> Estimate:
    size = first.book.group.scores.data["characters"]
    edges = np.linspace(0, size, min(size // _BLOCK, _MOST_BLOCKS) + 2)
    before, after = (
        np.diff(r.heat.covered_before(edges, r.threshold.log)) for r in (first, second)
    )
    return clustered_difference(after - before, np.diff(edges) * first.book.characters / size)
