"""The plots of a `calibrate` run."""

import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from jaxmem.report import plots
from jaxmem.report.score.text import part_name
from jaxmem.results.calibration import Calibration
from jaxmem.results.overall import Overall
from jaxmem.results.strata import Stratum
from jaxmem.stats.curves import Roc


def plot_heading(calibration: Calibration) -> str:
    return f"{calibration.candidates.scores.model_name}, {calibration.rules} rules"


def plotted(calibration: Calibration, metric: str | None = None) -> list[Stratum]:
    """Of several strata, those with too few controls are left out, unless all are such."""
    strata = [
        stratum
        for overall in calibration.leading(metric)
        for stratum in sorted(overall.strata, key=lambda each: -len(each.test.candidates))
        if len(stratum.test.candidates) and len(stratum.test.controls)
    ]
    usable = [each for each in strata if each.test.has_rates or len(each.siblings) == 1]
    return usable[: plots.MOST_PANELS] or strata[:1]


def with_group_rates(calibration: Calibration, metric: str | None = None) -> list[Overall]:
    found = [each for each in calibration.leading(metric) if each.has_group_rates]
    return found[: plots.MOST_PANELS]


def distributions(calibration: Calibration) -> Figure:
    """Of the score that gives the verdicts."""
    strata = plotted(calibration)
    groups = {str(s): (s.test.candidates, s.test.controls, s.test.log_threshold) for s in strata}
    draw = plots.score_distributions if strata[0].is_extraction else plots.metric_distributions
    return draw(groups, plot_heading(calibration))


def roc_curves(calibration: Calibration, metric: str | None = None) -> Figure:
    """A panel for each suffix length."""
    panels: dict[str, list[tuple[str, Roc]]] = {}
    for each in calibration.separations:
        if each.roc and metric in (None, each.metric):
            name = each.measure.score_name(each.metric)
            panels.setdefault(each.measure.suffix_name, []).append((name, each.roc))
    titles = list(panels)[: plots.MOST_PANELS]
    figure, axes = plots.panels(titles, calibration.candidates.scores.model_name, height=4.2)
    blind, colours = calibration.blind_baseline.get("roc"), plots.palette()
    for ax, curves in zip(axes, panels.values(), strict=False):
        for name, roc in curves:
            ax.step(*roc.curve, where="post", color=colours[name], lw=1.4, label=name)
        if blind:
            rates = blind["false_positive_rates"], blind["true_positive_rates"]
            ax.step(*rates, where="post", color=plots.INK, ls="--", lw=1, label="blind baseline")
        least = 1 / max(max(len(roc.against) for _, roc in curves), 10)
        ax.plot([least, 1], [least, 1], color=plots.GREY, ls=":", lw=1, label="chance")
        ax.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.1))
        ax.set(xlabel="false-positive rate", ylabel="true-positive rate")
        for axis in (ax.xaxis, ax.yaxis):
            _label_log_percent(axis)
    return plots.add_legend(figure)


def _label_log_percent(axis: Axis) -> None:
    axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axis.set_minor_formatter(ticker.NullFormatter())


def alpha_sweep(calibration: Calibration, metric: str | None = None) -> Figure:
    strata = plotted(calibration, metric)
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
        _label_log_percent(ax.xaxis)
        plots.label_percent(ax, "share of candidates")
    return plots.add_legend(figure)


def calibrated_by_group(calibration: Calibration, metric: str | None = None) -> Figure:
    scores = calibration.candidates.scores
    results = with_group_rates(calibration, metric)
    figure, axes = plots.panels(list(map(str, results)), plot_heading(calibration))
    for ax, overall in zip(axes, results, strict=True):
        tests = [(label, test) for label, test in overall.by_group.items() if test.has_rates]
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
