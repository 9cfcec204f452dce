"""The page that compares several runs."""

import numpy as np
from matplotlib.figure import Figure

from jaxmem.report import plots
from jaxmem.report.comparison.text import comparison_notes, comparison_rows
from jaxmem.report.formatting import probability, with_interval
from jaxmem.report.page import Page, Section
from jaxmem.report.score.plots import CURVE_LOG10_N
from jaxmem.results.comparison import ComparedFigure, Comparison
from jaxmem.stats import extraction
from jaxmem.stats.rates import percent


def _curves(comparison: Comparison) -> Figure:
    curves: dict[str, dict[str, np.ndarray]] = {}
    for name, scores in comparison.scores.items():
        for measure in scores.headline_measures:
            if len(log_q := scores.log_probs(*measure, bound="lower" if scores.triaged else None)):
                rates = extraction.curve(log_q, CURVE_LOG10_N, scores.options.confidence)
                curves.setdefault(str(measure), {})[name] = rates
    figure, axes = plots.panels(list(curves)[: plots.MOST_PANELS])
    for ax, by_run in zip(axes, curves.values(), strict=False):
        for number, name in enumerate(comparison.runs):
            if name in by_run:
                scores = comparison.scores[name]
                at_least = " (at least)" if scores.triaged or scores.stopped_early else ""
                label = f"{number + 1}. {comparison.titles[name]}{at_least}"
                ax.plot(CURVE_LOG10_N, by_run[name], color=f"C{number}", label=label)
        plots.label_powers_of_ten(ax, plots.QUERIES)
        plots.label_percent(ax, "extraction rate")
    return plots.add_legend(figure)


def _value(entry: ComparedFigure) -> str:
    return f"at least {percent(entry.value)}" if entry.lower_bound else percent(entry.value)


def _finding(entry: ComparedFigure, comparison: Comparison) -> str:
    first, run = next(iter(comparison.titles.values())), comparison.titles[entry.run]
    stated = f"In {run}, the {comparison.quantity} is {_value(entry)} ({entry.measure})."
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


def page(comparison: Comparison) -> Page:
    name, scores = next(iter(comparison.scores.items()))
    titles = comparison.titles
    leading = {each.run: each for each in reversed(comparison.entries)}
    entries = [leading[name] for name in comparison.runs if name in leading]
    return Page(
        f"A comparison of {len(comparison.runs)} runs",
        finding=[_finding(each, comparison) for each in entries]
        or ["None of these runs has enough controls for a claim."],
        tiles=[(_value(each), titles[each.run]) for each in entries],
        compared_with=[
            f"Each run with the first, {titles[name]}. Differences are in percentage points, "
            "and are given only where the sequences and the settings are the same.",
            *comparison_notes(comparison),
        ],
        limits=[
            "Why the runs differ. Runs that differ in data or settings are listed, and not tested.",
            "More than each run shows alone: see its own report for its controls and limits.",
        ],
        sections=[
            Section("Every measure", table=comparison_rows(comparison)),
            Section(
                "Extraction against the number of queries",
                f"At p = {scores.options.confidence:g}. These rates are not calibrated.",
                ("comparison", _curves(comparison)),
            ),
        ],
        provenance={titles[run]: each.provenance for run, each in comparison.scores.items()},
    )
