"""Plots of (n, p) extraction, and the style that all plots share."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmem.stats import extraction

INK = "#22272e"


def panels(titles: Sequence[str], heading: str, columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((max(5.2 * columns, 7), 0.4 + 3.6 * rows), dpi=150, layout="constrained")
    # Without parse_math=False, a $ in a user's name would start a formula.
    figure.suptitle(shortened(heading), fontweight="bold", parse_math=False)
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(shortened(title), fontsize=10, parse_math=False)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.2)
    return figure, axes


def shortened(text: str, most: int = 72) -> str:
    return text if len(text) <= most else f"…{text[-most:]}"


def label_powers_of_ten(ax: Axes) -> None:
    """The x axis holds exponents, since the numbers themselves may not fit a float."""
    ax.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True))
    ax.xaxis.set_major_formatter(lambda exponent, _: f"$10^{{{exponent:g}}}$")


def label_percent(ax: Axes, name: str) -> None:
    ax.set_ylabel(name)
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def extraction_curves(
    scores: Mapping[str, tuple[np.ndarray, float]], chances: Sequence[float], heading: str
) -> Figure:
    """`scores` maps each panel's title to its log q and its greedy rate."""
    figure, axes = panels(list(scores), heading)
    colours = colormaps["viridis"](np.linspace(0.75, 0.05, len(chances)))
    log10_n = np.linspace(0, 10, 501)
    for ax, (log_q, greedy) in zip(axes, scores.values(), strict=True):
        for p, colour in zip(chances, colours, strict=True):
            ax.plot(log10_n, extraction.curve(log_q, log10_n, p), color=colour, label=f"p = {p}")
        ax.axhline(greedy, color=INK, linestyle="--", linewidth=1, label="greedy")
        if (most := extraction.max_rate(log_q)) < 1:
            ax.axhline(most, color=INK, linestyle=":", linewidth=1, label="maximum")
        ax.set(xlabel="queries, n", xlim=(0, log10_n[-1]), ylim=(0, max(ax.get_ylim()[1], 0.01)))
        label_powers_of_ten(ax)
        label_percent(ax, "extraction rate")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=6,
        frameon=False,
        fontsize=9,
    )
    return figure
