"""A sweep's table: a row for each cell and measure."""

import csv
import functools
from pathlib import Path
from typing import Any

from jaxmem.core.options import PUBLISHED
from jaxmem.report.census.findings import stated_verdict
from jaxmem.report.formatting import counted, power_of_ten, shown_label
from jaxmem.report.score.text import part_name
from jaxmem.results.summary import (
    CalibrationHeadline,
    CensusHeadline,
    Headline,
    MeanHeadline,
    RateHeadline,
)
from jaxmem.results.sweep import Outcome, Sweep
from jaxmem.stats.rates import Estimate

_GIVEN_AWAY = "prompts contain their targets"
_BELOW = "candidates score below controls"


def line_name(outcome: Outcome, line: Headline) -> str:
    if line.part is None:
        return line.label
    part, value = line.part
    return f"{line.label}, {part_name(part, outcome.cell.task.options)} {shown_label(str(value))}"


@functools.singledispatch
def line_note(line: Headline) -> str:
    """What a reader must know beside the figures."""
    raise NotImplementedError


@line_note.register
def _(line: RateHeadline) -> str:
    if not line.sequences:
        return "every text is too short"
    rates = line.figures(line.shares).items()
    notes = [f"of {line.sequences:,}"]
    notes += [f"the {name} may be higher" for name, rate in rates if not rate.resolved]
    return "; ".join([*notes, _GIVEN_AWAY] if line.gives_away else notes)


@line_note.register
def _(line: MeanHeadline) -> str:
    return f"of {line.sequences:,}"


@line_note.register
def _(line: CalibrationHeadline) -> str:
    notes = {
        f"{line.verdict}": line.verdict,
        f"of {line.sequences:,}, against {line.controls:,}": True,
        f"no claim: α needs {line.controls_needed or 0:,} controls": line.controls_needed,
        f"{line.untested or 0:,} have too few controls of their length": line.untested,
        _BELOW: line.is_below_controls,
        "no level is certified": not line.is_certified,
        "the controls are not well matched": line.is_unmatched,
        "published rules": line.rules == PUBLISHED,
        _GIVEN_AWAY: line.gives_away,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


@line_note.register
def _(line: CensusHeadline) -> str:
    if line.passages is None or line.log10_threshold is None:
        return stated_verdict(line)
    note = (
        f"{stated_verdict(line)}; {counted(line.passages, 'passage')} above "
        f"{power_of_ten(line.log10_threshold)}; "
        f"{line.characters:,} characters, against {line.control_characters:,}"
    )
    return f"{note}; windows were skipped, so a lower bound" if line.is_lower_bound else note


def table_rows(sweep: Sweep) -> list[dict[str, Any]]:
    parts = []
    for each in sweep.outcomes:
        parts += [_row(each, line) for line in each.lines] or [_row(each, None)]
    names = [name for column in zip(*parts, strict=True) for part in column for name in part]
    blank = dict.fromkeys(names)
    return [blank | cell | figures | origin for cell, figures, origin in parts]


def write_table(sweep: Sweep, path: Path) -> None:
    rows = table_rows(sweep)
    # Without a byte-order mark, Excel would not read it as UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0], quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows({name: _inert(row[name]) for name in row} for row in rows)


def _row(outcome: Outcome, line: Headline | None) -> tuple[dict[str, Any], ...]:
    model, task = outcome.cell.model, outcome.cell.task
    cell = {
        "model": model.alias or model.name,
        "revision": model.revision,
        "parameters": outcome.parameters,
        "step": model.step,
        "data": task.data,
        "procedure": task.procedure,
        "command": task.command,
        "measure": line_name(outcome, line) if line else "",
        "n": task.options.budget,
        "p": task.options.confidence,
    }
    figures: dict[str, Any] = {}
    for name, value in line.figures(line.shares + line.details).items() if line else ():
        figures[name] = float(value) if isinstance(value, float) else value
        if isinstance(value, Estimate):
            figures |= {f"{name}_low": value.low, f"{name}_high": value.high}
    origin = {
        "note": line_note(line) if line else "failed",
        "error": outcome.error,
        "fingerprint": outcome.fingerprint,
        "folder": outcome.cell.public_folder if model.alias else str(outcome.cell.folder),
    }
    return cell, figures, origin


def _inert(value: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
