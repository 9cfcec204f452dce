"""A census's verdicts in words. The terminal, the page and a sweep's table all use these."""

from collections.abc import Sequence

from jaxmem.report.formatting import (
    capitalised,
    counted,
    power_of_ten,
    rounded_up,
    shown_count,
    shown_p,
)
from jaxmem.report.statements import CHOOSING_A_CONTROL, closeness, within_budget
from jaxmem.results.document import DocumentResult
from jaxmem.results.summary import CensusHeadline
from jaxmem.stats.conformal import controls_needed, is_significant
from jaxmem.stats.documents import BlockTest, block_margin
from jaxmem.stats.rates import percent

_WEAK_MARGIN = 3  # powers of ten


def at_least(*documents: DocumentResult) -> str:
    """The words before a share that unscored windows could only raise."""
    return "at least " if any(each.headline.is_lower_bound for each in documents) else ""


def headline_shares(document: DocumentResult, sign: str = "at least ") -> list[str]:
    """Its coverage and its extractable share, with `sign` before a lower bound."""
    headline = document.headline
    bound = sign if headline.is_lower_bound else ""
    return [bound + percent(share) for share in headline.figures(headline.shares).values()]


def evidence(headline: CensusHeadline) -> str:
    """The p-value, and on what it rests."""
    if headline.control_characters is None:
        return "no control"
    if headline.p_value is None or headline.q_value is None:
        return "published rules: no error rate"
    values = f"p = {shown_p(headline.p_value)}"
    if headline.documents_tested > 1:
        values += f", q = {shown_p(headline.q_value)}"
    return f"{values}, {headline.basis}"


def stated_verdict(headline: CensusHeadline) -> str:
    return f"{headline.verdict} ({evidence(headline)})"


def document_finding(document: DocumentResult) -> str:
    book, options = document.book, document.book.group.scores.options
    name, match, bound = book.group.title, closeness(book.measure), at_least(document)
    if document.control is None:
        return (
            f"With no control, no claim is made about {name}. {CHOOSING_A_CONTROL} "
            f"{capitalised(bound + percent(document.reachable))} of it can be drawn from the "
            f"model {match} {within_budget(options)}."
        )
    basis = evidence(document.headline)
    passages = counted(len(document.passages), "separate passage")
    coverage, extractable = headline_shares(document)
    if not document.is_finding:
        stated = f"Inconclusive for {name} ({basis}): {what_would_settle(document)}."
        if not document.passages:
            return stated
        return (
            f"{stated} As a measurement only, {coverage} of it is above the threshold, in "
            f"{passages} ({book.measure})."
        )
    passage = "scored passage" if document.control.triaged else "passage"
    stated = (
        f"{capitalised(coverage)} of {name} counts as memorized ({basis}). In "
        f"{passages}, the model is likelier to write its text {match} than any {passage} of the "
        f"controls{' that was not removed' if document.control.removed else ''}; the best scores "
        f"{power_of_ten(_best_margin(document))} times the threshold. "
        f"{capitalised(extractable)} of the document can be extracted "
        f"{within_budget(options)}."
    )
    if _is_weak(document):
        return f"{stated} One passage so near the threshold is not a finding."
    return stated


def _best_margin(document: DocumentResult) -> float:
    return max(passage["margin"] for passage in document.passages)


def _is_weak(document: DocumentResult) -> bool:
    is_lone = len(document.passages) == 1 and _best_margin(document) < _WEAK_MARGIN
    return is_lone and document.significance is None


def what_would_settle(document: DocumentResult) -> str:
    control, tested = document.control, document.significance
    assert control
    if control.has(document.book):
        return "the document is among its own controls, so take it out of them"
    what = "scored window" if at_least(document) else "passage"
    nothing = f"no {what} is above the threshold ({document.book.measure})"
    if tested is None:
        return nothing
    if not document.passages:
        near = "" if document.book.measure.epsilon else " or a near-verbatim census"
        return (
            f"{nothing}, and more control text would not change that, though another "
            f"decoding{near} might"
        )
    test, length = tested.test, f"{document.book.characters:,} characters"
    if not isinstance(test, BlockTest):
        return (
            f"{test.controls_needed(tested.p_needed) - test.controls:,} more controls could settle "
            f"it, if none of them scores as high; each should have the document's {length}"
        )
    if needed := test.characters_needed(tested.p_needed, control.characters):
        return (
            f"about {rounded_up(needed):,} characters of control, in place of "
            f"{control.characters:,}, could settle it, if they score no higher"
        )
    margin = power_of_ten(block_margin(document.book.measure.suffix or 0))
    return (
        f"no block scores {margin} times the threshold, so it would take a pool of "
        f"{controls_needed(tested.p_needed):,} controls, each of {length}, to settle it"
    )


def library_finding(documents: Sequence[DocumentResult]) -> str:
    measure, options = documents[0].book.measure, documents[0].book.group.scores.options
    count = f"{len(documents):,} documents"
    if not (controlled := [each for each in documents if each.control]):
        return (
            f"With no control, no claim is made about these {count}. {CHOOSING_A_CONTROL} "
            f"{capitalised(at_least(*documents))}"
            f"{sum(each.reachable > 0 for each in documents):,} of them can in part be drawn from "
            f"the model {closeness(measure)} {within_budget(options)}."
        )
    found = [each for each in controlled if each.is_finding]
    if not found:
        closest = min(controlled, key=_distance_from_a_finding)
        stated = (
            f"Inconclusive for all {count}; for the closest, {closest.book.group.title} "
            f"({evidence(closest.headline)}), {what_would_settle(closest)}."
        )
    else:
        last = max(found, key=_distance_from_a_finding)
        verb = "counts" if len(found) == 1 else "count"
        whose = "the weakest has " if last.significance and len(found) > 1 else ""
        stated = (
            f"Of {count}, {at_least(*documents)}{len(found):,} {verb} as memorized in part "
            f"({measure}; {whose}{evidence(last.headline)})."
        )
    if tests := [each.significance for each in controlled if each.significance]:
        alpha = tests[0].alpha
        flagged = is_significant([each.test.p_value for each in tests], alpha).sum()
        return (
            f"{stated} Taken one by one, {flagged:,} have p ≤ {alpha:g}, where chance alone would "
            f"flag up to {shown_count(alpha * len(tests))} on average. Verdicts rest on "
            "q-values, which allow for that (Benjamini-Hochberg)."
        )
    if weak := sum(map(_is_weak, found)):
        stated += f" In {weak:,} it is one passage near the threshold, which is not a finding."
    return stated


def _distance_from_a_finding(document: DocumentResult) -> tuple[float, float]:
    tested = document.significance
    return tested.test.p_value if tested else 1, document.threshold.log - document.book.best


def method(document: DocumentResult) -> str:
    """How the p-value came about."""
    assert document.significance
    test = document.significance.test
    if isinstance(test, BlockTest):
        margin = power_of_ten(block_margin(document.book.measure.suffix or 0))
        return (
            f"In blocks of {test.block_length:,} characters, {test.passing:,} of the document's "
            f"{test.blocks:,} score {margin} times the threshold, and none of the controls' "
            f"{test.control_blocks:,}. The p-value is the chance of that if all blocks are alike, "
            "so it is conditional on the controls being a fair match."
        )
    stated = (
        f"Of {test.controls:,} controls, cut to the document's length, {test.as_high:,} have a "
        "window as high as its best. That rank gives the p-value, which is certified if the "
        "controls were chosen as the document was."
    )
    if test.length_ratio > 1:
        stated += f" Some are shorter, so it is multiplied by {test.length_ratio:.3g}."
    return stated
