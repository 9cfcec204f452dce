"""The plots of a census."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxmem.report import plots
from jaxmem.report.census_findings import at_least, verdict
from jaxmem.report.census_summary import short_names
from jaxmem.results.document import DocumentResult
from jaxmem.stats.census import LOG_10
from jaxmem.stats.extraction import log10_queries
from jaxmem.stats.verdicts import EXTRACTABLE, MEMORIZED, NO_CLAIM, VERDICTS, verdict_codes

_BINS = 1000
_MOST_BARS = 15


def _lowest(reading: DocumentResult) -> float:
    return plots.lowest_exponent(reading.heat.best, reading.threshold.log if reading.control else 0)


def _heading(reading: DocumentResult) -> str:
    group = reading.book.group
    heading = (
        f"{plots.shortened(group.title, 26)} in {plots.shortened(group.scores.model_name, 30)}"
    )
    return f"{heading} (triaged)" if group.triaged else heading


def _title(reading: DocumentResult) -> str:
    return f"{reading.book.measure}\n{verdict(reading)}"


def heat_map(readings: Sequence[DocumentResult]) -> Figure:
    """The best score that spans each character, coloured by its verdict."""
    figure, axes = plots.panels(list(map(_title, readings)), _heading(readings[0]), wide=True)
    for ax, reading in zip(axes, readings, strict=True):
        size, lowest = reading.book.group.scores.data["characters"], _lowest(reading)
        edges = np.unique(np.linspace(0, size, _BINS + 1).astype(int))
        best = reading.heat.best_within(edges[:-1], edges[1:])
        above = best > reading.log_claimed_above
        reachable = reading.extractable_heat.best_within(edges[:-1], edges[1:]) > -np.inf
        verdicts = verdict_codes(above, np.where(reachable, 0, -np.inf))
        for code, colour in enumerate(plots.VERDICT_COLOURS[: 3 if reading.is_finding else 1]):
            tops = np.where(verdicts == code, np.maximum(best / LOG_10, lowest), lowest)
            ax.stairs(
                tops, edges, baseline=lowest, fill=True, color=colour, lw=0, label=VERDICTS[code]
            )
        if reading.control:
            ax.axhline(
                reading.threshold.log / LOG_10, color=plots.CONTROL, lw=1.2, label="threshold τ"
            )
        ax.axhline(
            reading.log_reach / LOG_10,
            color=plots.INK,
            ls="--",
            lw=1,
            label="each passage's budget",
        )
        for gap in reading.book.gaps[:100]:
            ax.axvspan(
                gap["start"],
                gap["end"],
                fc="none",
                ec="#dde1e6",
                hatch="//",
                lw=0,
                label="left out",
            )
        ax.set(xlim=(0, size), ylim=(lowest, 0), xlabel="position in the document, in characters")
        ax.xaxis.set_major_formatter("{x:,.0f}")
        plots.label_powers_of_ten(ax, "best score", axis="y")
    return plots.add_legend(figure)


def coverage_curves(readings: Sequence[DocumentResult]) -> Figure:
    """Coverage against the threshold, with the budget that each threshold needs along the top."""
    figure, axes = plots.panels(list(map(_title, readings)), _heading(readings[0]))
    for ax, reading in zip(axes, readings, strict=True):
        levels = np.linspace(_lowest(reading), 0, 600)
        ax.plot(levels, reading.heat.coverage(levels * LOG_10), color=plots.INK, label="document")
        if reading.control:
            control = reading.control.coverage(levels * LOG_10)
            ax.plot(levels, control, color=plots.CONTROL, clip_on=False, zorder=3, label="control")
            tau = reading.threshold.log / LOG_10
            ax.axvline(tau, color=plots.CONTROL, ls=":", lw=1, label="threshold τ")
        if reading.is_finding:
            bounds = [levels[0], tau, max(tau, reading.log_reach / LOG_10), 0]
            for code, colour in enumerate(plots.VERDICT_COLOURS):
                ax.axvspan(
                    *bounds[code : code + 2], color=colour, alpha=0.2, lw=0, label=VERDICTS[code]
                )
        ax.set(xlim=(levels[0], 0), ylim=(0, None))
        plots.label_powers_of_ten(ax, "threshold on the score")
        plots.label_percent(ax, "coverage")
        _add_budget_axis(ax, reading.confidence)
    return plots.add_legend(figure)


def library_chart(ranked: Sequence[DocumentResult]) -> Figure:
    """A bar for each of the first documents: its coverage, or else its share within budget."""
    shown, scores = ranked[:_MOST_BARS], ranked[0].book.group.scores
    rules = "guarded rules" if shown[0].book.group.guarded else "published rules: no error rate"
    figure, (ax,) = plots.panels([f"{shown[0].book.measure}, {rules}"], scores.model_name)
    figure.set_size_inches(10, 1.7 + 0.22 * len(shown))
    shares = {NO_CLAIM: [each.reachable for each in shown]}
    if controlled := any(each.control for each in shown):
        shares = {
            NO_CLAIM: [each.coverage() if each.control else 0 for each in shown],
            MEMORIZED: [each.coverage() if each.is_finding else 0 for each in shown],
            EXTRACTABLE: [e.coverage(budget=e.budget) if e.is_finding else 0 for e in shown],
        }
    for code, widths in shares.items():
        ax.barh(range(len(shown)), widths, color=plots.VERDICT_COLOURS[code], label=VERDICTS[code])
    names = [plots.shortened(name, 34) for name in short_names(ranked)[:_MOST_BARS]]
    ax.set_yticks(range(len(shown)), names, fontsize=9, parse_math=False)
    what = "coverage above τ" if controlled else "share within the budget"
    ax.set(xlim=(0, max(ax.get_xlim()[1], 0.01)), ylim=(len(shown) - 0.5, -0.5))
    ax.set_xlabel(what + " (a lower bound)" * bool(at_least(*shown)))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return plots.add_legend(figure)


def _add_budget_axis(ax: Axes, confidence: float) -> None:
    offset = float(log10_queries(-100 * LOG_10, confidence)) - 100  # n ≈ 10^offset / q
    top = ax.secondary_xaxis("top", functions=(functools.partial(np.subtract, offset),) * 2)
    plots.label_powers_of_ten(top, f"queries for each passage, at {100 * confidence:g}%")  # type: ignore[arg-type]
