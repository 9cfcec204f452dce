"""The plots of a census."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxmem.report import plots
from jaxmem.report.census.findings import at_least, stated_verdict
from jaxmem.report.census.text import short_names
from jaxmem.results.document import DocumentResult
from jaxmem.stats.census import LOG_10
from jaxmem.stats.extraction import log10_queries
from jaxmem.stats.verdicts import EXTRACTABLE, MEMORIZED, NO_CLAIM, VERDICTS, verdict_codes

_BINS = 1000
_MOST_BARS = 15


def _lowest(document: DocumentResult) -> float:
    threshold = document.threshold.log if document.control else 0
    return plots.lowest_exponent(document.heat.best, threshold)


def _heading(document: DocumentResult) -> str:
    group = document.book.group
    title, model = plots.shortened(group.title, 26), plots.shortened(group.scores.model_name, 30)
    return f"{title} in {model} (triaged)" if group.triaged else f"{title} in {model}"


def _title(document: DocumentResult) -> str:
    return f"{document.book.measure}\n{stated_verdict(document.headline)}"


def heat_map(documents: Sequence[DocumentResult]) -> Figure:
    """The best score that spans each character, coloured by its verdict."""
    figure, axes = plots.panels(list(map(_title, documents)), _heading(documents[0]), wide=True)
    for ax, document in zip(axes, documents, strict=True):
        size, lowest = document.book.group.scores.data["characters"], _lowest(document)
        edges = np.unique(np.linspace(0, size, _BINS + 1).astype(int))
        best = document.heat.best_within(edges[:-1], edges[1:])
        above = best > document.log_claimed_above
        reachable = document.extractable_heat.best_within(edges[:-1], edges[1:]) > -np.inf
        verdicts = verdict_codes(above, np.where(reachable, 0, -np.inf))
        for code, colour in enumerate(plots.VERDICT_COLOURS[: 3 if document.is_finding else 1]):
            tops = np.where(verdicts == code, np.maximum(best / LOG_10, lowest), lowest)
            ax.stairs(
                tops, edges, baseline=lowest, fill=True, color=colour, lw=0, label=VERDICTS[code]
            )
        if document.control:
            tau = document.threshold.log / LOG_10
            ax.axhline(tau, color=plots.BLUE, lw=1.2, label="threshold τ")
        reach = document.log_reach / LOG_10
        ax.axhline(reach, color=plots.INK, ls="--", lw=1, label="each passage's budget")
        for gap in document.book.gaps[:100]:
            span = gap["start"], gap["end"]
            ax.axvspan(*span, fc="none", ec="#dde1e6", hatch="//", lw=0, label="left out")
        ax.set(xlim=(0, size), ylim=(lowest, 0), xlabel="position in the document, in characters")
        ax.xaxis.set_major_formatter("{x:,.0f}")
        plots.label_powers_of_ten(ax, "best score", axis="y")
    return plots.add_legend(figure)


def coverage_curves(documents: Sequence[DocumentResult]) -> Figure:
    """Coverage against the threshold, with the budget that each threshold needs along the top."""
    figure, axes = plots.panels(list(map(_title, documents)), _heading(documents[0]))
    for ax, document in zip(axes, documents, strict=True):
        levels = np.linspace(_lowest(document), 0, 600)
        ax.plot(levels, document.heat.coverage(levels * LOG_10), color=plots.INK, label="document")
        if document.control:
            control = document.control.coverage(levels * LOG_10)
            ax.plot(levels, control, color=plots.BLUE, clip_on=False, zorder=3, label="control")
            tau = document.threshold.log / LOG_10
            ax.axvline(tau, color=plots.BLUE, ls=":", lw=1, label="threshold τ")
        if document.is_finding:
            bounds = [levels[0], tau, max(tau, document.log_reach / LOG_10), 0]
            for code, colour in enumerate(plots.VERDICT_COLOURS):
                low, high = bounds[code : code + 2]
                ax.axvspan(low, high, color=colour, alpha=0.2, lw=0, label=VERDICTS[code])
        ax.set(xlim=(levels[0], 0), ylim=(0, None))
        plots.label_powers_of_ten(ax, "threshold on the score")
        plots.label_percent(ax, "coverage")
        _add_budget_axis(ax, document.confidence)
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
            NO_CLAIM: [each.headline.coverage or 0 for each in shown],
            MEMORIZED: [each.coverage() if each.is_finding else 0 for each in shown],
            EXTRACTABLE: [each.headline.extractable or 0 for each in shown],
        }
    for code, widths in shares.items():
        ax.barh(range(len(shown)), widths, color=plots.VERDICT_COLOURS[code], label=VERDICTS[code])
    names = [plots.shortened(name, 34) for name in short_names(ranked)[:_MOST_BARS]]
    ax.set_yticks(range(len(shown)), names, fontsize=9, parse_math=False)
    what = "coverage above τ" if controlled else "share within the budget"
    ax.set(xlim=(0, max(ax.get_xlim()[1], 0.01)), ylim=(len(shown) - 0.5, -0.5))
    ax.set_xlabel(f"{what} (a lower bound)" if at_least(*shown) else what)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return plots.add_legend(figure)


def _add_budget_axis(ax: Axes, confidence: float) -> None:
    offset = float(log10_queries(-100 * LOG_10, confidence)) - 100  # n ≈ 10^offset / q
    top = ax.secondary_xaxis("top", functions=(functools.partial(np.subtract, offset),) * 2)
    plots.label_powers_of_ten(top, f"queries for each passage, at {100 * confidence:g}%")  # type: ignore[arg-type]
