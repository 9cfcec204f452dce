"""The page that compares several runs."""

import numpy as np
from matplotlib.figure import Figure

from jaxmem.report import plots, terminal, words
from jaxmem.report.extraction import LOG10_N
from jaxmem.report.page import Page, Section
from jaxmem.results.comparison import Comparison, Entry
from jaxmem.stats import extraction
from jaxmem.stats.rates import percent


def _curves(comparison: Comparison) -> Figure:
    curves: dict[str, dict[str, np.ndarray]] = {}
    for name, scores in comparison.scores.items():
        for measure in scores.headline_measures:
            bound = "lower" if scores.triaged else None
            if len(log_q := scores.log_probs(*measure, bound=bound)):
                rates = extraction.curve(log_q, LOG10_N, scores.options.confidence)
                curves.setdefault(str(measure), {})[name] = rates
    figure, axes = plots.panels(list(curves)[: plots.MOST_PANELS])
    for ax, by_run in zip(axes, curves.values(), strict=False):
        for number, name in enumerate(comparison.runs):
            if name in by_run:
                at_least = " (at least)" * comparison.scores[name].triaged
                label = f"{number + 1}. {name}{at_least}"
                ax.plot(LOG10_N, by_run[name], color=f"C{number}", label=label)
        plots.label_powers_of_ten(ax, "queries, n")
        plots.label_percent(ax, "extraction rate")
    return plots.add_legend(figure)


def _value(entry: Entry) -> str:
    return "at least " * entry.lower_bound + percent(entry.value)


def _finding(entry: Entry, quantity: str, first: str) -> str:
    stated = f"In {entry.run}, the {quantity} is {_value(entry)} ({entry.measure})."
    if entry.lower_bound:
        return f"{stated} Triage skipped some of its windows, so no difference is tested."
    if (change := entry.difference) is None:
        return stated
    clear = "a clear change" if change.low > 0 or change.high < 0 else "no clear change"
    return f"{stated} Against {first}, it moves by {words.with_interval(change)}: {clear}."


def comparison_page(comparison: Comparison) -> Page:
    first, scores = next(iter(comparison.scores.items()))
    leading = {each.run: each for each in reversed(comparison.entries)}
    entries = [leading[name] for name in comparison.runs if name in leading]
    return Page(
        f"A comparison of {len(comparison.runs)} runs",
        finding=[_finding(each, comparison.quantity, first) for each in entries]
        or ["None of these runs has enough controls for a claim."],
        tiles=[(_value(each), each.run) for each in entries],
        compared_with=[
            f"Each run with the first, {first}. Differences are in percentage points, and are "
            "given only where the sequences and the settings are the same.",
            f"Extractable means produced {words.within_budget(scores.options)}.",
        ],
        limits=[
            "Why the runs differ. Runs that differ in data or settings are listed, and not tested.",
            "More than each run shows alone: see its own report for its controls and limits.",
        ],
        sections=[
            Section("Every measure", table=terminal.comparison_rows(comparison)),
            Section(
                "Extraction against the number of queries",
                f"At p = {scores.options.confidence:g}. These rates are not calibrated.",
                ("comparison", _curves(comparison)),
            ),
        ],
        provenance={name: each.provenance for name, each in comparison.scores.items()},
    )
