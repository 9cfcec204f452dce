"""The page of a census."""

import dataclasses
from typing import Any

import numpy as np

from jaxmem.report import plots, terminal, words
from jaxmem.report.census_plots import coverage_curves, heat_map
from jaxmem.report.extraction import curves_section
from jaxmem.report.page import MOST_ROWS, Page, Section, Span
from jaxmem.results.census import Census, Reading, Survey
from jaxmem.stats.census import LOG_10
from jaxmem.stats.rates import percent

_SHADES = np.array([-30, -20, -10, -5, -2])  # log10 of the scores at which the shade deepens
_MOST_DOCUMENTS = 20  # with plots of their own
_TOP_CONTROLS = 10


def _finding(reading: Reading) -> str:
    figures, book = reading.figures, reading.book
    kind = f" to within {book.measure.epsilon} token edits" * bool(book.measure.epsilon)
    budget = words.within_budget(book.group.scores.options)
    if reading.control is None:
        return (
            f"{percent(reading.heat.coverage(reading.log_reach))} of {book.group.name} can be "
            f"drawn from the model{kind} {budget}. With no control, no claim is made."
        )
    if not reading.passages:
        return (
            f"No passage of {book.group.name} scores above the threshold{kind}. No claim is made."
        )
    best = max(passage["margin"] for passage in reading.passages)
    weak = len(reading.passages) == 1 and best < 3
    return (
        f"{percent(figures['coverage'])} of {book.group.name} counts as memorized{kind}, in "
        f"{words.counted(len(reading.passages), 'separate passage')}: the model gives it a higher "
        f"probability than any passage of the control. "
        f"{percent(reading.coverage(budget=reading.budget))} "
        f"of the document can be extracted {budget}. The best passage scores "
        f"{words.power_of_ten(best)} times the threshold."
        + " One passage so near the threshold is not a finding."
        * weak
    )


def _comparison(reading: Reading) -> str:
    if reading.control is None:
        return "Nothing: this census has no control."
    threshold = words.probability(reading.threshold.log)
    source = (
        f"Its highest score, rounded up to a power of ten, is the threshold: {threshold}."
        if reading.threshold.measured
        else f"It scored zero throughout, so it measured no floor. The threshold, {threshold}, is "
        "instead the least probability that the budget reaches."
    )
    return (
        f"{reading.control.group.name} ({reading.control.characters:,} characters, against the "
        f"document's {reading.book.characters:,}), taken to be absent from the training data. "
        f"{source}"
    )


def _place(row: dict[str, Any]) -> list[str]:
    return [f"{row['start']:,}–{row['end']:,}", row.get("chapter") or f"line {row['line']:,}"]


def _excerpt(text: str | None, row: dict[str, Any]) -> Any:
    if text is None:
        return ""
    cut = min(row["end"], row["start"] + 300)
    return [Span(text[row["start"] : cut] + "…" * (cut < row["end"]))]


def _passages(reading: Reading, text: str | None) -> Section:
    rows = [["characters", "where", "best score", "margin", "verdict", "text" * bool(text)]]
    for each in sorted(reading.passages, key=lambda each: -each["log_prob"])[: MOST_ROWS + 1]:
        score = words.probability(each["log_prob"])
        rows.append(
            [*_place(each), score, f"{each['margin']:.1f}", each["verdict"], _excerpt(text, each)]
        )
    note = f"Best first ({reading.book.measure}). The margin is the powers of ten above τ."
    return Section(
        "Memorized passages", note if reading.passages else "There are none.", table=rows
    )


def _top_controls(control: Survey, text: str | None) -> Section:
    separate: list[dict[str, Any]] = []
    for row in control.windows.highest(100 * _TOP_CONTROLS):
        if all(row["end"] <= other["start"] or other["end"] <= row["start"] for other in separate):
            separate.append(row)
    best = separate[:_TOP_CONTROLS]
    rows = [["characters", "where", "score", "text" * bool(text)]]
    for row, place in zip(
        best, control.locate(np.array([r["start"] for r in best], int)), strict=True
    ):
        rows.append([*_place(row | place), words.probability(row["log_prob"]), _excerpt(text, row)])
    note = (
        "The first sets the threshold. Check whether they quote older text: that is a reason to "
        "remove one, and a high score alone is not."
    )
    return Section("The control's highest scores", note if best else "All are zero.", table=rows)


def _coloured(reading: Reading, text: str) -> Section:
    edges = np.concatenate([[0], reading.heat.edges, [len(text)]])
    best = np.concatenate([[-np.inf], reading.heat.best, [-np.inf]])
    shade = np.where(best > -np.inf, np.searchsorted(_SHADES * LOG_10, best), -1)
    above = best > (reading.threshold.log if reading.control else np.inf)
    runs = np.flatnonzero(np.diff(2 * shade + above, prepend=-9))
    spans = [
        Span(
            text[start:end],
            f"shade{shade[i]}{' above' * bool(above[i])}",
            f"up to {words.probability(top)}",
        )
        if shade[i] >= 0
        else Span(text[start:end])
        for i, top, start, end in zip(
            runs,
            np.maximum.reduceat(best, runs),
            edges[runs],
            [*edges[runs[1:]], len(text)],
            strict=True,
        )
    ]
    steps = ", ".join(f"1e{each}" for each in _SHADES)
    note = f"Unshaded text scores zero. The shade deepens at {steps}. Underlined text is above τ."
    return Section("The document", note, text=spans)


def _document_sections(readings: list[Reading], census: Census, tag: str) -> list[Section]:
    first, scores = readings[0], readings[0].book.group.scores
    text = census.texts.get(first.book.group.name)
    sections = [
        Section(
            "Along the document",
            "The best score of any window that covers each place. Gaps are scores of zero.",
            (f"heat_map{tag}", heat_map(readings)),
        ),
        Section(
            "Coverage against threshold and budget",
            "The share of characters that lie in a window scoring above each threshold.",
            (f"coverage{tag}", coverage_curves(readings)),
        ),
        curves_section(scores, f"extraction{tag}"),
    ]
    if first.control:
        groups = {
            str(each.book.measure): (
                each.book.windows.log_q,
                each.control.windows.log_q,
                each.threshold.log,
            )
            for each in readings
            if each.control
        }
        figure = plots.score_distributions(groups, scores.provenance["model"]["name"])
        sections += [
            Section(
                "The scores of both documents' windows", figure=(f"distributions{tag}", figure)
            ),
            _passages(first, text),
            _top_controls(first.control, census.texts.get(first.control.group.name)),
        ]
    sections += [_coloured(first, text)] if text else []
    named = f": {first.book.group.name}" * bool(tag)
    return [dataclasses.replace(each, heading=each.heading + named) for each in sections]


def census_page(census: Census) -> Page:
    scores = census.groups[0].scores
    model, headline = (
        scores.provenance["model"]["name"],
        scores.headline_measures[: plots.MOST_PANELS],
    )
    by_book = [
        [
            r
            for r in census.readings
            if r.book.group is census.groups[book] and r.book.measure in headline
        ]
        for book, _ in census.pairs
    ]
    first, several = by_book[0][0], len(by_book) > 1
    facts = [terminal.reading_facts(each) for each in census.readings]
    labels = [f"{r.book.group.name}: " * several + str(r.book.measure) for r in census.readings]
    rows = [["measure", *facts[0]], *([n, *f.values()] for n, f in zip(labels, facts, strict=True))]
    sections = []
    for number, readings in enumerate(by_book[:_MOST_DOCUMENTS], 1):
        sections += _document_sections(readings, census, f"_{number}" * several)
    sections.insert(0 if several else 1, Section("Every measure", table=rows))
    if census.removals:
        listed = [[e["id"], f"{e['start']:,}–{e['end']:,}", e["reason"]] for e in census.removals]
        sections.append(Section("Left out", table=[["document", "characters", "reason"], *listed]))

    leading = (
        [each[0] for each in by_book] if several else by_book[0][: 1 + bool(headline[0].epsilon)]
    )
    compared = [_comparison(each[0]) for each in by_book[:_MOST_DOCUMENTS]]
    limits = [
        "A certified error rate. The threshold is a measured maximum: unseen text as long as its "
        "control beats that maximum about half the time, before rounding.",
        "That the rest was not memorized or trained on. “No claim” is not a clearance.",
        "Where the model met the text. It may have seen a copy or a quotation.",
    ]
    tiles = []
    if several:
        level = words.probability(census.log_global_threshold(**headline[0]._asdict()))
        tiles = [
            (level, "the highest threshold of any pair, τ(global)"),
            (f"{len(by_book):,}", "documents"),
        ]
    elif first.control:
        tiles = [
            (percent(first.coverage()), "of the document is memorized"),
            (percent(first.coverage(budget=first.budget)), "is extractable within the budget"),
            (f"{len(first.passages):,}", "separate passages"),
            (words.probability(first.threshold.log), "threshold τ"),
        ]
    if any(group.scores.data["sampled"] for group in census.groups):
        limits.insert(0, "The full coverage: only a random sample of the windows was scored.")
    subject = "these documents" if several else first.book.group.name
    return Page(
        f"How much of {subject} has {model} memorized?",
        finding=[_finding(each) for each in leading[:_MOST_DOCUMENTS]],
        tiles=tiles,
        compared_with=[*compared, words.procedure(first.book.measure, scores.options)],
        limits=[*limits[0 if first.control else 1 :], *words.procedure_limits(scores.options)],
        sections=sections,
        provenance={f"{g.role.title()}: {g.name}": g.scores.provenance for g in census.groups},
    )
