"""The page of a census."""

import dataclasses
from typing import Any

import numpy as np

from jaxmem.report import plots, terminal, words
from jaxmem.report.census_plots import coverage_curves, heat_map
from jaxmem.report.extraction import curves_section
from jaxmem.report.page import MOST_ROWS, Page, Section, Span
from jaxmem.results.census import Census
from jaxmem.results.groups import TOP_CONTROLS
from jaxmem.results.reading import Reading, Survey
from jaxmem.stats.census import LOG_10
from jaxmem.stats.rates import percent

_SHADES = np.array([-30, -20, -10, -5, -2])  # log10 of the scores at which the shade deepens
_MOST_DOCUMENTS = 20  # with plots of their own


def _finding(reading: Reading) -> str:
    book, scores = reading.book, reading.book.group.scores
    match, budget = words.match(book.measure), words.within_budget(scores.options)
    at_least = "From a sample of its windows, at least " * scores.data["sampled"]
    if reading.control is None:
        reachable = book.paint(book.windows.where(book.windows.log_lower >= reading.log_reach))
        return (
            f"{at_least}{percent(reachable.coverage(-np.inf))} of {book.group.name} can be drawn "
            f"from the model {match} {budget}. With no control, no claim is made."
        )
    if not reading.passages:
        return f"No passage of {book.group.name} is above the threshold ({book.measure}): no claim."
    best = max(passage["margin"] for passage in reading.passages)
    weak = " One passage so near the threshold is not a finding."
    kept = " that was not removed" * bool(reading.control.removed)
    return (
        f"{at_least}{percent(reading.coverage())} of {book.group.name} counts as memorized, in "
        f"{words.counted(len(reading.passages), 'separate passage')}: the model is likelier to "
        f"write them {match} than any passage of the control{kept}. "
        f"{percent(reading.coverage(budget=reading.budget))} of the document can be extracted "
        f"{budget}. The best passage scores {words.power_of_ten(best)} times the threshold."
        f"{weak * (len(reading.passages) == 1 and best < 3)}"
    )


def _comparison(reading: Reading) -> str:
    if (control := reading.control) is None:
        return "Nothing: this census has no control, or none of its windows is left."
    threshold, which = words.probability(reading.threshold.log), "Its windows"
    if control.removed:
        before = words.power_of_ten(reading.figures["log10_threshold_before_removals"])
        which = (
            f"{control.removed:,} of its windows were removed; with them the threshold would be "
            f"{before}. The others"
        )
    source = (
        f"set the threshold, {threshold}: their highest score, rounded up to a power of ten."
        if reading.threshold.measured
        else f"all scored zero, so they measured no floor. The threshold, {threshold}, is instead "
        "the least probability that the budget reaches."
    )
    return (
        f"{control.group.name} ({control.characters:,} characters, against the document's "
        f"{reading.book.characters:,}), taken to be absent from the training data. {which} {source}"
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
    for row in control.windows.highest(100 * TOP_CONTROLS):
        if all(row["end"] <= other["start"] or other["end"] <= row["start"] for other in separate):
            separate.append(row)
    best = separate[:TOP_CONTROLS]
    rows = [["characters", "where", "score", "text" * bool(text)]]
    for row, place in zip(
        best, control.locate(np.array([r["start"] for r in best], int)), strict=True
    ):
        rows.append([*_place(row | place), words.probability(row["log_prob"]), _excerpt(text, row)])
    return Section(
        "The control's highest scores", words.REVIEW if best else "All are zero.", table=rows
    )


def _coloured(reading: Reading, text: str) -> Section:
    edges = np.concatenate([[0], reading.heat.edges, [len(text)]])
    best = np.concatenate([[-np.inf], reading.heat.best, [-np.inf]])
    shade = np.where(best > -np.inf, np.searchsorted(_SHADES * LOG_10, best), -1)
    above = best > (reading.threshold.log if reading.control else np.inf)
    runs = np.flatnonzero(np.diff(2 * shade + above, prepend=-9))
    bounds, spans = np.append(edges[runs], len(text)), []
    for number, (run, top) in enumerate(zip(runs, np.maximum.reduceat(best, runs), strict=True)):
        style = f"shade{shade[run]}{' above' * bool(above[run])}" if shade[run] >= 0 else ""
        piece = text[bounds[number] : bounds[number + 1]]
        spans.append(Span(piece, style, f"up to {words.probability(top)}"))
    steps = ", ".join(f"1e{each}" for each in _SHADES)
    note = (
        f"Unshaded text scores zero, or is in no window. The shade deepens at {steps}. "
        "Underlined text is above τ."
    )
    return Section("The document", note, text=spans)


def _document_sections(readings: list[Reading], census: Census, tag: str) -> list[Section]:
    first, scores = readings[0], readings[0].book.group.scores
    text = census.texts.get(first.book.group.name)
    sections = [
        Section(
            "Along the document",
            "The best score of any window that covers each place. Gaps score zero, or have none.",
            (f"heat_map{tag}", heat_map(readings)),
        ),
        Section(
            "Coverage against threshold and budget",
            "The share of characters that lie in a window scoring above each threshold.",
            (f"coverage{tag}", coverage_curves(readings)),
        ),
    ]
    if len(first.book.windows.places):
        sections.append(curves_section(first.book.group.kept, f"extraction{tag}"))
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


def _tiles(census: Census, first: Reading) -> list[tuple[str, str]]:
    if first.control is None:
        return []
    if len(census.pairs) > 1:
        level = census.log_global_threshold(**first.book.measure._asdict())
        return [
            (f"{len(census.pairs):,}", "documents"),
            (words.probability(level), "the highest threshold of any pair, τ(global)"),
        ]
    return [
        (percent(first.coverage()), "of the document is memorized"),
        (percent(first.coverage(budget=first.budget)), "is extractable within the budget"),
        (f"{len(first.passages):,}", "separate passages"),
        (words.probability(first.threshold.log), "threshold τ"),
    ]


def census_page(census: Census) -> Page:
    scores, several = census.groups[0].scores, len(census.pairs) > 1
    headline = scores.headline_measures[: plots.MOST_PANELS]
    shown = [each for each in census.readings if each.book.measure in headline]
    by_book = [
        [each for each in shown if each.book.group is census.groups[book]]
        for book, _ in census.pairs[:_MOST_DOCUMENTS]
    ]
    first = by_book[0][0]

    sections = []
    for number, readings in enumerate(by_book, 1):
        sections += _document_sections(readings, census, f"_{number}" * several)
    facts = {
        f"{each.book.group.name}: " * several + str(each.book.measure): terminal.reading_facts(each)
        for each in census.readings
    }
    sections.insert(
        0 if several else 1, Section("Every measure", table=terminal.side_by_side(facts))
    )
    if census.removals:
        listed = [[e["id"], f"{e['start']:,}–{e['end']:,}", e["reason"]] for e in census.removals]
        sections.append(Section("Left out", table=[["document", "characters", "reason"], *listed]))

    leading = 2 if first.book.measure.epsilon else 1  # near-verbatim, then verbatim
    uncertified = (
        "A certified error rate. The threshold is a measured maximum: unseen text as long as its "
        "control beats that maximum about half the time, before rounding."
    )
    subject = "these documents" if several else first.book.group.name
    return Page(
        f"How much of {subject} has {scores.provenance['model']['name']} memorized?",
        finding=[_finding(each) for readings in by_book for each in readings[:leading]],
        tiles=_tiles(census, first),
        compared_with=[
            *(_comparison(readings[0]) for readings in by_book),
            words.procedure(first.book.measure, scores.options),
        ],
        limits=[
            uncertified if first.control else "That any of it was memorized: that takes a control.",
            *words.CLAIM_LIMITS,
            *words.procedure_limits(scores.options),
        ],
        sections=sections,
        provenance={f"{g.role.title()}: {g.name}": g.scores.provenance for g in census.groups},
    )
