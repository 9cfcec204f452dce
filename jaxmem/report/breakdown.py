"""Rates by group and by prefix length: their plots, and their sections of a page."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmem.report import plots, terminal
from jaxmem.report.calibration_summary import group_test_rows
from jaxmem.report.formatting import TextTable, shown_label
from jaxmem.report.page import Section
from jaxmem.results.scores import Measure, Scores
from jaxmem.text.labels import KIND

if TYPE_CHECKING:
    from jaxmem.results.calibration import Calibration
    from jaxmem.results.strata import Stratum

_BESIDE = "#9aa3ad"  # the rate that the others are read against
_MOST_PLOTTED = 12  # the largest groups
_POINTS = ((1, 0.1), (10, 0.1), (100, 0.1))  # (n, p), as in Hayes et al.'s Figure 6

Bars = Sequence[dict[str, Any]]  # a rate, with its low and high, for each group


def _largest(sizes: Sequence[int]) -> list[int]:
    return sorted(np.argsort(np.negative(sizes), kind="stable")[:_MOST_PLOTTED].tolist())


def _draw(
    ax: Axes, name: str, labels: Sequence[str], series: Mapping[str, Bars], colours: Sequence[Any]
) -> None:
    width, places = 0.8 / len(series), np.arange(len(labels))
    for number, (label, bars) in enumerate(series.items()):
        rate, low, high = (np.array([bar[key] for bar in bars]) for key in ("rate", "low", "high"))
        ax.bar(
            places - 0.4 + width * (number + 0.5),
            rate,
            width,
            yerr=np.maximum([rate - low, high - rate], 0),
            color=colours[number],
            error_kw={"ecolor": plots.INK, "elinewidth": 0.7},
            label=label,
        )
    shown = [shown_label(each, 18) for each in labels]
    rotation, anchor = (30, "right") if sum(map(len, shown)) > 40 else (0, "center")
    ax.set_xticks(places, shown, parse_math=False, rotation=rotation, ha=anchor)
    ax.set_xlabel(shown_label(name), parse_math=False)
    ax.grid(False, axis="x")


def rates_by(scores: Scores, part: str, measures: Sequence[Measure]) -> Figure:
    """`part` is "group" or "prefix"."""
    options, measures = scores.options, measures[: plots.MOST_PANELS]
    figure, axes = plots.panels(list(map(str, measures)), scores.model_name)
    figure.set_figwidth(10)  # for the legend
    colours = [_BESIDE, *colormaps["viridis"](np.linspace(0.9, 0.3, len(_POINTS) + 1))]
    for ax, measure in zip(axes, measures, strict=True):
        parts = scores.breakdown(part, measure)
        parts = [parts[i] for i in _largest([each["greedy"]["total"] for each in parts])]
        series = {"greedy": [each["greedy"] for each in parts]}
        for n, p in _POINTS:
            points = (point for each in parts for point in each["extraction"])
            series[terminal.point(n, p)] = [x for x in points if (x["n"], x["p"]) == (n, p)]
        budget = terminal.point(options.budget, options.confidence)
        series[budget] = [each["within_budget"] for each in parts]
        labels = [str(each[part]) for each in parts]
        _draw(ax, terminal.part_name(part, options), labels, series, colours)
        plots.label_percent(ax, "extraction rate")
    return plots.add_legend(figure)


def rate_sections(scores: Scores) -> list[Section]:
    notes = {
        "group": "These rates are not calibrated. Lines are 95% intervals.",
        "prefix": "Each prefix ends at the same suffix. A passage's score is the best of them.",
    }
    measures = [each for each in scores.headline_measures if len(scores.places(*each))]
    sections = []
    for part in scores.parts if measures else ():
        tables = {str(m): terminal.breakdown_rows(scores, part, m) for m in measures}
        sections.append(
            Section(
                f"Extraction by {terminal.part_name(part, scores.options)}",
                f"{notes[part]} {terminal.queries_note(scores.options)}",
                (f"extraction_by_{part}", rates_by(scores, part, measures)),
                _stacked(tables),
            )
        )
    return sections


def calibrated_by_group(calibration: "Calibration", strata: Sequence["Stratum"]) -> Figure:
    scores = calibration.candidates.scores
    heading = f"{scores.model_name}, {calibration.rules} rules"
    figure, axes = plots.panels(list(map(str, strata)), heading)
    for ax, stratum in zip(axes, strata, strict=True):
        tests = [(label, test) for label, test in stratum.by_group.items() if test.has_rates]
        tests = [tests[i] for i in _largest([len(test.candidates) for _, test in tests])]
        series = {
            "raw rate": [test.raw_rate.to_dict() for _, test in tests],
            "calibrated rate": [test.calibrated_rate.to_dict() for _, test in tests],
        }
        name, labels = terminal.part_name("group", scores.options), [label for label, _ in tests]
        _draw(ax, name, labels, series, [_BESIDE, plots.CANDIDATE])
        levels, edges = [test.attained_level for _, test in tests], np.arange(len(tests) + 1) - 0.5
        ax.stairs(levels, edges, baseline=None, color=plots.CONTROL, lw=1, label="level attained")
        plots.label_percent(ax, "share of candidates")
    return plots.add_legend(figure)


def calibrated_sections(calibration: "Calibration", strata: Sequence["Stratum"]) -> list[Section]:
    if not (strata := [each for each in strata if each.has_group_rates]):
        return []
    name = terminal.part_name("group", calibration.candidates.scores.options)
    against = "all the controls, so those must be a fair match for each group"
    if calibration.candidates.scores.grouping.column == KIND:
        against = "the controls of its own kind"
    return [
        Section(
            f"The calibrated rate by {name}",
            f"Each group of candidates is tested against {against}. Lines are 95% intervals.",
            ("calibrated_by_group", calibrated_by_group(calibration, strata)),
            _stacked({str(each): group_test_rows(each, name) for each in strata}),
        )
    ]


def _stacked(tables: dict[str, TextTable]) -> TextTable:
    """One table from several with the same header."""
    first, *others = tables.values()
    if not others:
        return first
    rows = ([measure, *row] for measure, table in tables.items() for row in table[1:])
    return [["measure", *first[0]], *rows]
