"""The page of a `score` run, and the sections that other pages share with it."""

import math
from typing import Any

import numpy as np

from jaxmem.report.formatting import counted, probability, stacked, with_interval
from jaxmem.report.page import Page, Section, Span, TableValue
from jaxmem.report.score.plots import extraction_curves, rates_by
from jaxmem.report.score.text import (
    breakdown_rows,
    extraction_counts,
    extraction_rows,
    metric_tables,
    metrics_note,
    part_name,
    queries_note,
)
from jaxmem.report.statements import (
    about_prompts,
    closeness,
    procedure_limits,
    what_is_scored,
    within_budget,
)
from jaxmem.results.scores import Scores
from jaxmem.results.summary import Measure
from jaxmem.stats.rates import percent


def curves_section(scores: Scores, name: str = "extraction") -> Section:
    return Section(
        "Extraction against the number of queries",
        "The share of passages that n queries produce at least once, with probability p. Greedy "
        "decoding gives one answer only. These rates are not calibrated against any control. "
        + queries_note(scores.options),
        (name, extraction_curves(scores, scores.headline_measures)),
    )


def rate_sections(scores: Scores) -> list[Section]:
    notes = {
        "group": "These rates are not calibrated. Lines are 95% intervals.",
        "prefix": "Each prefix ends at the same suffix. A passage's score is the best of them.",
    }
    measures = [each for each in scores.headline_measures if len(scores.places(*each))]
    sections = []
    for part in scores.parts if measures else ():
        tables = {str(m): breakdown_rows(scores, part, m) for m in measures}
        heading = f"Extraction by {part_name(part, scores.options)}"
        note = f"{notes[part]} {queries_note(scores.options)}"
        figure = f"extraction_by_{part}", rates_by(scores, part, measures)
        sections.append(Section(heading, note, figure, stacked(tables)))
    return sections


def quoted(row: dict[str, Any]) -> TableValue:
    """A row's suffix after the end of its prefix, if the run may show them."""
    if row.get("suffix_text") is None:
        return ""
    return [Span(row["prefix_text"][-120:], "context"), Span(row["suffix_text"], "shade2")]


def _finding(scores: Scores, measure: Measure) -> str:
    options, which = scores.options, measure._asdict()
    rate = scores.rate(options.budget, options.confidence, **which, bound="lower")
    bound = "At least " if measure.epsilon else ""
    return (
        f"{bound}{rate.count:,} of {counted(rate.total, 'passage')}, or {with_interval(rate)}, can "
        f"be drawn from the model {closeness(measure)} {within_budget(options)}. Greedy decoding "
        f"finds {scores.greedy_rate(**which).count:,}."
    )


def page(scores: Scores) -> Page:
    options, model = scores.options, scores.model_name
    measures = [each for each in scores.headline_measures if scores.figures[each]["rows"]]
    which = measures[0]._asdict()
    rate = scores.rate(options.budget, options.confidence, **which, bound="lower")
    tables = [
        Section(f"Rates: {each}", f"{extraction_counts(figures)}.", table=extraction_rows(figures))
        for each, figures in scores.figures.items()
        if each in measures
    ]
    tables += [
        Section(title, metrics_note(scores), table=table)
        for title, table in metric_tables(scores).items()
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
        + about_prompts(scores.figures[measures[0]]),
        tiles=[
            (percent(rate), f"extractable {closeness(measures[0])}, within each one's budget"),
            (percent(scores.greedy_rate(**which)), "found by greedy decoding"),
            (percent(scores.max_rate(**which)), "have a score above zero"),
        ],
        compared_with=["Nothing: this run has no controls.", what_is_scored(measures[0], options)],
        limits=[
            "That these texts were memorized, or trained on. A model can also produce predictable "
            "text that it never saw; jaxmem calibrate tests for that.",
            *procedure_limits(options),
        ],
        sections=[curves_section(scores), *rate_sections(scores), *tables],
        provenance={"Texts": scores.provenance},
    )
