"""The result of `jaxmem.sweep`: the figures of all its cells, without their scores."""

import csv
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmem.core.names import escaped, public_names, without_folders
from jaxmem.core.options import CalibrateOptions
from jaxmem.core.run_files import SWEEP, TABLE
from jaxmem.report import statements
from jaxmem.report.formatting import TextTable, aligned
from jaxmem.results.opening import RunResult
from jaxmem.results.scores import Scores
from jaxmem.runs.folder import locked
from jaxmem.runs.outputs import publishing
from jaxmem.stats.rates import Estimate, percent
from jaxmem.sweeps.grid import Cell
from jaxmem.sweeps.lines import Line, lines_of

if TYPE_CHECKING:
    from jaxmem.report.page import Page

_PATIENCE = 120  # seconds: sweeps of other models may share the folder, and end together
_WITHHELD = "Not recorded, since it may quote the data. Repeat the command to see it."


@dataclass(frozen=True, eq=False)
class Outcome:
    cell: Cell
    lines: list[Line]
    parameters: int | None = None
    provenance: dict[str, Any] | None = None
    error: str | None = None

    @classmethod
    def of(cls, cell: Cell, run: RunResult, parameters: int) -> "Outcome":
        scores = run if isinstance(run, Scores) else run.groups[0].scores
        return cls(cell, lines_of(run), parameters, scores.provenance)

    @classmethod
    def failure(cls, cell: Cell, error: str) -> "Outcome":
        return cls(cell, [Line("", note="failed")], error=error)

    @property
    def fingerprint(self) -> str | None:
        return self.provenance["model"]["fingerprint"] if self.provenance else None

    def public(self, model: str, data: str) -> "Outcome":
        """Under these names, and with only an error that is about the model."""
        cell, error = self.cell, self.error
        if error and error.startswith(about := escaped(f"{cell.model.name}: ")):
            error = f"{model}: {without_folders(error.removeprefix(about))}"
        elif error:
            error = _WITHHELD
        cell = replace(
            cell, model=replace(cell.model, alias=model), task=replace(cell.task, data=data)
        )
        return replace(self, cell=cell, error=error)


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
        """The rows of `table.csv`, but with whole paths and errors. None fills the gaps."""
        parts = [_row(each, line) for each in self.outcomes for line in each.lines]
        names = [name for column in zip(*parts, strict=True) for part in column for name in part]
        blank = dict.fromkeys(names)
        return [blank | cell | figures | origin for cell, figures, origin in parts]

    def public(self) -> "Sweep":
        """As the page and the table show it, which are made to be shared."""
        models = public_names(each.cell.model.name for each in self.outcomes)
        data = public_names(each.cell.task.data for each in self.outcomes)
        outcomes = list(map(Outcome.public, self.outcomes, models, data))
        return Sweep(self.out, outcomes, public_names(self.left_out))

    def page(self) -> "Page":
        from jaxmem.report.sweep import sweep_page

        return sweep_page(self.public())

    def write(self) -> None:
        rows = self.public().rows
        with locked(self.out, _PATIENCE), publishing(self.out, SWEEP) as scratch:
            # Without a byte-order mark, Excel would not read it as UTF-8.
            with (scratch / TABLE).open(
                "w", encoding="utf-8-sig", errors="replace", newline=""
            ) as f:
                writer = csv.DictWriter(f, rows[0], quoting=csv.QUOTE_NONNUMERIC)
                writer.writeheader()
                writer.writerows({name: _inert(row[name]) for name in row} for row in rows)
            self.page().write(scratch)

    def __repr__(self) -> str:
        failures = [f"Failed: {cell}: {error}" for cell, error in self.failures.items()]
        notes = [textwrap.fill(each, 96) for each in legend(self.outcomes)]
        table = aligned(shown_rows(self.outcomes))
        return "\n\n".join([table, *notes, *map(escaped, [*self.warnings, *failures])])


def _row(outcome: Outcome, line: Line) -> tuple[dict[str, Any], ...]:
    model, task = outcome.cell.model, outcome.cell.task
    cell = {
        "model": model.alias or model.name,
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
        "folder": outcome.cell.public_folder if model.alias else str(outcome.cell.folder),
    }
    return cell, figures, origin


def _inert(value: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def shown_rows(outcomes: Sequence[Outcome]) -> TextTable:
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
        rows.append([escaped(str(cell.model)), escaped(task), line.measure, *figures, line.note])
    return rows


def legend(outcomes: Sequence[Outcome]) -> list[str]:
    """What the table's figures mean."""
    meanings = {
        "score": "The rate is the share of sequences produced {}. It is not calibrated.",
        "calibrate": "The calibrated rate is the share that scores above the controls' threshold, "
        "less the share of false positives.",
        "census": "Coverage is the share of characters above the controls' threshold, and is a "
        "claim only where the verdict is memorized. Those that are extractable are produced {}.",
    }
    rules = {"calibrate": statements.rules_of_a_test, "census": statements.rules_of_a_census}
    sentences: dict[str, dict[str, None]] = defaultdict(dict)
    for task in (each.cell.task for each in outcomes if not each.error):
        sentence = meanings[task.command].format(statements.within_budget(task.options))
        if isinstance(task.options, CalibrateOptions):
            sentence += f" {rules[task.command](task.options.rules)}"
        sentences[sentence][str(task)] = None
    if len(sentences) == 1:
        return list(sentences)
    return [f"({'; '.join(tasks)}) {each}" for each, tasks in sentences.items()]
