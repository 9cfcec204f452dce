"""The page of a census."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxmem.core.names import without_folders
from jaxmem.report import plots
from jaxmem.report.census.findings import (
    at_least,
    document_finding,
    headline_shares,
    library_finding,
    method,
)
from jaxmem.report.census.plots import coverage_curves, heat_map, library_chart
from jaxmem.report.census.text import (
    document_facts,
    library_rows,
    repetitive_statement,
    stop_statement,
    triage_statements,
)
from jaxmem.report.formatting import capitalised, fact_table, power_of_ten, probability, shown_p
from jaxmem.report.page import MOST_ROWS, Page, Section, Span
from jaxmem.report.score.page import curves_section
from jaxmem.report.statements import CLAIM_LIMITS, REVIEW, procedure_limits, what_is_scored
from jaxmem.results.census import Census
from jaxmem.results.document import DocumentResult
from jaxmem.results.groups import TOP_CONTROLS
from jaxmem.results.pool import Pool
from jaxmem.results.survey import Survey
from jaxmem.stats.census import LOG_10

_SHADES = np.array([-30, -20, -10, -5, -2])  # log10 of the scores at which the shade deepens
_UNCERTIFIED = (
    "A certified error rate. The threshold is a measured maximum: unseen text as long as its "
    "control beats that maximum about half the time, before rounding."
)
_MANY = " Among many documents, some will pass it by chance, and long ones more often."
_TESTED = (
    "That each passage is a finding of its own, or that the error rate allows for trying several "
    "decodings and lengths. The p-value is for one document under one measure."
)
_UNCONTROLLED = "That any of it was memorized: that takes a control."
_TRIAGED = (
    "Anything about the windows that triage skipped. They have no score and no verdict, and the "
    "gaps that they leave can split one passage in two. Every score that is shown is exact."
)
_LOST = (
    " “Skipped” counts the windows that triage left without a score. “Lost” estimates how many of "
    "them are above τ or, where there is no control, above the score that triage sought."
)


def _comparison(documents: list[DocumentResult]) -> str:
    """For documents that share their controls."""
    document = documents[0]
    if (control := document.control) is None:
        return "Nothing: this census has no control, or none of its windows is left."
    threshold = probability(document.threshold.log)
    whose = "Its" if len(control) == 1 else "Their"
    which = f"{whose} scored windows" if control.triaged else f"{whose} windows"
    if control.removed:
        before = power_of_ten(document.figures["log10_threshold_before_removals"])
        which = (
            f"{control.removed:,} of {whose.lower()} windows were removed; with them the threshold "
            f"would be {before}. The others{' that were scored' if control.triaged else ''}"
        )
    if document.threshold.measured:
        source = (
            f"set the threshold, {threshold}: their highest score, rounded up to a power of ten."
        )
    elif document.book.group.guarded:
        source = f"do not lift the threshold above its floor, {threshold}."
    else:
        source = (
            f"all scored zero, so they measured no floor. The threshold, {threshold}, is instead "
            "the least probability that the budget reaches."
        )
    sizes = {each.book.characters for each in documents}
    span = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
    theirs = f"documents' {span}" if len(sizes) > 1 else f"document's {span}"
    return (
        f"{control.title} ({control.characters:,} characters, against the {theirs}), taken "
        f"to be absent from the training data. {which} {source}"
    )


def _place(row: dict[str, Any]) -> list[str]:
    return [f"{row['start']:,}–{row['end']:,}", row.get("chapter") or f"line {row['line']:,}"]


def _excerpt(text: str | None, row: dict[str, Any]) -> Any:
    if text is None:
        return ""
    cut = min(row["end"], row["start"] + 300)
    return [Span(text[row["start"] : cut] + ("…" if cut < row["end"] else ""))]


def _passages(document: DocumentResult, text: str | None) -> Section:
    rows = [["characters", "where", "best score", "margin", "verdict", "text" if text else ""]]
    for each in sorted(document.passages, key=lambda each: -each["log_prob"])[: MOST_ROWS + 1]:
        score, margin = probability(each["log_prob"]), f"{each['margin']:.1f}"
        rows.append([*_place(each), score, margin, each["verdict"], _excerpt(text, each)])
    note = f"Best first ({document.book.measure}). The margin is the powers of ten above τ."
    if document.is_finding:
        return Section("Memorized passages", note, table=rows)
    note = f"These are measurements, and not findings. {note}"
    return Section("Passages above τ", note if document.passages else "There are none.", table=rows)


def _separate_highest(control: Survey) -> list[dict[str, Any]]:
    separate: list[dict[str, Any]] = []
    for row in control.windows.highest(100 * TOP_CONTROLS):
        if all(row["end"] <= other["start"] or other["end"] <= row["start"] for other in separate):
            separate.append(row)
    best = separate[:TOP_CONTROLS]
    places = control.locate(np.array([row["start"] for row in best], int))
    return [row | place for row, place in zip(best, places, strict=True)]


def _top_controls(pool: Pool, census: Census) -> Section:
    found = [(each.group.name, row) for each in pool.leading for row in _separate_highest(each)]
    best = sorted(found, key=lambda each: -each[1]["log_prob"])[:TOP_CONTROLS]
    rows = [["control", "characters", "where", "score", "text" if census.texts else ""]]
    for name, row in best:
        score, excerpt = probability(row["log_prob"]), _excerpt(census.texts.get(name), row)
        rows.append([census.titles[name], *_place(row), score, excerpt])
    note = REVIEW if best else "All count as zero."
    if pool.triaged:
        note = f"Only the windows that triage scored are considered. {note}"
    return Section(f"The highest scores of {pool.title}", note, table=rows)


def _coloured(document: DocumentResult, text: str) -> Section:
    edges = np.concatenate([[0], document.heat.edges, [len(text)]])
    best = np.concatenate([[-np.inf], document.heat.best, [-np.inf]])
    shade = np.where(best > -np.inf, np.searchsorted(_SHADES * LOG_10, best), -1)
    above = best > (document.threshold.log if document.control else np.inf)
    runs = np.flatnonzero(np.diff(2 * shade + above, prepend=-9))
    bounds, spans = np.append(edges[runs], len(text)), []
    for number, (run, top) in enumerate(zip(runs, np.maximum.reduceat(best, runs), strict=True)):
        underline = " above" if above[run] else ""
        style = f"shade{shade[run]}{underline}" if shade[run] >= 0 else ""
        piece = text[bounds[number] : bounds[number + 1]]
        spans.append(Span(piece, style, f"up to {probability(top)}"))
    steps = ", ".join(f"1e{each}" for each in _SHADES)
    note = (
        f"Unshaded text counts as zero, or is in no scored window. The shade deepens at {steps}. "
        "Underlined text is above τ."
    )
    return Section("The document", note, text=spans)


def _score_plots(documents: list[DocumentResult], tag: str) -> list[Section]:
    first, group = documents[0], documents[0].book.group
    note = "The share of characters that lie in a window scoring above each threshold."
    if first.headline.is_lower_bound:
        note += " The document's curve is a lower bound."
    if is_control_triaged := bool(first.control and first.control.triaged):
        note += " Triage skipped most of the control's low scores, so its curve is a lower bound."
    if group.scores.stopped_early:
        note += " Below τ's floor, near-verbatim curves may be too low."
    curves = f"coverage{tag}", coverage_curves(documents)
    sections = [Section("Coverage against threshold and budget", note, curves)]
    if group.triaged:  # it scores the likely windows, so their rates are not the document's
        return sections
    if len(first.book.windows.places):
        sections.append(curves_section(group.kept, f"extraction{tag}"))
    if first.control and not is_control_triaged:
        groups = {
            each.headline.label: (each.book.windows.log_q, each.control.log_q, each.threshold.log)
            for each in documents
            if each.control
        }
        heading = f"{group.scores.model_name}, {group.scores.options.rules} rules"
        figure = f"distributions{tag}", plots.score_distributions(groups, heading)
        note = stop_statement([group, *(each.group for each in first.control.surveys)])
        sections.append(Section("The scores of both documents' windows", note, figure))
    return sections


def _document_sections(documents: list[DocumentResult], census: Census, tag: str) -> list[Section]:
    first = documents[0]
    text = census.texts.get(first.book.group.name)
    gaps = "were skipped by triage" if first.book.group.triaged else "have none"
    note = f"The best score of any window that covers each place. Gaps count as zero, or {gaps}."
    sections = [Section("Along the document", note, (f"heat_map{tag}", heat_map(documents)))]
    sections += [] if census.is_library else _score_plots(documents, tag)
    sections += [_passages(first, text)] if first.control else []
    sections += [_coloured(first, text)] if text else []
    if not tag:
        return sections
    title = census.titles[first.book.group.name]
    return [replace(each, heading=f"{each.heading}: {title}") for each in sections]


def _library_sections(census: Census, measures: list[dict[str, Any]]) -> list[Section]:
    ranked = [census.ranked(**which) for which in measures]
    sections = [Section("The leading documents", figure=("library", library_chart(ranked[0])))]
    for documents in ranked:
        note = "Highest first."
        if any(each.book.group.triaged for each in documents):
            note += _LOST
        heading, rows = f"Every document: {documents[0].book.measure}", library_rows(documents)
        sections.append(Section(heading, note, table=rows, most_rows=len(documents)))
    return sections


def _every_measure(census: Census) -> Section:
    def name(document: DocumentResult) -> str:
        title, measure = census.titles[document.book.group.name], document.book.measure
        return f"{title}: {measure}" if len(census.pairs) > 1 else str(measure)

    facts = {name(each): document_facts(each) for each in census.documents}
    return Section("Every measure", table=fact_table(facts))


def _by_control(documents: list[DocumentResult]) -> dict[Pool | None, list[DocumentResult]]:
    sharing: dict[Pool | None, list[DocumentResult]] = {}
    for each in documents:
        sharing.setdefault(each.control, []).append(each)
    return sharing


def _sections(census: Census, measures: list[dict[str, Any]]) -> list[Section]:
    several, sections = len(census.pairs) > 1, []
    for first in census.featured:
        place = census.across(**measures[0]).index(first)
        documents = [census.across(**which)[place] for which in measures]
        sections += _document_sections(documents, census, f"_{place + 1}" if several else "")
    if census.is_library:
        sections = _library_sections(census, measures) + sections
    else:
        sections.insert(0 if several else 1, _every_measure(census))
    sections += [_top_controls(pool, census) for pool in _by_control(census.featured) if pool]
    if census.removals:
        listed = [
            [census.titles[e["id"]], f"{e['start']:,}–{e['end']:,}", without_folders(e["reason"])]
            for e in census.removals
        ]
        sections.append(Section("Left out", table=[["document", "characters", "reason"], *listed]))
    return sections


def _tiles(census: Census, documents: list[DocumentResult]) -> list[tuple[str, str]]:
    first, headline = documents[0], documents[0].headline
    if not any(each.control for each in documents):
        return []
    if len(documents) > 1:
        level = census.log_global_threshold(**headline.measure._asdict())
        bound, found = "≥ " if at_least(*documents) else "", sum(e.is_finding for e in documents)
        return [
            (f"{len(documents):,}", "documents"),
            (f"{bound}{found:,}", "are shown to be memorized in part"),
            (probability(level), "the highest threshold of any pair, τ(global)"),
        ]
    coverage, extractable = headline_shares(first, "≥ ")
    if first.is_finding:
        tiles = [(coverage, "of the document is memorized")]
        tiles.append((extractable, "is extractable, within each passage's budget"))
    else:
        tiles = [(capitalised(first.verdict), "is the verdict")]
        tiles.append((coverage, "is above τ, which is no finding"))
    if headline.p_value is None:
        tiles.append((f"{headline.passages:,}", "separate passages"))
    else:
        tiles.append((shown_p(headline.p_value), f"p-value, {headline.basis}"))
    return [*tiles, (probability(first.threshold.log), "threshold τ")]


def _findings(census: Census, measures: list[dict[str, Any]]) -> list[str]:
    leading = measures[: 2 if measures[0]["epsilon"] else 1]  # near-verbatim, then verbatim
    by_measure = [census.across(**which) for which in leading]
    if census.is_library:
        findings = [*map(library_finding, by_measure)]
        findings += [document_finding(best) for best in census.featured[:1] if best.is_finding]
    else:
        findings = list(map(document_finding, itertools.chain(*zip(*by_measure, strict=True))))
    return findings + triage_statements(by_measure[0])


def _limits(census: Census, documents: list[DocumentResult]) -> list[str]:
    if not any(each.control for each in documents):
        limits = [_UNCONTROLLED]
    elif census.alpha:
        limits = [_TESTED]
    else:
        limits = [_UNCERTIFIED + _MANY if census.is_library else _UNCERTIFIED]
    if any(group.triaged for group in census.groups):
        limits.append(_TRIAGED)
    return [*limits, *CLAIM_LIMITS, *procedure_limits(census.groups[0].scores.options)]


def page(census: Census) -> Page:
    scores, several = census.groups[0].scores, len(census.pairs) > 1
    measures = [each._asdict() for each in scores.headline_measures[: plots.MOST_PANELS]]
    documents = census.across(**measures[0])
    sharing, first = _by_control(documents), census.featured[0]

    compared_with = [_comparison(sharing[control]) for control in _by_control(census.featured)]
    if first.significance:
        about = f"For {first.book.group.title}: " if several else ""
        compared_with.append(about + method(first))
    compared_with += [
        f"{census.about_rules} {repetitive_statement(documents)}",
        what_is_scored(first.book.measure, scores.options),
    ]
    subject = "these documents" if several else first.book.group.title
    return Page(
        f"How much of {subject} has {scores.model_name} memorized?",
        finding=_findings(census, measures),
        tiles=_tiles(census, documents),
        compared_with=list(filter(None, [*compared_with, stop_statement(census.groups)])),
        limits=_limits(census, documents),
        sections=_sections(census, measures),
        provenance={
            f"{g.role.title()}: {census.titles[g.name]}": g.scores.provenance for g in census.shown
        },
    )
