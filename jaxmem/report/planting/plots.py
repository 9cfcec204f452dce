"""A planting's memorization against its steps."""

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.figure import Figure

from jaxmem.core.options import RunOptions
from jaxmem.report.formatting import counted
from jaxmem.report.plots import BLUE, add_legend, label_percent, panels
from jaxmem.results.planting import Planting


def curve(planting: Planting) -> Figure:
    usual = RunOptions()
    titles = {
        "greedy_rate": "Greedy decoding",
        "rate": f"{usual.decoding[0]}, n = {usual.budget:,.0f}, p = {usual.confidence}",
        "mean_loss": "Likelihood",
    }
    figure, axes = panels(list(titles.values()), "Memorization during fine-tuning", wide=True)
    repeats = sorted({int(point["repeats"]) for point in planting.curve} - {0})
    reds = colormaps["YlOrRd"](np.linspace(1, 0.4, len(repeats))[::-1])
    series = {0: ("controls", BLUE)}
    series |= {n: (f"seen {counted(n, 'time')}", red) for n, red in zip(repeats, reds, strict=True)}
    for ax, key in zip(axes, titles, strict=True):
        for n, (label, colour) in series.items():
            points = [(each["step"], each[key]) for each in planting.curve if each["repeats"] == n]
            ax.plot(*zip(*points, strict=True), ".-", label=label, color=colour, clip_on=False)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        if key == "mean_loss":
            ax.set_ylabel("mean log-probability\nof a suffix token")
        else:
            label_percent(ax, "extraction rate")
            ax.set_ylim(bottom=0)
    axes[-1].set_xlabel("updates")
    return add_legend(figure)
