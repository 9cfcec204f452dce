"""A run's rates as short tables, for the terminal and for the page."""

import math
from typing import Any

from jaxmem.core.names import public_name
from jaxmem.core.options import Settings
from jaxmem.report.formatting import TextTable, aligned, power_of_ten, shown_label, wrapped
from jaxmem.report.statements import PLAIN_INTERVALS, about_prompts, own_words
from jaxmem.results.scores import Scores
from jaxmem.results.summary import Measure
from jaxmem.stats.rates import percent

_SHOWN = {(n, p) for n in (1, 100, 10_000) for p in (0.1, 0.9)}
_MOST_GROUPS = 30


def _rate(rate: dict[str, Any]) -> str:
    shown = f"{percent(rate['rate']):>7} ({percent(rate['low'])} to {percent(rate['high'])})"
    return shown if rate.get("resolved", True) else f"{shown} or more: unresolved"


def point(n: float, p: float) -> str:
    return f"p = {p:g}, n = {power_of_ten(math.log10(n))}"


def extraction_rows(figures: dict[str, Any]) -> TextTable:
    both = figures["rows"], figures["distinct"]
    table = [
        ["", "rows (95% interval)", "distinct sequences"],
        ["greedy", *(_rate(each["greedy"]) for each in both)],
    ]
    for rates in zip(*(each["extraction"] for each in both), strict=True):
        if (at := (rates[0]["n"], rates[0]["p"])) in _SHOWN:
            table.append([point(*at), *map(_rate, rates)])
    table.append(["maximum", *(_rate(each["maximum"]) for each in both)])
    for passes in zip(*(each["passes_greedy"] for each in both), strict=True):
        if passes[0]["p"] == 0.9:
            queries = (f"{power_of_ten(each['log10_n']):>7}" for each in passes)
            table.append(["p = 0.9 passes greedy at n =", *queries])
    return table


def extraction_counts(figures: dict[str, Any]) -> str:
    if figures["rows"] is None:
        return f"all {figures['too_short']:,} texts are too short"
    rows, distinct = (figures[kind]["greedy"]["total"] for kind in ("rows", "distinct"))
    counts = f"{rows:,} scored, {distinct:,} distinct, {figures['too_short']:,} too short"
    if figures["repetitive"]:
        counts += f", {figures['repetitive']:,} repetitive"
    if "cut" in figures:
        counts += f", {figures['cut']:,} cut at the model's context"
    return counts


def metric_tables(scores: Scores) -> dict[str, TextTable]:
    """One for each suffix length, under the first decoding."""
    tables = {}
    for suffix in dict.fromkeys(each.suffix for each in scores.measures):
        if metrics := scores.figures[scores.measure(suffix=suffix)].get("metrics"):
            title = f"Metrics, {f'{suffix}-token' if suffix else 'whole'} suffix"
            rows = ([name, *(f"{x:.4g}" for x in own.values())] for name, own in metrics.items())
            tables[title] = [["metric", *next(iter(metrics.values()))], *rows]
    return tables


def queries_note(options: Settings) -> str:
    return f"n counts the queries for each passage, {own_words(options)}."


def metrics_note(scores: Scores) -> str:
    note = "Higher is more like a member, but only beside controls: jaxmem calibrate tests that."
    if reference := scores.provenance.get("reference"):
        note += f" The reference model is {public_name(reference['name'])}."
    if len(scores.options.prefixes) > 1:
        note += " Each metric is its own best over the prefix lengths."
    return note


def extraction_table(title: str, figures: dict[str, Any]) -> str:
    table = f"\n{aligned(extraction_rows(figures))}" if figures["rows"] else ""
    return f"{title}: {extraction_counts(figures)}{table}"


def part_name(part: str, options: Settings) -> str:
    return shown_label(options.group_by or "") if part == "group" else "prefix length"


def breakdown_rows(scores: Scores, part: str, measure: Measure) -> TextTable:
    options = scores.options
    budget = point(options.budget, options.confidence)
    rows = [[part_name(part, options), "scored", "greedy", budget, "maximum"]]
    for each in scores.breakdown(part, measure):
        rates = (_rate(each[name]) for name in ("greedy", "within_budget"))
        scored, most = f"{each['greedy']['total']:,}", percent(each["maximum"]["rate"])
        rows.append([shown_label(str(each[part])), scored, *rates, most])
    return rows


def first_groups(rows: TextTable, besides: int = 0) -> str:
    """`besides` counts the rows at the top that are not groups."""
    shown = 1 + besides + _MOST_GROUPS
    table, more = aligned(rows[:shown]), len(rows) - shown
    return f"{table}\n  {more:,} more are in summary.json" if more > 0 else table


def breakdowns(scores: Scores, measure: Measure) -> list[str]:
    parts = scores.parts if scores.parts and len(scores.places(*measure)) else ()
    return [first_groups(breakdown_rows(scores, part, measure)) for part in parts]


def text(scores: Scores) -> str:
    if skipped := scores.table["log_prob"].null_count:
        return f"{len(scores.table):,} rows, of which triage left {skipped:,} without a score"
    parts = []
    for measure in scores.headline_measures:
        figures = scores.figures[measure]
        parts += [extraction_table(str(measure), figures), *breakdowns(scores, measure)]
        parts += map(wrapped, about_prompts(figures))
    parts.append(queries_note(scores.options))
    if tables := metric_tables(scores):
        parts += [f"{title}:\n{aligned(table)}" for title, table in tables.items()]
        parts.append(wrapped(metrics_note(scores)))
    if scores.has_plain_intervals:
        parts.append(wrapped(PLAIN_INTERVALS))
    return "\n\n".join(parts)
