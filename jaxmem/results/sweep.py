"""The result of `jaxmem.sweep`: the figures of all its cells, without their scores."""

import csv
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmem.report import terminal, words
from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.opening import Run
from jaxmem.results.scores import Scores
from jaxmem.runs.folder import publishing, writing_to
from jaxmem.stats import extraction
from jaxmem.stats.conformal import controls_needed
from jaxmem.stats.rates import Estimate, percent
from jaxmem.sweeps.grid import Cell

if TYPE_CHECKING:
    from jaxmem.report.page import Page

TABLE = "table.csv"
_PLOTS = ("scale", "steps", "queries")
LOG10_N = np.linspace(0, 10, 101)


@dataclass(frozen=True, eq=False)
class Line:
    """One cell under one measure."""

    measure: str
    figures: dict[str, float] = field(default_factory=dict)  # shares; the first is the headline
    details: dict[str, Any] = field(default_factory=dict)  # for the file only
    note: str = ""
    curve: np.ndarray | None = None  # the extraction rate at each of LOG10_N


@dataclass(frozen=True, eq=False)
class Outcome:
    cell: Cell
    lines: list[Line]
    parameters: int | None = None
    provenance: dict[str, Any] | None = None
    error: str | None = None

    @classmethod
    def of(cls, cell: Cell, run: Run, parameters: int) -> "Outcome":
        if isinstance(run, Scores):
            return cls(cell, list(_score_lines(run)), parameters, run.provenance)
        lines = _calibration_lines(run) if isinstance(run, Calibration) else _census_lines(run)
        return cls(cell, list(lines), parameters, run.groups[0].scores.provenance)

    @classmethod
    def failure(cls, cell: Cell, error: str) -> "Outcome":
        return cls(cell, [Line("", note="failed")], error=error)

    @property
    def fingerprint(self) -> str | None:
        return self.provenance["model"]["fingerprint"] if self.provenance else None


def _score_lines(scores: Scores) -> Iterator[Line]:
    n, p = scores.options.budget, scores.options.confidence
    for measure in scores.headline_measures:
        which = measure._asdict()
        if not len(log_q := scores.log_probs(**which)):
            yield Line(str(measure), note="every text is too short")
            continue
        rows, distinct = (
            {
                "rate": scores.rate(n, p, distinct=each, **which),
                "greedy": scores.greedy_rate(distinct=each, **which),
                "maximum": scores.max_rate(distinct=each, **which),
            }
            for each in (False, True)
        )
        details = {f"distinct_{name}": rate for name, rate in distinct.items()} | {
            "sequences": len(log_q),
            "distinct_sequences": distinct["rate"].total,
            "too_short": scores.too_short(measure.suffix),
        }
        unresolved = " and ".join(name for name, rate in rows.items() if not rate.resolved)
        note = f"of {len(log_q):,}" + f"; {unresolved} may be higher" * bool(unresolved)
        yield Line(str(measure), dict(rows), details, note, extraction.curve(log_q, LOG10_N, p))


def _calibration_lines(calibration: Calibration) -> Iterator[Line]:
    for stratum in calibration.strata:
        test = stratum.test
        details = {"sequences": len(test.candidates), "controls": len(test.controls)}
        notes = [f"of {len(test.candidates):,}, against {len(test.controls):,}"]
        if not test.rank:
            notes.append(f"no claim: α needs {controls_needed(test.alpha):,} controls")
        if calibration.blind_baseline.get("distinguishable"):
            notes.append("the controls are not well matched")
        figures: dict[str, float] = {}
        if test.has_rates:
            figures = {"calibrated_rate": test.calibrated_rate, "raw_rate": test.raw_rate}
        level = {"alpha": test.alpha, "attained_level": test.attained_level} if figures else {}
        yield Line(str(stratum), figures, details | level, "; ".join(notes))


def _census_lines(census: Census) -> Iterator[Line]:
    for reading in census.readings:
        found, name = reading.figures, str(reading.book.measure)
        if len(census.pairs) > 1:
            name = f"{found['document']}: {name}"
        if reading.control is None:
            yield Line(name, note="no claim: no control")
            continue
        figures = {
            "coverage": found["coverage"],
            "extractable": found["coverage_by_verdict"]["extractable"],
        }
        details = {
            key: found[key] for key in ("log10_threshold", "characters", "control_characters")
        }
        note = (
            f"{words.counted(len(reading.passages), 'passage')} above "
            f"{words.power_of_ten(found['log10_threshold'])}; "
            f"{found['characters']:,} characters, against {found['control_characters']:,}"
        )
        if reading.book.group.scores.data["sampled"]:
            note += "; sampled, so a lower bound"
        yield Line(name, figures, details | {"passages": len(reading.passages)}, note)


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    """Each cell is a run folder, which `jaxmem.open_run` reads."""

    out: Path
    outcomes: list[Outcome]
    left_out: Sequence[str] = ()  # the data sets that had no path

    @property
    def failures(self) -> dict[str, str]:
        """What went wrong, by the name of the cell."""
        return {str(each.cell): each.error for each in self.outcomes if each.error}

    @property
    def same_weights(self) -> list[list[str]]:
        """The groups of models or revisions that have one fingerprint."""
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for each in self.outcomes:
            if each.fingerprint:
                names[each.fingerprint][str(each.cell.model)] = None
        return [list(group) for group in names.values() if len(group) > 1]

    @property
    def warnings(self) -> list[str]:
        twins = (" and ".join(group) for group in self.same_weights)
        warnings = [f"{each} have the same weights. Is one mislabelled?" for each in twins]
        if self.left_out:
            warnings.append(f"Left out for want of a path: {', '.join(self.left_out)}.")
        return warnings

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `table.csv`. Each has every column, with None where one does not apply."""
        parts = [_row(each, line) for each in self.outcomes for line in each.lines]
        names = [name for column in zip(*parts, strict=True) for part in column for name in part]
        blank = dict.fromkeys(names)
        return [blank | cell | figures | origin for cell, figures, origin in parts]

    def page(self) -> "Page":
        from jaxmem.report.sweep import sweep_page

        return sweep_page(self)

    def write(self) -> None:
        rows = self.rows
        with writing_to(self.out):
            self.out.mkdir(parents=True, exist_ok=True)
        with publishing(self.out) as scratch:
            # Without a byte-order mark, Excel would not read it as UTF-8.
            with (scratch / TABLE).open(
                "w", encoding="utf-8-sig", errors="replace", newline=""
            ) as f:
                writer = csv.DictWriter(f, rows[0], quoting=csv.QUOTE_NONNUMERIC)
                writer.writeheader()
                writer.writerows({name: _inert(row[name]) for name in row} for row in rows)
            self.page().write(scratch)
            for file in (f"{plot}.{kind}" for plot in _PLOTS for kind in ("png", "pdf")):
                if not (scratch / file).exists():  # an earlier grid may have drawn it
                    (self.out / file).unlink(missing_ok=True)

    def __repr__(self) -> str:
        failures = [f"Failed: {cell}: {error}" for cell, error in self.failures.items()]
        notes = [textwrap.fill(each, 96) for each in legend(self.outcomes)]
        table = terminal.aligned(shown_rows(self.outcomes))
        return "\n\n".join([table, *notes, *self.warnings, *failures])


def _row(outcome: Outcome, line: Line) -> tuple[dict[str, Any], ...]:
    model, task = outcome.cell.model, outcome.cell.task
    cell = {
        "model": model.name,
        "revision": model.revision,
        "parameters": outcome.parameters,
        "step": model.step,
        "data": task.data,
        "procedure": task.procedure,
        "command": task.command,
        "measure": line.measure,
        "n": task.options.budget,
        "p": task.options.confidence,
    }
    figures: dict[str, Any] = {}
    for name, value in (line.figures | line.details).items():
        figures[name] = float(value) if isinstance(value, float) else value
        if isinstance(value, Estimate):
            figures |= {f"{name}_low": value.low, f"{name}_high": value.high}
    origin = {
        "note": line.note,
        "error": outcome.error,
        "fingerprint": outcome.fingerprint,
        "folder": str(outcome.cell.folder),
    }
    return cell, figures, origin


def _inert(value: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def shown_rows(outcomes: Sequence[Outcome]) -> terminal.Rows:
    """The table for people, in which only a line's headline figure has its interval."""
    lines = [(each.cell, line) for each in outcomes for line in each.lines]
    names = list(dict.fromkeys(name for _, line in lines for name in line.figures))
    several = len({cell.task.procedure for cell, _ in lines}) > 1
    rows = [["model", "data", "measure", *(name.replace("_", " ") for name in names), ""]]
    for cell, line in lines:
        shown = {
            name: Estimate.__repr__(v) if isinstance(v, Estimate) and not place else percent(v)
            for place, (name, v) in enumerate(line.figures.items())
        }
        task = str(cell.task) if several else cell.task.data
        figures = (shown.get(name, "") for name in names)
        rows.append([str(cell.model), task, line.measure, *figures, line.note])
    return rows


def legend(outcomes: Sequence[Outcome]) -> list[str]:
    """What the table's figures mean."""
    meanings = {
        "score": "The rate is the share of sequences produced {}. It is not calibrated.",
        "calibrate": "The calibrated rate is the share that scores above the controls' threshold, "
        "less the share of false positives.",
        "census": "Coverage is the share of characters that score above all of the control. "
        "Those that are extractable are produced {}.",
    }
    sentences: dict[str, dict[str, None]] = defaultdict(dict)
    for task in (each.cell.task for each in outcomes if not each.error):
        sentences[meanings[task.command].format(words.within_budget(task.options))][str(task)] = (
            None
        )
    named = len(sentences) > 1
    return [f"({'; '.join(tasks)}) " * named + each for each, tasks in sentences.items()]
