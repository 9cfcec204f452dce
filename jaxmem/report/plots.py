"""The style that all plots share."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmem.report.formatting import shown_label
from jaxmem.stats.census import LOG_10

# Candidates are red and controls blue. Grey is for the rate that the others are read against.
INK, RED, BLUE, GREY = "#22272e", "#b3261e", "#2f6fb0", "#9aa3ad"
VERDICT_COLOURS = ("#b9bfc7", "#f0a93b", "#b3261e")
MOST_PANELS = 12
_MOST_PLOTTED = 12  # the largest groups
QUERIES = "queries for each passage, n"


def panels(
    titles: Sequence[str], heading: str = "", *, wide: bool = False, height: float = 3.2
) -> tuple[Figure, list[Axes]]:
    columns = 1 if wide else min(2, len(titles))
    rows = math.ceil(len(titles) / columns)
    size = (10 if wide else max(5 * columns, 7), 0.7 + (2.5 if wide else height) * rows)
    figure = Figure(size, dpi=150, layout="constrained")
    # Without parse_math=False, a $ in a user's name would start a formula.
    figure.suptitle(shortened(heading), fontweight="bold", fontsize=11, parse_math=False)
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for ax, title in zip(axes, titles, strict=True):
        lines = map(shortened, title.split("\n")[:2])
        ax.set_title("\n".join(lines), fontsize=10, parse_math=False)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.2)
        ax.set_axisbelow(True)
    return figure, axes


def palette() -> dict[str, Any]:
    """A colour for each new name: ten dark ones, and then ten pale."""
    colours = itertools.cycle(colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)]))
    return defaultdict(lambda: next(colours))


def add_legend(figure: Figure) -> Figure:
    """One legend, below all the panels."""
    entries: dict[str, Artist] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    names = [shortened(label, 36) for label in entries]
    style: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": 9}
    for columns in (6, 3, 2, 1):
        figure.legends.clear()
        legend = figure.legend(list(entries.values()), names, ncols=columns, **style)
        for text in legend.get_texts():
            text.set_parse_math(False)
        if legend.get_window_extent().width <= figure.bbox.width:
            break
    return figure


def shortened(text: str, most: int = 72) -> str:
    return text if len(text) <= most else f"…{text[-most:]}"


def label_powers_of_ten(ax: Axes, name: str, axis: str = "x") -> None:
    """The axis holds exponents, since the numbers themselves may not fit a float."""
    chosen = ax.xaxis if axis == "x" else ax.yaxis
    chosen.set_label_text(name)
    chosen.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    chosen.set_major_formatter(lambda exponent, _: f"$10^{{{exponent + 0:g}}}$")


def label_percent(ax: Axes, name: str) -> None:
    ax.set_ylabel(name)
    ax.set_ylim(min(ax.get_ylim()[0], 0), max(ax.get_ylim()[1], 0.01))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def lowest_exponent(*log_probs: np.ndarray | float) -> float:
    """Where an axis of scores starts, so as to show nearly all of those above zero."""
    finite = (values[np.isfinite(values)] for values in map(np.atleast_1d, log_probs))
    lows = [np.quantile(values, 0.01) for values in finite if values.size]
    return 1.1 * min([*lows, -8 * LOG_10]) / LOG_10


def score_distributions(
    groups: Mapping[str, tuple[np.ndarray, np.ndarray, float]], heading: str
) -> Figure:
    """Each panel's title maps to the log scores of candidates and controls, and to log τ."""
    figure, axes = panels(list(groups), heading)
    for ax, (candidates, controls, threshold) in zip(axes, groups.values(), strict=True):
        edges = np.linspace(lowest_exponent(candidates, controls, threshold), 0, 41)
        zeros = _draw_groups(ax, candidates / LOG_10, controls / LOG_10, threshold / LOG_10, edges)
        label_powers_of_ten(ax, f"score (at zero: {zeros})")
    return add_legend(figure)


def metric_distributions(
    groups: Mapping[str, tuple[np.ndarray, np.ndarray, float]], heading: str
) -> Figure:
    """The same for a metric's values, on a plain axis."""
    figure, axes = panels(list(groups), heading)
    for ax, (candidates, controls, threshold) in zip(axes, groups.values(), strict=True):
        values = np.concatenate([candidates, controls])
        finite = values[np.isfinite(values)]
        shown = finite[finite >= np.quantile(finite, 0.01)] if finite.size else finite
        edges = np.histogram_bin_edges(shown, 40)
        left_out = _draw_groups(ax, candidates, controls, threshold, edges)
        ax.set_xlabel("score" if finite.size == values.size else f"score (not drawn: {left_out})")
    return add_legend(figure)


def _draw_groups(
    ax: Axes, candidates: np.ndarray, controls: np.ndarray, threshold: float, edges: np.ndarray
) -> str:
    """Returns the shares that are at -inf, and so are not drawn."""
    for name, values, colour in (("candidates", candidates, RED), ("controls", controls, BLUE)):
        counts = np.histogram(values[values > -np.inf].clip(edges[0]), edges)[0]
        ax.stairs(
            counts / max(len(values), 1), edges, fill=True, color=colour, alpha=0.55, label=name
        )
    if np.isfinite(threshold):
        ax.axvline(threshold, color=INK, linewidth=1, label="threshold τ")
    label_percent(ax, "share of the group")
    shares = (f"{np.mean(v == -np.inf):.1%}" if v.size else "none" for v in (candidates, controls))
    return "{} of candidates, {} of controls".format(*shares)


def largest_groups(groups: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
    """As many as a plot can hold, in their own order."""
    places = np.argsort(np.negative(sizes), kind="stable")[:_MOST_PLOTTED]
    return [groups[place] for place in sorted(places)]


def draw_bars(
    ax: Axes,
    name: str,
    labels: Sequence[str],
    series: Mapping[str, Sequence[dict[str, Any]]],
    colours: Sequence[Any],
) -> None:
    """Each series has a rate, with its low and high, for each label."""
    width, places = 0.8 / len(series), np.arange(len(labels))
    thin = {"ecolor": INK, "elinewidth": 0.7}
    for number, (label, bars) in enumerate(series.items()):
        rate, low, high = (np.array([bar[key] for bar in bars]) for key in ("rate", "low", "high"))
        centres = places - 0.4 + width * (number + 0.5)
        errors = np.maximum([rate - low, high - rate], 0)
        ax.bar(centres, rate, width, yerr=errors, color=colours[number], error_kw=thin, label=label)
    shown = [shown_label(each, 18) for each in labels]
    rotation, anchor = (30, "right") if sum(map(len, shown)) > 40 else (0, "center")
    ax.set_xticks(places, shown, parse_math=False, rotation=rotation, ha=anchor)
    ax.set_xlabel(shown_label(name), parse_math=False)
    ax.grid(False, axis="x")
