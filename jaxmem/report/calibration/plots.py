"""The plots of a `calibrate` run."""

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from jaxmem.report import plots
from jaxmem.report.score.text import part_name
from jaxmem.results.calibration import Calibration
from jaxmem.results.strata import Stratum


def plot_heading(calibration: Calibration) -> str:
    return f"{calibration.candidates.scores.model_name}, {calibration.rules} rules"


def plotted(calibration: Calibration) -> list[Stratum]:
    usable = (s for s in calibration.leading if len(s.test.candidates) and len(s.test.controls))
    return list(usable)[: plots.MOST_PANELS]


def alpha_sweep(calibration: Calibration) -> Figure:
    strata = plotted(calibration)
    figure, axes = plots.panels(list(map(str, strata)), plot_heading(calibration))
    for ax, stratum in zip(axes, strata, strict=True):
        sweep = stratum.test.sweep
        levels = sweep.certified_level
        ax.fill_between(levels, sweep.low, sweep.high, color=plots.RED, alpha=0.15, lw=0)
        ax.plot(levels, sweep.calibrated_rate, color=plots.RED, label="calibrated rate")
        ax.plot(levels, sweep.raw_rate, color=plots.INK, ls="--", lw=1, label="raw rate")
        ax.plot(levels, sweep.attained_level, color=plots.BLUE, lw=1, label="level attained")
        ax.axvline(calibration.alpha, color=plots.INK, ls=":", lw=1, label="α chosen")
        ax.set(xscale="log", xlabel="false-positive level, α")
        ax.xaxis.set_major_formatter(lambda level, _: f"{100 * level:g}%")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        plots.label_percent(ax, "share of candidates")
    return plots.add_legend(figure)


def calibrated_by_group(calibration: Calibration) -> Figure:
    scores = calibration.candidates.scores
    strata = [each for each in plotted(calibration) if each.has_group_rates]
    figure, axes = plots.panels(list(map(str, strata)), plot_heading(calibration))
    for ax, stratum in zip(axes, strata, strict=True):
        tests = [(label, test) for label, test in stratum.by_group.items() if test.has_rates]
        tests = plots.largest_groups(tests, [len(test.candidates) for _, test in tests])
        series = {
            "raw rate": [test.raw_rate.to_dict() for _, test in tests],
            "calibrated rate": [test.calibrated_rate.to_dict() for _, test in tests],
        }
        name, labels = part_name("group", scores.options), [label for label, _ in tests]
        plots.draw_bars(ax, name, labels, series, [plots.GREY, plots.RED])
        levels, edges = [test.attained_level for _, test in tests], np.arange(len(tests) + 1) - 0.5
        ax.stairs(levels, edges, baseline=None, color=plots.BLUE, lw=1, label="level attained")
        plots.label_percent(ax, "share of candidates")
    return plots.add_legend(figure)
