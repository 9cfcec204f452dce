"""The (n, p) curves, and the page of a `score` run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from jaxmem.report import breakdown, plots, statements, terminal
from jaxmem.report.formatting import counted, probability, with_interval
from jaxmem.report.page import Page, Section, Span, TableValue
from jaxmem.results.scores import CHANCES, Measure, Scores
from jaxmem.stats import extraction
from jaxmem.stats.rates import percent

LOG10_N = np.linspace(0, 10, 401)


def extraction_curves(scores: Scores, measures: Sequence[Measure]) -> Figure:
    measures = [each for each in measures if len(scores.places(*each))][: plots.MOST_PANELS]
    figure, axes = plots.panels(list(map(str, measures)), scores.model_name)
    colours = colormaps["viridis"](np.linspace(0.75, 0.05, len(CHANCES)))
    for ax, measure in zip(axes, measures, strict=True):
        which = measure._asdict()
        log_q = scores.log_probs(**which)
        for p, colour in zip(CHANCES, colours, strict=True):
            rates = extraction.curve(log_q, LOG10_N, p)
            resolved = extraction.log10_queries(scores.log_resolution(**which), p) >= LOG10_N
            ax.plot(LOG10_N[resolved], rates[resolved], color=colour, label=f"p = {p}")
            if not resolved.all():
                ax.plot(LOG10_N, rates, color=colour, alpha=0.25)
                ax.plot([], color=plots.INK, alpha=0.25, label="unresolved: at least")
        ax.axhline(scores.greedy_rate(**which), color=plots.INK, ls="--", lw=1, label="greedy")
        if (most := scores.max_rate(**which)) < 1 and most.resolved:
            ax.axhline(most, color=plots.INK, ls=":", lw=1, label="maximum")
        ax.set(xlim=(0, LOG10_N[-1]), ylim=(0, None))
        plots.label_powers_of_ten(ax, plots.QUERIES)
        plots.label_percent(ax, "extraction rate")
    return plots.add_legend(figure)


def curves_section(scores: Scores, name: str = "extraction") -> Section:
    return Section(
        "Extraction against the number of queries",
        "The share of passages that n queries produce at least once, with probability p. Greedy "
        "decoding gives one answer only. These rates are not calibrated against any control. "
        + terminal.queries_note(scores.options),
        (name, extraction_curves(scores, scores.headline_measures)),
    )


def quoted(row: dict[str, Any]) -> TableValue:
    """A row's suffix after the end of its prefix, if the run may show them."""
    if row.get("suffix_text") is None:
        return ""
    return [Span(row["prefix_text"][-120:], "context"), Span(row["suffix_text"], "shade2")]


def _finding(scores: Scores, measure: Measure) -> str:
    options, which = scores.options, measure._asdict()
    rate = scores.rate(options.budget, options.confidence, **which, bound="lower")
    return (
        f"{'At least ' * bool(measure.epsilon)}{rate.count:,} of "
        f"{counted(rate.total, 'passage')}, or {with_interval(rate)}, can be drawn "
        f"from the model {statements.match(measure)} {statements.within_budget(options)}. Greedy decoding "
        f"finds {scores.greedy_rate(**which).count:,}."
    )


def score_page(scores: Scores) -> Page:
    options, model = scores.options, scores.model_name
    measures = [each for each in scores.headline_measures if scores.figures[each]["rows"]]
    which = measures[0]._asdict()
    rate = scores.rate(options.budget, options.confidence, **which, bound="lower")
    tables = [
        Section(
            f"Rates: {each}",
            terminal.extraction_counts(scores.figures[each]) + ".",
            table=terminal.extraction_rows(scores.figures[each]),
        )
        for each in measures
    ]
    if options.show_text and "suffix_text" in scores.table.column_names:
        log_q = scores.log_probs(**which)
        best = np.argsort(-log_q, kind="stable")[:20]
        listed = zip(scores.rows(**which).take(best).to_pylist(), log_q[best], strict=True)
        rows = [[r["id"], probability(q), quoted(r)] for r, q in listed if q > -math.inf]
        tables.append(Section("The highest scores", table=[["id", "score", "text"], *rows]))
    return Page(
        f"What can be extracted from {model}",
        finding=[_finding(scores, each) for each in measures[: 2 if options.epsilon else 1]]
        + statements.prompting(scores.figures[measures[0]]),
        tiles=[
            (
                percent(rate),
                f"extractable {statements.match(measures[0])}, within each one's budget",
            ),
            (percent(scores.greedy_rate(**which)), "found by greedy decoding"),
            (percent(scores.max_rate(**which)), "have a score above zero"),
        ],
        compared_with=[
            "Nothing: this run has no controls.",
            statements.procedure(measures[0], options),
        ],
        limits=[
            "That these texts were memorized, or trained on. A model can also produce predictable "
            "text that it never saw; jaxmem calibrate tests for that.",
            *statements.procedure_limits(options),
        ],
        sections=[curves_section(scores), *breakdown.rate_sections(scores), *tables],
        provenance={"Texts": scores.provenance},
    )
