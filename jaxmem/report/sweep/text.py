"""A sweep's table for people, and what its figures mean."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from jaxmem.core.names import escaped
from jaxmem.metrics import REFERENCE
from jaxmem.report.formatting import TextTable, aligned
from jaxmem.report.statements import REFERENCE_LIMIT, RULES, verdicts_by, within_budget
from jaxmem.report.sweep.table import line_name, line_note
from jaxmem.results.metrics import metrics_of
from jaxmem.results.summary import Headline, MeanHeadline, RocHeadline
from jaxmem.results.sweep import Outcome, Sweep
from jaxmem.stats.rates import Estimate, number, percent


def shown_rows(outcomes: Sequence[Outcome]) -> TextTable:
    """Only a line's main figure has its interval."""
    lines = [line for each in outcomes for line in each.lines]
    names = list(dict.fromkeys(name for line in lines for name in line.figures(line.shares)))
    names += dict.fromkeys(name for line in lines for name in _statistics(line))
    several = len({each.cell.task.procedure for each in outcomes}) > 1
    rows = [["model", "data", "measure", *(name.replace("_", " ") for name in names), ""]]
    for each in outcomes:
        task = each.cell.task
        cell = [escaped(str(each.cell.model)), escaped(str(task) if several else task.data)]
        if each.error:
            rows.append([*cell, "", *[""] * len(names), "failed"])
        for line in each.lines:
            shown = {name: percent(share) for name, share in line.figures(line.shares).items()}
            if isinstance(line.value, Estimate):
                shown[line.shares[0]] = Estimate.__repr__(line.value)
            shown |= _statistics(line)
            figures = (shown.get(name, "") for name in names)
            rows.append([*cell, line_name(each, line), *figures, line_note(line)])
    return rows


def _statistics(line: Headline) -> dict[str, str]:
    if isinstance(line, MeanHeadline):
        return {"mean": repr(line.mean)}
    return (
        {"AUC": number(line.auc)} if isinstance(line, RocHeadline) and line.auc is not None else {}
    )


def legend(outcomes: Sequence[Outcome]) -> list[str]:
    """What the table's figures mean."""
    meanings = {
        "score": "The rate is the share of sequences produced {}. It is not calibrated.",
        "calibrate": "The calibrated rate is the share that scores above the controls' threshold, "
        "less the share of false positives.",
        "census": "Coverage is the share of characters above the controls' threshold, and is a "
        "claim only where the verdict is memorized. Those that are extractable are produced {}.",
    }
    sentences: dict[str, dict[str, None]] = defaultdict(dict)
    for task in (each.cell.task for each in outcomes if not each.error):
        sentence = meanings[task.command].format(within_budget(task.options))
        if rules := RULES.get(task.command):
            sentence += f" {rules[task.options.rules]}"
        if task.command == "calibrate" and (decided := verdicts_by(metrics_of(task.options))):
            sentence += f" {decided}"
            if metrics_of(task.options)[0] == REFERENCE:
                sentence += f" {REFERENCE_LIMIT}"
        sentences[sentence][str(task)] = None
    if len(sentences) == 1:
        return list(sentences)
    return [f"({'; '.join(tasks)}) {each}" for each, tasks in sentences.items()]


def text(sweep: Sweep) -> str:
    failures = [f"Failed: {cell}: {error}" for cell, error in sweep.failures.items()]
    notes = [textwrap.fill(each, 96) for each in legend(sweep.outcomes)]
    table = aligned(shown_rows(sweep.outcomes))
    return "\n\n".join([table, *notes, *map(escaped, [*sweep.warnings, *failures])])
