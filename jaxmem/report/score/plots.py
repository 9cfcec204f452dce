"""The (n, p) curves, and the rates by group or prefix length."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from jaxmem.report import plots
from jaxmem.report.score.text import part_name, point
from jaxmem.results.rates import CHANCES
from jaxmem.results.scores import Scores
from jaxmem.results.summary import Measure
from jaxmem.stats import extraction

CURVE_LOG10_N = np.linspace(0, 10, 401)
_POINTS = ((1, 0.1), (10, 0.1), (100, 0.1))  # (n, p), as in Hayes et al.'s Figure 6


def rates_by(scores: Scores, part: str, measures: Sequence[Measure]) -> Figure:
    """`part` is "group" or "prefix"."""
    options, measures = scores.options, measures[: plots.MOST_PANELS]
    figure, axes = plots.panels(list(map(str, measures)), scores.model_name)
    figure.set_figwidth(10)  # for the legend
    colours = [plots.GREY, *colormaps["viridis"](np.linspace(0.9, 0.3, len(_POINTS) + 1))]
    for ax, measure in zip(axes, measures, strict=True):
        parts = scores.breakdown(part, measure)
        parts = plots.largest_groups(parts, [each["greedy"]["total"] for each in parts])
        series = {"greedy": [each["greedy"] for each in parts]}
        for n, p in _POINTS:
            points = (rate for each in parts for rate in each["extraction"])
            series[point(n, p)] = [x for x in points if (x["n"], x["p"]) == (n, p)]
        budget = point(options.budget, options.confidence)
        series[budget] = [each["within_budget"] for each in parts]
        labels = [str(each[part]) for each in parts]
        plots.draw_bars(ax, part_name(part, options), labels, series, colours)
        plots.label_percent(ax, "extraction rate")
    return plots.add_legend(figure)


def extraction_curves(scores: Scores, measures: Sequence[Measure]) -> Figure:
    measures = [each for each in measures if len(scores.places(*each))][: plots.MOST_PANELS]
    figure, axes = plots.panels(list(map(str, measures)), scores.model_name)
    colours = colormaps["viridis"](np.linspace(0.75, 0.05, len(CHANCES)))
    for ax, measure in zip(axes, measures, strict=True):
        which = measure._asdict()
        log_q = scores.log_probs(**which)
        for p, colour in zip(CHANCES, colours, strict=True):
            rates = extraction.curve(log_q, CURVE_LOG10_N, p)
            resolved = extraction.log10_queries(scores.log_resolution(**which), p) >= CURVE_LOG10_N
            ax.plot(CURVE_LOG10_N[resolved], rates[resolved], color=colour, label=f"p = {p}")
            if not resolved.all():
                ax.plot(CURVE_LOG10_N, rates, color=colour, alpha=0.25)
                ax.plot([], color=plots.INK, alpha=0.25, label="unresolved: at least")
        ax.axhline(scores.greedy_rate(**which), color=plots.INK, ls="--", lw=1, label="greedy")
        if (most := scores.max_rate(**which)) < 1 and most.resolved:
            ax.axhline(most, color=plots.INK, ls=":", lw=1, label="maximum")
        ax.set(xlim=(0, CURVE_LOG10_N[-1]), ylim=(0, None))
        plots.label_powers_of_ten(ax, plots.QUERIES)
        plots.label_percent(ax, "extraction rate")
    return plots.add_legend(figure)
