"""The plots of a sweep: its figures against scale, training step and the number of queries."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmem.core.names import public_names
from jaxmem.report import plots
from jaxmem.report.formatting import abbreviated
from jaxmem.report.page import Section
from jaxmem.report.sweep.table import line_name
from jaxmem.results.summary import LOG10_N, Headline
from jaxmem.results.sweep import Outcome
from jaxmem.stats.rates import Estimate

Panels = dict[str, list[tuple[Outcome, Headline]]]
Place = Callable[[Outcome], tuple[str, int]]  # the curve that a model lies on, and where

_STYLES = ("o-", "x--", "+:")


def panels_of(outcomes: Sequence[Outcome]) -> Panels:
    """Only figures of one data set and one measure share a panel."""
    panels = defaultdict(list)
    several = len({each.cell.task.procedure for each in outcomes}) > 1
    for each in outcomes:
        task = each.cell.task
        for line in (line for line in each.lines if line.value is not None):
            title = f"{task if several else task.data}, {line_name(each, line)}"
            if line.rules:
                title += f", {line.rules} rules"
            panels[title].append((each, line))
    return panels


def _trends(panels: Panels, place: Place, label: Callable[[Axes, list[int]], None]) -> Figure:
    figure, axes = plots.panels(list(panels)[: plots.MOST_PANELS])
    colours = plots.palette()
    series = [place(outcome)[0] for entries in panels.values() for outcome, _ in entries]
    labels = dict(zip(series, public_names(series), strict=True))
    for ax, entries in zip(axes, panels.values(), strict=False):
        curves = defaultdict(list)
        for outcome, line in sorted(entries, key=lambda entry: place(entry[0])[1]):
            curves[place(outcome)[0]].append((place(outcome)[1], line))
        styles = dict(zip(entries[0][1].shares, _STYLES, strict=False))
        headline = next(iter(styles))
        for curve, points in curves.items():
            colour = colours[curve]
            for name, style in styles.items():
                shares = [getattr(line, name) for _, line in points]
                ax.plot([x for x, _ in points], shares, style, color=colour, lw=1.3)
            ax.plot([], "s", color=colour, label=labels[curve])
            for x, line in points:
                if isinstance(share := line.value, Estimate):
                    ax.vlines(x, share.low, share.high, color=colour, lw=3, alpha=0.25)
        for name, style in styles.items():
            ax.plot([], style, color=plots.INK, lw=1.3, label=name.replace("_", " "))
        label(ax, sorted({place(outcome)[1] for outcome, _ in entries}))
        plots.label_percent(ax, headline.replace("_", " "))
    return _finished(figure)


def _label_parameters(ax: Axes, counts: list[int]) -> None:
    ax.set(xscale="log", xlabel="parameters")
    ticks, room = counts[:1], (counts[-1] / counts[0]) ** (1 / 8)
    for count in counts:
        if count > room * ticks[-1]:
            ticks.append(count)
    ax.set_xticks(ticks, list(map(abbreviated, ticks)))
    ax.minorticks_off()


def _label_steps(ax: Axes, steps: list[int]) -> None:
    positive = [step for step in steps if step] or [1]
    if positive[-1] > 30 * positive[0]:
        powers = [10**e for e in range(int(math.log10(positive[0])), len(str(positive[-1])))]
        ax.set_xscale("symlog", linthresh=powers[0], linscale=0.5)  # step 0 has its place too
        ax.set_xticks([0, *powers] if steps[0] == 0 else powers)
    ax.set_xlabel("training step")


def _curves(panels: Panels) -> Figure:
    """A curve for each model; or, with a single model, for each of what would be its panels."""
    entries = [(title, *entry) for title, each in panels.items() for entry in each]
    alone = len({outcome.cell.model for _, outcome, _ in entries}) == 1
    phrases = {title: title.split(", ") for title in panels}
    shared = [p for p in phrases[entries[0][0]] if all(p in each for each in phrases.values())]
    curves: dict[tuple[str, float], dict[str, Headline]] = defaultdict(dict)
    for title, outcome, line in entries:
        panel, name = title, str(outcome.cell.model)
        if alone:
            own = ", ".join(each for each in phrases[title] if each not in shared)
            panel, name = ", ".join([name, *shared]), own or "rate"
        curves[panel, outcome.cell.task.options.confidence][name] = line
    figure, axes = plots.panels([title for title, _ in curves][: plots.MOST_PANELS])
    colours = plots.palette()
    for ax, ((_, confidence), lines) in zip(axes, curves.items(), strict=False):
        for name, line in lines.items():
            curve, greedy = line.figures(["curve", "greedy"]).values()
            ax.plot(LOG10_N, curve, color=colours[name], label=name)
            ax.axhline(greedy, color=colours[name], ls="--", lw=1)
        ax.plot([], "--", color=plots.INK, lw=1, label="greedy")
        plots.label_powers_of_ten(ax, plots.QUERIES)
        plots.label_percent(ax, f"rate at p = {confidence:g}")
    return _finished(figure)


def _finished(figure: Figure) -> Figure:
    """Panels of one quantity get one scale, so that the eye can compare them."""
    for ax in figure.axes:
        alike = (each for each in figure.axes if each.get_ylabel() == ax.get_ylabel())
        lows, highs = zip(*(each.get_ylim() for each in alike), strict=True)
        ax.set_ylim(min(*lows, -0.03 * max(highs)), max(highs))
    figure.set_figwidth(10)  # room for the legend, even under one panel
    return plots.add_legend(figure)


def plot_sections(outcomes: Sequence[Outcome]) -> list[Section]:
    drawn = [each for each in outcomes if any(line.value is not None for line in each.lines)]
    stepped = [each for each in drawn if each.cell.model.step is not None]
    by_step = sorted((each.cell.model for each in stepped), key=lambda model: model.step or 0)
    last = {model.lineage: model for model in by_step}.values()
    trained = [each for each in drawn if each not in stepped or each.cell.model in last]

    def note(panels: Panels, text: str) -> str:
        more = f" At most {plots.MOST_PANELS} panels are drawn."
        return text + more if len(panels) > plots.MOST_PANELS else text

    sections = []
    if len({each.parameters for each in trained}) > 1:
        panels = panels_of(trained)
        figure = _trends(
            panels, lambda o: (o.cell.model.series, o.parameters or 0), _label_parameters
        )
        text = "Bars are 95% intervals."
        if stepped:
            text += " Each model is at its last step."
        sections.append(Section("Against scale", note(panels, text), ("scale", figure)))
    if len({each.cell.model.step for each in stepped}) > 1:
        panels = panels_of(stepped)
        figure = _trends(
            panels, lambda o: (o.cell.model.lineage, o.cell.model.step or 0), _label_steps
        )
        text = "Steps are read from the names of revisions and folders. Bars are 95% intervals."
        sections.append(Section("Against training step", note(panels, text), ("steps", figure)))
    if panels := panels_of([each for each in trained if each.cell.task.command == "score"]):
        text = note(panels, "Where two curves cross, their order depends on the budget.")
        figure = _curves(panels)
        sections.append(Section("Against the number of queries", text, ("queries", figure)))
    return sections
