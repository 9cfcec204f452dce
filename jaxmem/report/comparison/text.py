"""A comparison as tables and their notes, for the terminal and for the page."""

from jaxmem.report.formatting import (
    TextTable,
    aligned,
    counted,
    probability,
    shown_label,
    shown_score,
    wrapped,
)
from jaxmem.report.score.text import first_groups, part_name
from jaxmem.report.statements import RULES, below_controls, extractable_means
from jaxmem.results.changes import ChangedTexts
from jaxmem.results.comparison import ComparedFigure, Comparison
from jaxmem.stats.rates import Estimate, percent

_MOST_CHANGED = 10  # in the terminal


def _rows(entries: list[ComparedFigure], quantity: str, comparison: Comparison) -> TextTable:
    """The figures of all the rows come first, since a page cuts a long table."""
    table = [["run", "measure", quantity, "paired difference from the first run"]]
    for each in sorted(entries, key=lambda entry: entry.group is not None):
        value = repr(each.value) if isinstance(each.value, Estimate) else percent(each.value)
        if each.lower_bound:
            value = f"at least {value} (triaged, so not paired)"
        if each.verdict:
            value += f", {each.verdict}"
        difference = "" if each.difference is None else repr(each.difference)
        if each.log_common_threshold is not None:
            difference += f" at τ = {probability(each.log_common_threshold)}"
        measure = each.measure
        if each.group is not None:
            name = part_name("group", comparison.scores[each.run].options)
            measure += f", {name} {shown_label(each.group)}"
        table.append([comparison.titles[each.run], measure, value, difference])
    return table


def comparison_rows(comparison: Comparison) -> TextTable:
    return _rows(comparison.entries, comparison.quantity, comparison)


def score_rows(comparison: Comparison) -> TextTable:
    entries = comparison.score_entries
    return _rows(entries, entries[0].quantity, comparison)


def changed_counts(changed: ChangedTexts) -> str:
    return (
        f"Of {counted(changed.compared, 'distinct sequence')}, {changed.rose:,} rose and "
        f"{changed.fell:,} fell ({changed.measure})."
    )


def changed_rows(changed: ChangedTexts) -> TextTable:
    has_groups = any(each.group for each in changed.texts)
    rows = [["id", "row", "group" if has_groups else "", "before", "after"]]
    for each in changed.texts:
        scores = (shown_score(value, changed.metric) for value in (each.before, each.after))
        rows.append([shown_label(each.id), str(each.row), shown_label(each.group or ""), *scores])
    return rows


def below_statements(comparison: Comparison) -> list[str]:
    aucs = {
        f"{comparison.titles[each.run]}, {each.measure}": each.value
        for each in comparison.score_entries
        if each.is_below_controls and isinstance(each.value, Estimate)
    }
    return [below_controls(aucs)] if aucs else []


def comparison_notes(comparison: Comparison) -> list[str]:
    first = next(iter(comparison.runs.values()))
    notes = [extractable_means(first.groups[0].scores.options)]
    if first.rules:
        notes.append(RULES[first.command][first.rules])
    if any(each.options.metric for each in comparison.scores.values()):
        named = comparison.verdict_metrics.items()
        if listed := ", ".join(f"{metric} in {comparison.titles[run]}" for run, metric in named):
            notes.append(f"Each run's verdicts are by the score that it named first: {listed}.")
    return notes


def _first_rows(rows: TextTable, entries: list[ComparedFigure]) -> str:
    """Only the rows of groups are cut."""
    return first_groups(rows, besides=sum(each.group is None for each in entries))


def text(comparison: Comparison) -> str:
    parts = [_first_rows(comparison_rows(comparison), comparison.entries)]
    if comparison.score_entries:
        parts.append(_first_rows(score_rows(comparison), comparison.score_entries))
    for run, changed in comparison.changed.items():
        part = wrapped(f"Changed most in {comparison.titles[run]}. {changed_counts(changed)}")
        if changed.texts:
            part += f"\n{aligned(changed_rows(changed)[: _MOST_CHANGED + 1])}"
        parts.append(part)
    notes = [" ".join(comparison_notes(comparison)), *below_statements(comparison)]
    return "\n\n".join([*parts, *map(wrapped, notes)])
