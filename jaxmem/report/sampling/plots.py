"""The plot of theory against sampling."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxmem.report import plots


def theory_against_sampling(points: list[dict[str, Any]]) -> Figure:
    figure, (ax,) = plots.panels(["The chance of a hit within n queries"])
    ax.plot([0, 1], [0, 1], color=plots.INK, lw=1, ls="--", label="agreement")
    theory = [point["theory"] for point in points]
    rates = [(each, each.low, each.high) for each in (point["observed"] for point in points)]
    observed, low, high = np.reshape(rates, (-1, 3)).T
    style: dict[str, Any] = {"fmt": "o", "ms": 3, "lw": 0.6, "color": plots.RED}
    ax.errorbar(theory, observed, [observed - low, high - observed], label="95% interval", **style)
    ax.set(xlabel="theory: 1 − (1 − q)ⁿ", ylabel="share of sampled trials")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return plots.add_legend(figure)
