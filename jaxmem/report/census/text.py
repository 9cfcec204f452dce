"""A census in tables and a few sentences, for the terminal and for the page."""

import math
import re
from collections.abc import Sequence

from jaxmem.core.names import public_names
from jaxmem.report.census.findings import (
    at_least,
    document_finding,
    headline_shares,
    library_finding,
    stated_verdict,
)
from jaxmem.report.formatting import (
    TextTable,
    aligned,
    counted,
    fact_table,
    power_of_ten,
    probability,
    shown_p,
    wrapped,
)
from jaxmem.report.statements import extractable_means
from jaxmem.results.census import Census
from jaxmem.results.document import DocumentResult, control_loss, triage_loss
from jaxmem.results.groups import Group
from jaxmem.stats.audit import Loss
from jaxmem.stats.rates import percent

_MOST_PRINTED = 20  # documents of a library


def _lost(loss: Loss) -> str:
    return f"{loss.lost:,.0f} (95% interval {loss.low:,} to {loss.high:,})"


def _bar(documents: Sequence[DocumentResult]) -> str:
    """The score above which a skipped window is a loss."""
    if any(each.control for each in documents):
        return "τ"
    level = max(each.log_lost_above for each in documents)
    return probability(level) if level > -math.inf else "zero"


def _skipped(loss: Loss) -> str:
    return f"{loss.skipped:,} of {loss.kept + loss.audited + loss.skipped:,} windows"


def _audit(loss: Loss, bar: str) -> str:
    return (
        f"Of {loss.audited:,} more that it rejected, drawn at random and scored, {loss.found:,} "
        f"scored above {bar}. That puts the skipped windows above {bar} at {_lost(loss)}."
    )


def triage_statements(documents: Sequence[DocumentResult]) -> list[str]:
    """What triage skipped and what that cost, over these documents and then their controls."""
    pools = dict.fromkeys(each.control for each in documents if each.control)
    surveys = {*(each.book for each in documents), *(s for p in pools for s in p.surveys)}
    if not (records := [s.group.scores.data["triage"] for s in surveys if s.group.triaged]):
        return []
    stated = []
    if (loss := triage_loss(documents)).skipped:
        stated.append(
            f"Triage skipped {_skipped(loss)}, so coverage is a lower bound. "
            + _audit(loss, _bar(documents))
        )
    if missed := [e.book.log_sought for e in documents if e.book.log_sought > e.log_lost_above]:
        stated.append(
            f"Triage sought only the windows above {probability(max(missed))}. τ is lower, so "
            "many that lie between the two may have been skipped."
        )
    if (loss := control_loss(documents)).skipped:
        stated.append(
            f"In the controls, triage skipped {_skipped(loss)}. τ and the p-value assume that "
            f"none of those is above τ. {_audit(loss, 'τ')}"
        )
    if widened := sum(each.get("margins", 1) > 1 for each in records):
        stated.append(
            f"In {counted(widened, 'text')}, some windows scored far above their predictions, so "
            "triage widened its margin and scored more."
        )
    return stated or ["Triage left no window without a score, so nothing was lost."]


def stop_statement(groups: Sequence[Group]) -> str:
    """Nothing, unless guarded rules stopped some near-verbatim searches."""
    if not (stop := max(each.scores.data.get("stopped_below", 0) for each in groups)):
        return ""
    return (
        f"Near-verbatim searches stopped once they could not reach {probability(math.log(stop))}. "
        "Scores below that may be too low, but no τ lies there."
    )


def _triage_facts(document: DocumentResult) -> dict[str, str]:
    if not document.book.group.triaged:
        return {}
    loss = triage_loss([document])
    return {
        "windows skipped": f"{loss.skipped:,} of {document.figures['windows']:,}",
        f"of them above {_bar([document])}, by estimate": _lost(loss),
    }


def _repetitive_facts(document: DocumentResult) -> dict[str, str]:
    counts = [each.repetitive for each in (document.book, document.control) if each]
    if None in counts or not any(counts):
        return {}
    name = "repetitive windows" + (", counted as zero" if document.book.group.guarded else "")
    return {name: " / ".join(f"{count:,}" for count in counts)}


def repetitive_statement(documents: Sequence[DocumentResult]) -> str:
    """Over all the documents and their controls. Nothing, if the run does not have the column."""
    pools = {each.control for each in documents if each.control}
    controls = {survey for pool in pools for survey in pool.surveys}
    ours, theirs = [each.book.repetitive for each in documents], [c.repetitive for c in controls]
    if None in ours + theirs:
        return ""
    stated = f"{sum(filter(None, ours)):,} in the documents"
    if controls:
        stated += f", and {sum(filter(None, theirs)):,} in the controls"
    zero = ", counted as zero" if documents[0].book.group.guarded else ""
    return f"Repetitive windows{zero}: {stated}."


def _threshold(document: DocumentResult) -> str:
    figures = document.figures
    shown, before = figures["log10_threshold"], figures["log10_threshold_before_removals"]
    stated = power_of_ten(shown)
    if not document.threshold.measured and document.book.group.guarded:
        stated += " (the floor)"
    elif not document.threshold.measured:
        stated += " (set by the budget: no control window scores above zero)"
    return stated if before == shown else f"{stated} ({power_of_ten(before)} before removals)"


def document_facts(document: DocumentResult) -> dict[str, str]:
    figures, headline, bound = document.figures, document.headline, at_least(document)
    facts = {"verdict": stated_verdict(headline)}
    if document.control is None:
        curve = figures["coverage_curve"]
        points = dict(zip(curve["log10_threshold"], curve["coverage"], strict=True))
        facts["characters"] = f"{figures['characters']:,}"
        facts |= {f"coverage above 1e{n}": bound + percent(points[n]) for n in (-20, -10, -5, -1)}
    else:
        coverage, extractable = headline_shares(document)
        facts |= {
            "characters / controls'": f"{headline.characters:,} / {headline.control_characters:,}",
            "threshold τ": _threshold(document),
            "coverage above τ": coverage,
            "separate passages": f"{headline.passages:,}",
        }
    if document.is_finding:
        facts["extractable"] = extractable
        facts["memorized, beyond the budget"] = percent(figures["coverage_by_verdict"]["memorized"])
    return facts | _repetitive_facts(document) | _triage_facts(document)


def short_names(documents: Sequence[DocumentResult]) -> list[str]:
    """The documents' names, without the folder that they share."""
    names = public_names(each.book.group.name for each in documents)
    folders = (names[0][: found.end()] for found in re.finditer(r"[/\\]", names[0]))
    shared = max((len(f) for f in folders if all(name.startswith(f) for name in names)), default=0)
    return [name[shared:] for name in names]


def library_rows(ranked: Sequence[DocumentResult]) -> TextTable:
    levels = {each.threshold.log for each in ranked if each.control}

    def facts(document: DocumentResult) -> dict[str, str]:
        row = {"characters": f"{document.book.characters:,}"}
        bound = "≥ " if document.headline.is_lower_bound else ""
        if document.control:
            row["verdict"] = document.verdict
        if tested := document.significance:
            row["p"], row["q"] = map(shown_p, (tested.test.p_value, tested.q_value))
        if document.control:
            row["above τ"], extractable = headline_shares(document, "≥ ")
            row["extractable"] = extractable if document.is_finding else ""
            row["passages"] = f"{len(document.passages):,}"
            if len(levels) > 1:
                row["τ"] = probability(document.threshold.log)
                row["above τ(global)"] = bound + percent(document.heat.coverage(max(levels)))
        else:
            row["within the budget"] = bound + percent(document.reachable)
        row["best score"] = bound + probability(document.book.best)
        if document.book.group.triaged:
            loss = triage_loss([document])
            row["skipped"] = f"{loss.skipped:,}"
            row["lost (95%)"] = f"{loss.lost:,.0f} ({loss.low:,} to {loss.high:,})"
        return row

    header, *rows = fact_table({str(n): facts(each) for n, each in enumerate(ranked)})
    named = ([name, *row[1:]] for name, row in zip(short_names(ranked), rows, strict=True))
    return [["document", *header[1:]], *named]


def _document_summary(census: Census, document: DocumentResult) -> str:
    facts, book = document_facts(document), document.book
    if document.control and len(census.pairs) > 1:
        level = census.log_global_threshold(**book.measure._asdict())
        covered = at_least(document) + percent(document.heat.coverage(level))
        facts["τ(global)"] = f"{probability(level)}, coverage {covered}"
    return f"{census.titles[book.group.name]}: {book.measure}\n{aligned(list(facts.items()))}"


def _library_summary(census: Census, ranked: Sequence[DocumentResult]) -> str:
    measure, rest = ranked[0].book.measure, len(ranked) - _MOST_PRINTED
    control = "no control, so no claim"
    if any(each.control for each in ranked):
        level = probability(census.log_global_threshold(**measure._asdict()))
        control = f"{sum(each.is_finding for each in ranked):,} memorized; τ(global) is {level}"
    table = aligned(library_rows(ranked)[: _MOST_PRINTED + 1])
    more = f"\n  and {rest:,} more, listed in the report" if rest > 0 else ""
    return f"{measure}: {len(ranked):,} documents, {control}\n{table}{more}"


def text(census: Census) -> str:
    measures = [each._asdict() for each in census.groups[0].scores.headline_measures]
    if census.is_library:
        parts = [_library_summary(census, census.ranked(**which)) for which in measures]
    else:
        parts = [_document_summary(census, each) for each in census.documents]
    documents, options, notes = census.across(**measures[0]), census.groups[0].scores.options, []
    notes += [*triage_statements(documents), stop_statement(census.groups)]
    if any(group.scores.data["sampled"] for group in census.groups):
        notes.append("Only a sample of the windows was scored, so coverage is a lower bound.")
    if census.removals:
        notes.append(f"Left out: {counted(len(census.removals), 'range')}, listed in the report.")
    if census.is_library:
        notes += [repetitive_statement(documents), extractable_means(options)]
    notes.append(census.about_rules)
    notes += [library_finding(documents)] if census.is_library else map(document_finding, documents)
    return "\n\n".join([*parts, *map(wrapped, filter(None, notes))])
