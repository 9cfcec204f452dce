"""The page of a census."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxmem.report import plots, terminal, words
from jaxmem.report.census_plots import coverage_curves, heat_map, library_chart
from jaxmem.report.census_summary import at_least, library_rows, reading_facts, triage_statement
from jaxmem.report.extraction import curves_section
from jaxmem.report.page import MOST_ROWS, Page, Section, Span
from jaxmem.results.census import Census
from jaxmem.results.groups import TOP_CONTROLS
from jaxmem.results.reading import Reading, Survey
from jaxmem.stats.census import LOG_10
from jaxmem.stats.rates import percent

_SHADES = np.array([-30, -20, -10, -5, -2])  # log10 of the scores at which the shade deepens
_UNCERTIFIED = (
    "A certified error rate. The threshold is a measured maximum: unseen text as long as its "
    "control beats that maximum about half the time, before rounding."
)
_MANY = " Among many documents, some will pass it by chance, and long ones more often."
_UNCONTROLLED = "That any of it was memorized: that takes a control."
_TRIAGED = (
    "Anything about the windows that triage skipped. They have no score and no verdict, and the "
    "gaps that they leave can split one passage in two. Every score that is shown is exact, and no "
    "control is triaged."
)
_LOST = (
    " “Skipped” counts the windows that triage left without a score. “Lost” estimates how many of "
    "them are above τ, or above zero where there is no control."
)


def _finding(reading: Reading) -> str:
    book, scores = reading.book, reading.book.group.scores
    match, budget = words.match(book.measure), words.within_budget(scores.options)
    bound = at_least(reading)
    lead = (
        "From a sample of its windows, at least " if scores.data["sampled"] else bound.capitalize()
    )
    if reading.control is None:
        return (
            f"{lead}{percent(reading.reachable)} of {book.group.name} can be drawn "
            f"from the model {match} {budget}. With no control, no claim is made."
        )
    if not reading.passages:
        what = "scored window" if bound else "passage"
        return f"No {what} of {book.group.name} is above the threshold ({book.measure}): no claim."
    best = max(passage["margin"] for passage in reading.passages)
    weak = " One passage so near the threshold is not a finding."
    kept = " that was not removed" * bool(reading.control.removed)
    return (
        f"{lead}{percent(reading.coverage())} of {book.group.name} counts as memorized, in "
        f"{words.counted(len(reading.passages), 'separate passage')}: the model is likelier to "
        f"write them {match} than any passage of the control{kept}. "
        f"{bound.capitalize()}{percent(reading.coverage(budget=reading.budget))} of the document "
        f"can be extracted {budget}. "
        f"The best passage scores {words.power_of_ten(best)} times the threshold."
        f"{weak * _is_weak(reading)}"
    )


def _library_finding(readings: list[Reading]) -> str:
    measure, options = readings[0].book.measure, readings[0].book.group.scores.options
    of_all = f"Of {len(readings):,} documents, {at_least(*readings)}"
    if not any(each.control for each in readings):
        return (
            f"{of_all}{sum(each.reachable > 0 for each in readings):,} can in part be drawn from "
            f"the model {words.match(measure)} {words.within_budget(options)}. With no control, "
            "no claim is made."
        )
    if not (found := [each for each in readings if each.passages]):
        return f"In {len(readings):,} documents, no scored window is above τ ({measure}): no claim."
    return (
        f"{of_all}{len(found):,} had text that the model is likelier to write "
        f"{words.match(measure)} than any passage of the control. In "
        f"{sum(map(_is_weak, found)):,} of those it is one passage near the threshold, which is "
        "not a finding."
    )


def _is_weak(reading: Reading) -> bool:
    return len(reading.passages) == 1 and reading.passages[0]["margin"] < 3


def _comparison(readings: list[Reading]) -> str:
    """For documents that share a control."""
    reading = readings[0]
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
    sizes = sorted(each.book.characters for each in readings)
    theirs = (
        f"documents' {sizes[0]:,} to {sizes[-1]:,}" if sizes[1:] else f"document's {sizes[0]:,}"
    )
    return (
        f"{control.group.name} ({control.characters:,} characters, against the {theirs}), taken "
        f"to be absent from the training data. {which} {source}"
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
        f"Unshaded text scores zero, or is in no scored window. The shade deepens at {steps}. "
        "Underlined text is above τ."
    )
    return Section("The document", note, text=spans)


def _score_plots(readings: list[Reading], tag: str) -> list[Section]:
    first, group = readings[0], readings[0].book.group
    sections = [
        Section(
            "Coverage against threshold and budget",
            "The share of characters that lie in a window scoring above each threshold."
            + " The document's curve is a lower bound." * bool(at_least(first)),
            (f"coverage{tag}", coverage_curves(readings)),
        )
    ]
    if group.triaged:  # it scores the likely windows, so their rates are not the document's
        return sections
    if len(first.book.windows.places):
        sections.append(curves_section(group.kept, f"extraction{tag}"))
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
        figure = plots.score_distributions(groups, group.scores.provenance["model"]["name"])
        sections.append(
            Section("The scores of both documents' windows", figure=(f"distributions{tag}", figure))
        )
    return sections


def _document_sections(readings: list[Reading], census: Census, tag: str) -> list[Section]:
    first = readings[0]
    text = census.texts.get(first.book.group.name)
    gaps = "were skipped by triage" if first.book.group.triaged else "have none"
    sections = [
        Section(
            "Along the document",
            f"The best score of any window that covers each place. Gaps score zero, or {gaps}.",
            (f"heat_map{tag}", heat_map(readings)),
        )
    ]
    sections += [] if census.is_library else _score_plots(readings, tag)
    sections += [_passages(first, text)] if first.control else []
    sections += [_coloured(first, text)] if text else []
    return _naming(sections, first.book) if tag else sections


def _naming(sections: list[Section], survey: Survey) -> list[Section]:
    return [replace(each, heading=f"{each.heading}: {survey.group.name}") for each in sections]


def _library_sections(census: Census, headline: list[dict[str, Any]]) -> list[Section]:
    ranked = [census.ranked(**which) for which in headline]
    sections = [Section("The leading documents", figure=("library", library_chart(ranked[0])))]
    for readings in ranked:
        note = "Highest first." + _LOST * any(each.book.group.triaged for each in readings)
        heading, rows = f"Every document: {readings[0].book.measure}", library_rows(readings)
        sections.append(Section(heading, note, table=rows, most_rows=len(readings)))
    return sections


def _every_measure(census: Census) -> Section:
    several = len(census.pairs) > 1
    facts = {
        f"{each.book.group.name}: " * several + str(each.book.measure): reading_facts(each)
        for each in census.readings
    }
    return Section("Every measure", table=terminal.side_by_side(facts))


def _by_control(readings: list[Reading]) -> dict[Survey | None, list[Reading]]:
    sharing: dict[Survey | None, list[Reading]] = {}
    for each in readings:
        sharing.setdefault(each.control, []).append(each)
    return sharing


def _sections(census: Census, headline: list[dict[str, Any]]) -> list[Section]:
    several, sections = len(census.pairs) > 1, []
    for first in census.featured:
        place = census.across(**headline[0]).index(first)
        readings = [census.across(**which)[place] for which in headline]
        sections += _document_sections(readings, census, f"_{place + 1}" * several)
    if census.is_library:
        sections = _library_sections(census, headline) + sections
    else:
        sections.insert(0 if several else 1, _every_measure(census))
    for control in filter(None, _by_control(census.featured)):
        section = _top_controls(control, census.texts.get(control.group.name))
        sections += _naming([section], control) if several else [section]
    if census.removals:
        listed = [[e["id"], f"{e['start']:,}–{e['end']:,}", e["reason"]] for e in census.removals]
        sections.append(Section("Left out", table=[["document", "characters", "reason"], *listed]))
    return sections


def _tiles(census: Census, readings: list[Reading]) -> list[tuple[str, str]]:
    first, bound = readings[0], "≥ " * bool(at_least(*readings))
    if not any(each.control for each in readings):
        return []
    if len(readings) > 1:
        level = census.log_global_threshold(**first.book.measure._asdict())
        return [
            (f"{len(readings):,}", "documents"),
            (f"{bound}{sum(bool(each.passages) for each in readings):,}", "with text above τ"),
            (words.probability(level), "the highest threshold of any pair, τ(global)"),
        ]
    return [
        (bound + percent(first.coverage()), "of the document is memorized"),
        (bound + percent(first.coverage(budget=first.budget)), "is extractable within the budget"),
        (f"{len(first.passages):,}", "separate passages"),
        (words.probability(first.threshold.log), "threshold τ"),
    ]


def _findings(census: Census, headline: list[dict[str, Any]]) -> list[str]:
    leading = headline[: 2 if headline[0]["epsilon"] else 1]  # near-verbatim, then verbatim
    by_measure = [census.across(**which) for which in leading]
    if census.is_library:
        findings = [*map(_library_finding, by_measure)]
        findings += [_finding(best) for best in census.featured[:1] if best.passages]
    else:
        findings = [_finding(each) for book in zip(*by_measure, strict=True) for each in book]
    triaged = any(group.triaged for group in census.groups)
    return findings + [triage_statement(by_measure[0])] * triaged


def census_page(census: Census) -> Page:
    scores, several = census.groups[0].scores, len(census.pairs) > 1
    headline = [each._asdict() for each in scores.headline_measures[: plots.MOST_PANELS]]
    readings = census.across(**headline[0])
    sharing = _by_control(readings)
    featured = {each.book for each in census.featured} | {each.control for each in census.featured}
    groups = [g for g in census.groups if any(each and each.group is g for each in featured)]

    limits = [_UNCERTIFIED + _MANY * census.is_library if any(sharing) else _UNCONTROLLED]
    limits += [_TRIAGED] * any(group.triaged for group in census.groups)
    subject = "these documents" if several else readings[0].book.group.name
    return Page(
        f"How much of {subject} has {scores.provenance['model']['name']} memorized?",
        finding=_findings(census, headline),
        tiles=_tiles(census, readings),
        compared_with=[
            *(_comparison(sharing[control]) for control in _by_control(census.featured)),
            words.procedure(readings[0].book.measure, scores.options),
        ],
        limits=[*limits, *words.CLAIM_LIMITS, *words.procedure_limits(scores.options)],
        sections=_sections(census, headline),
        provenance={f"{g.role.title()}: {g.name}": g.scores.provenance for g in groups},
    )
