"""The page that compares several runs."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxmem.report import plots
from jaxmem.report.comparison.text import (
    below_statements,
    changed_counts,
    changed_rows,
    comparison_notes,
    comparison_rows,
    score_rows,
)
from jaxmem.report.formatting import probability, with_interval
from jaxmem.report.page import Page, Section
from jaxmem.report.score.page import quoted
from jaxmem.report.score.plots import CURVE_LOG10_N
from jaxmem.results.comparison import ComparedFigure, Comparison
from jaxmem.stats import extraction
from jaxmem.stats.rates import Statistic, number, percent


def _curves(comparison: Comparison) -> Figure:
    curves: dict[str, dict[str, np.ndarray]] = {}
    for name, scores in comparison.scores.items():
        for measure in scores.headline_measures:
            if len(log_q := scores.log_probs_or_skipped(measure)):
                rates = extraction.curve(log_q, CURVE_LOG10_N, scores.options.confidence)
                curves.setdefault(str(measure), {})[name] = rates
    figure, axes = plots.panels(list(curves)[: plots.MOST_PANELS])
    for ax, by_run in zip(axes, curves.values(), strict=False):
        for place, name in enumerate(comparison.runs):
            if name in by_run:
                scores = comparison.scores[name]
                at_least = " (at least)" if scores.triaged or scores.stopped_early else ""
                label = f"{place + 1}. {comparison.titles[name]}{at_least}"
                ax.plot(CURVE_LOG10_N, by_run[name], color=f"C{place}", label=label)
        plots.label_powers_of_ten(ax, plots.QUERIES)
        plots.label_percent(ax, "extraction rate")
    return plots.add_legend(figure)


def _value(entry: ComparedFigure) -> str:
    if isinstance(entry.value, Statistic):
        return number(entry.value)
    return f"at least {percent(entry.value)}" if entry.lower_bound else percent(entry.value)


def _finding(entry: ComparedFigure, comparison: Comparison) -> str:
    first, run = next(iter(comparison.titles.values())), comparison.titles[entry.run]
    stated = f"In {run}, the {entry.quantity} is {_value(entry)} ({entry.measure})."
    if entry.verdict:
        stated += f" Its verdict is “{entry.verdict}”."
    if entry.lower_bound:
        return f"{stated} Triage skipped some of its windows, so no difference is tested."
    if (change := entry.difference) is None:
        return stated
    if entry.log_common_threshold is not None:
        first += f", with both at τ = {probability(entry.log_common_threshold)}"
    clear = "a clear change" if change.low > 0 or change.high < 0 else "inconclusive"
    return f"{stated} Against {first}, it moves by {with_interval(change)}: {clear}."


def _leading(entries: list[ComparedFigure], comparison: Comparison) -> list[ComparedFigure]:
    """Each run's first figure over all its rows."""
    first = {each.run: each for each in reversed(entries) if each.group is None}
    return [first[name] for name in comparison.runs if name in first]


def _score_sections(comparison: Comparison) -> list[Section]:
    sections = []
    if entries := comparison.score_entries:
        sections.append(
            Section(f"Each score's {entries[0].quantity}", table=score_rows(comparison))
        )
    for run, changed in comparison.changed.items():
        header, *rows = changed_rows(changed)
        quotes = [quoted(each.text) for each in changed.texts]
        table: list[Any] = [[*header, "text" if any(quotes) else ""]]
        table += [[*row, quote] for row, quote in zip(rows, quotes, strict=True)]
        heading = f"The texts that changed most in {comparison.titles[run]}"
        sections.append(Section(heading, changed_counts(changed), table=table))
    return sections


def page(comparison: Comparison) -> Page:
    name, scores = next(iter(comparison.scores.items()))
    titles = comparison.titles
    entries = _leading(comparison.entries, comparison)
    paired = [e for e in _leading(comparison.score_entries, comparison) if e.difference is not None]
    findings = [_finding(each, comparison) for each in entries]
    return Page(
        f"A comparison of {len(comparison.runs)} runs",
        finding=[
            *(findings or ["None of these runs has enough controls for a claim."]),
            *(_finding(each, comparison) for each in paired),
            *below_statements(comparison),
        ],
        tiles=[(_value(each), titles[each.run]) for each in entries],
        compared_with=[
            f"Each run with the first, {titles[name]}. Differences of rates are in percentage "
            "points, and are given only where the sequences and the settings are the same.",
            *comparison_notes(comparison),
        ],
        limits=[
            "Why the runs differ. Runs that differ in data or settings are listed, and not tested.",
            "More than each run shows alone: see its own report for its controls and limits.",
        ],
        sections=[
            Section("Every measure", table=comparison_rows(comparison)),
            *_score_sections(comparison),
            Section(
                "Extraction against the number of queries",
                f"At p = {scores.options.confidence:g}. These rates are not calibrated.",
                ("comparison", _curves(comparison)),
            ),
        ],
        provenance={titles[run]: each.provenance for run, each in comparison.scores.items()},
    )
