"""A finished run as the lines of a sweep's table."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxmem.core.options import GUARDED
from jaxmem.report import terminal
from jaxmem.report.census_findings import at_least, verdict
from jaxmem.report.formatting import counted, power_of_ten, shown_label
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.opening import RunResult
from jaxmem.results.scores import Measure, Scores
from jaxmem.runs.table import CONTAINS_TARGET
from jaxmem.stats import extraction
from jaxmem.stats.conformal import ConformalTest, controls_needed

LOG10_N = np.linspace(0, 10, 101)


@dataclass(frozen=True, eq=False)
class Line:
    """One cell under one measure."""

    measure: str
    figures: dict[str, float] = field(default_factory=dict)  # shares; the first is the headline
    details: dict[str, Any] = field(default_factory=dict)  # for the file only
    note: str = ""
    curve: np.ndarray | None = None  # the extraction rate at each of LOG10_N
    bound: str = ""  # the words before a figure that is only a lower bound


def lines_of(run: RunResult) -> list[Line]:
    if isinstance(run, Scores):
        return list(_score_lines(run))
    return list(_calibration_lines(run) if isinstance(run, Calibration) else _census_lines(run))


def _part(scores: Scores, part: str, value: Any) -> str:
    return f", {terminal.part_name(part, scores.options)} {shown_label(str(value))}"


def _score_lines(scores: Scores) -> Iterator[Line]:
    for measure in scores.headline_measures:
        if not len(scores.places(*measure)):
            yield Line(str(measure), note="every text is too short")
            continue
        yield _score_line(scores, measure)
        for part in scores.parts:
            for each in scores.breakdown(part, measure):
                yield _score_line(scores, measure, **{part: each[part]})


def _score_line(scores: Scores, measure: Measure, **part: Any) -> Line:
    n, p, which = scores.options.budget, scores.options.confidence, measure._asdict() | part
    rows, distinct = (
        {
            "rate": scores.rate(n, p, distinct=each, **which),
            "greedy": scores.greedy_rate(distinct=each, **which),
            "maximum": scores.max_rate(distinct=each, **which),
        }
        for each in (False, True)
    )
    details = {f"distinct_{name}": rate for name, rate in distinct.items()} | {
        "sequences": rows["rate"].total,
        "distinct_sequences": distinct["rate"].total,
        "too_short": None if part else scores.too_short(measure.suffix),
    }
    notes = [f"of {rows['rate'].total:,}"]
    notes += [f"the {name} may be higher" for name, rate in rows.items() if not rate.resolved]
    name = str(measure) + "".join(_part(scores, *each) for each in part.items())
    curve = extraction.curve(scores.log_probs(**which), LOG10_N, p)
    return Line(name, dict(rows), details, "; ".join(notes) + _given_away(scores, measure), curve)


def _given_away(scores: Scores, measure: Measure) -> str:
    contain = scores.prompting(measure.suffix).get(CONTAINS_TARGET)
    return "; prompts contain their targets" if contain and contain["count"] else ""


def _calibration_lines(calibration: Calibration) -> Iterator[Line]:
    scores = calibration.candidates.scores
    unmatched = bool(calibration.blind_baseline.get("distinguishable"))
    for stratum in calibration.strata:
        doubts = ["the controls are not well matched"] if unmatched else []
        if calibration.rules != GUARDED:
            doubts.append("published rules")
        notes = "".join(f"; {each}" for each in doubts) + _given_away(scores, stratum.measure)
        details = {"rules": calibration.rules, "verdict": stratum.verdict}
        line = _test_line(str(stratum), stratum.test, stratum.discoveries, notes, details)
        yield replace(line, note=f"{stratum.verdict}; {line.note}")
        for group, test in stratum.by_group.items():
            name = str(stratum) + _part(scores, "group", group)
            discoveries = stratum.discoveries_by_group[group]
            yield _test_line(name, test, discoveries, notes, {"rules": calibration.rules})


def _test_line(
    name: str, test: ConformalTest, discoveries: int, doubts: str, details: dict[str, Any]
) -> Line:
    details = details | {"sequences": len(test.candidates), "controls": len(test.controls)}
    note = f"of {len(test.candidates):,}, against {len(test.controls):,}"
    note += f"; no claim: α needs {controls_needed(test.alpha):,} controls" * (not test.rank)
    note += "; no level is certified" * (test.certified_level is None) + doubts
    if not test.has_rates:
        return Line(name, {}, details, note)
    figures: dict[str, float] = {"calibrated_rate": test.calibrated_rate, "raw_rate": test.raw_rate}
    levels = {
        "alpha": test.alpha,
        "attained_level": test.attained_level,
        "memorized": int(test.memorized.sum()),
        "expected_by_chance": test.expected_by_chance,
        "discoveries": discoveries,
    }
    return Line(name, figures, details | levels, note)


def _census_lines(census: Census) -> Iterator[Line]:
    for reading in census.readings:
        found, name = reading.figures, str(reading.book.measure)
        if len(census.pairs) > 1:
            name = f"{census.titles[found['document']]}: {name}"
        details: dict[str, Any] = {"rules": census.rules, "verdict": reading.verdict}
        if reading.control is None:
            yield Line(name, details=details, note=verdict(reading))
            continue
        figures = {
            "coverage": found["coverage"],
            "extractable": found["coverage_by_verdict"]["extractable"],
        }
        if tested := reading.significance:
            details |= {"alpha": tested.alpha, "basis": tested.test.basis}
            details |= {"p_value": tested.test.p_value, "q_value": tested.q_value}
        details |= {
            key: found[key] for key in ("log10_threshold", "characters", "control_characters")
        }
        note = (
            f"{verdict(reading)}; {counted(len(reading.passages), 'passage')} above "
            f"{power_of_ten(found['log10_threshold'])}; "
            f"{found['characters']:,} characters, against {found['control_characters']:,}"
        )
        note += "; windows were skipped, so a lower bound" * bool(bound := at_least(reading))
        yield Line(name, figures, details | {"passages": len(reading.passages)}, note, bound=bound)
