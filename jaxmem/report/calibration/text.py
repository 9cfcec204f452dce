"""A calibration in tables and a few sentences, for the terminal and for the page."""

import numpy as np
from numpy.typing import ArrayLike

from jaxmem.metrics import EXTRACTION, REFERENCE
from jaxmem.report.calibration.curves import below_statement, group_auc_rows, roc_rows
from jaxmem.report.formatting import (
    TextTable,
    aligned,
    counted,
    shown_count,
    shown_label,
    shown_score,
    with_interval,
    wrapped,
)
from jaxmem.report.score.text import breakdowns, first_groups, part_name
from jaxmem.report.statements import (
    PLAIN_INTERVALS,
    REFERENCE_LIMIT,
    RULES,
    about_prompts,
    blind_verdict,
    extractable_means,
    verdicts_by,
    within_budget,
)
from jaxmem.report.support import too_few_of_any_length
from jaxmem.results.calibration import Calibration
from jaxmem.results.overall import Overall
from jaxmem.results.strata import Stratum
from jaxmem.results.summary import Measure
from jaxmem.stats.conformal import controls_needed
from jaxmem.stats.rates import Estimate, percent
from jaxmem.stats.verdicts import INCONCLUSIVE


def finding(overall: Overall) -> str:
    test, first = overall.test, overall.strata[0]
    if not len(test.candidates):
        return f"No candidates are left to test ({overall})."
    if not test.can_claim:
        needs = f"a false-positive level of {percent(test.alpha)} needs"
        needs = f"Inconclusive ({overall}): {needs} {controls_needed(test.alpha):,} controls"
        if overall.is_pooled:
            return f"{needs} of like length. {too_few_of_any_length(overall.strata)}"
        return f"{needs}, and there are {len(test.controls):,}."
    tests = [each.test for each in overall.strata if each.test.has_rates]
    if overall.verdict == INCONCLUSIVE:
        meaning = (
            f"Inconclusive ({overall}): the share of these texts that is memorized may be zero, "
            f"or as high as {percent(max(test.calibrated_rate.high, 0))}."
        )
    elif tests[0].weighting:
        meaning = f"There is evidence of memorization, against reweighted controls ({overall})."
    else:
        meaning = (
            "There is evidence of memorization, provided that the controls are well matched "
            f"({overall})."
        )
    passed = sum(np.count_nonzero(each.controls > each.log_threshold) for each in tests)
    candidates = "distinct candidates" if first.guarded else "candidates"
    threshold = "their length's threshold" if overall.is_pooled else "the threshold"
    stated = (
        f"{meaning} {test.raw_rate.count:,} of {len(test.candidates):,} {candidates} "
        f"{'were generated' if tests[0].greedy else f'passed {threshold}'}, against {passed:,} of "
        f"{sum(len(each.controls) for each in tests):,} controls. Less the expected false "
        f"positives, the rate is {with_interval(test.calibrated_rate)}."
    )
    if untested := overall.headline().untested:
        stated += (
            f" For {untested:,} of the candidates there are too few controls of like length. They "
            "count as not flagged, and the interval allows that they are all memorized."
        )
    return stated


def claims(strata: list[Stratum]) -> str:
    """The candidates that are flagged one by one, over some strata of one measure."""
    flagged = sum(int(each.test.memorized.sum()) for each in strata)
    tested = sum(len(each.test.candidates) for each in strata)
    chance = shown_count(sum(each.test.expected_by_chance for each in strata))
    stated = (
        f"Taken one by one, {flagged:,} of {tested:,} are flagged at the "
        f"{percent(strata[0].alpha)} level, where chance alone would flag up to {chance} on "
        "average."
    )
    if not flagged:
        return stated
    discoveries = sum(each.discoveries for each in strata)
    stated += f" As a list, {discoveries:,} survive the Benjamini-Hochberg correction."
    if not strata[0].is_extraction:
        return stated
    return (
        f"{stated} Of those flagged, {sum(each.extractable for each in strata):,} can be extracted "
        f"{within_budget(strata[0].candidates.scores.options)}."
    )


def overall_facts(overall: Overall) -> dict[str, str]:
    test, first = overall.test, overall.strata[0]
    facts = {
        "verdict": overall.verdict or "",
        "candidates / controls": f"{len(test.candidates):,} / {len(test.controls):,}",
    }
    if test.has_rates:
        certified = "none" if test.certified_level is None else percent(test.certified_level)
        facts |= {
            "threshold τ": "one for each length" if overall.is_pooled else _threshold(first),
            "level certified / attained": f"{certified} / {percent(test.attained_level)}",
            "raw rate": Estimate.__repr__(test.raw_rate),
            "calibrated rate": repr(test.calibrated_rate),
        }
    if not test.can_claim:
        needs = f"α = {test.alpha:g} needs {controls_needed(test.alpha):,} controls"
        return facts | {"memorized": f"no claim: {needs}{' of like length' * overall.is_pooled}"}
    flagged = f"{test.memorized.sum():,}"
    if first.is_extraction:
        flagged += f" ({sum(each.extractable for each in overall.strata):,} extractable)"
    return facts | {
        "memorized": flagged,
        "by chance alone": f"up to {shown_count(test.expected_by_chance)}",
        "survive Benjamini-Hochberg": f"{overall.discoveries():,}",
    }


def _threshold(stratum: Stratum) -> str:
    test, before = stratum.test, stratum.before_removals
    shown = shown_score(test.log_threshold, stratum.metric)
    if len(before.controls) > len(test.controls) and not test.greedy:
        shown += f" ({shown_score(before.log_threshold, stratum.metric)} before removals)"
    return shown


def length_rows(overall: Overall) -> TextTable:
    rows = [["suffix tokens", "candidates", "controls", "τ", "calibrated rate", "memorized"]]
    for each in overall.strata:
        test, found = each.test, ["", "", ""]
        if test.has_rates:
            found = [_threshold(each), repr(test.calibrated_rate), f"{test.memorized.sum():,}"]
        if not test.can_claim:
            found[-1] = "too few controls"
        sizes = f"{len(test.candidates):,}", f"{len(test.controls):,}"
        rows.append([each.suffix_lengths, *sizes, *found])
    return rows


def other_test_rows(calibration: Calibration) -> TextTable:
    """A row for each score that gives no verdicts."""
    rows = [["with no verdict", "calibrated rate", "flagged", "by chance", "survive BH"]]
    for each in (overall for overall in calibration.overall if not overall.decides):
        test = each.test
        rate = repr(test.calibrated_rate) if test.has_rates else "too few controls"
        flagged, chance = f"{test.memorized.sum():,}", shown_count(test.expected_by_chance)
        rows.append([str(each), rate, flagged, chance, f"{each.discoveries():,}"])
    return rows


def group_test_rows(overall: Overall, name: str) -> TextTable:
    header = ["candidates", "controls", "raw rate", "calibrated rate", "memorized"]
    rows = [[name, *header, "by chance", "survive BH"]]
    for group in overall.by_group:
        found, rates, flagged = overall.headline(group), ["", ""], ["too few controls", "", ""]
        if found.raw_rate is not None:
            rates = [percent(found.raw_rate), repr(found.calibrated_rate)]
        if found.expected_by_chance is not None and not found.controls_needed:
            chance = shown_count(found.expected_by_chance)
            flagged = [f"{found.memorized:,}", chance, f"{found.discoveries:,}"]
        sizes = f"{found.sequences:,}", f"{found.controls:,}"
        rows.append([shown_label(group), *sizes, *rates, *flagged])
    return rows


def too_short(calibration: Calibration, suffix: int | None) -> list[str]:
    return [f"{group.scores.too_short(suffix):,} {group.role}s" for group in calibration.groups]


def cut_counts(calibration: Calibration) -> list[str]:
    """A sentence, if texts were scored to their end."""
    cut = {each.role: each.scores.data.get("cut") for each in calibration.groups}
    counts = [counted(count, role) for role, count in cut.items() if count is not None]
    return [f"Cut at the model's context: {' and '.join(counts)}."] if counts else []


def row_counts(strata: list[Stratum]) -> str:
    """The rows that are repetitive, copies, or in both groups."""

    def by_role(counts: ArrayLike) -> str:
        candidates, controls = np.sum(counts, axis=0)
        return f"{counted(candidates, 'candidate')}, {counted(controls, 'control')}"

    first, sentences = strata[0], []
    if first.repetitive is not None:
        counts = by_role([list((each.repetitive or {}).values()) for each in strata])
        least = "zero" if first.is_extraction and first.decides else "the lowest score"
        sentences.append(
            f"Repetitive{f', so counted as {least}' if first.guarded else ''}: {counts}."
        )
    if first.guarded:
        rows = [[len(group.places) for group in each.rows] for each in strata]
        distinct = [[len(each.test.candidates), len(each.test.controls)] for each in strata]
        sentences.append(f"Copies, so not counted: {by_role(np.subtract(rows, distinct))}.")
    shared = "not checked"
    if first.shared is not None:
        shared = counted(sum(each.shared or 0 for each in strata), "sequence")
    return " ".join([*sentences, f"In both groups: {shared}."])


def prompt_notes(calibration: Calibration, measure: Measure) -> list[str]:
    figures = calibration.prompting(measure.suffix)
    notes = [
        sentence
        for name, by_role in figures.items()
        for role, value in by_role.items()
        for sentence in about_prompts({name: value}, role)
    ]
    # Such prompts draw out unseen text too, and these two rates show how much.
    if notes and (rates := calibration.within_budget(measure)):
        shares = " and ".join(f"{percent(rate)} of the {role}s" for role, rate in rates.items())
        budget = within_budget(calibration.candidates.scores.options)
        notes.append(f"Before calibration ({measure}), {shares} come out {budget}.")
    return notes


def text(calibration: Calibration) -> str:
    scores, parts = calibration.candidates.scores, []
    for each in (overall for overall in calibration.overall if overall.decides):
        parts.append(f"{each}\n{aligned(list(overall_facts(each).items()))}")
        if each.is_pooled:
            parts.append(aligned(length_rows(each)))
        if each.has_group_rates:
            rows = group_test_rows(each, part_name("group", scores.options))
            parts.append(first_groups(rows))
    if len(others := other_test_rows(calibration)) > 1:
        parts.append(f"The other scores\n{aligned(others)}")
    if len(curves := roc_rows(calibration)) > 1:
        parts.append(
            f"AUC, and true positives (TPR) at each false-positive rate\n{aligned(curves)}"
        )
    if len(aucs := group_auc_rows(calibration)) > 1:
        parts.append(f"AUC by {part_name('group', scores.options)}\n{first_groups(aucs)}")
    for measure in scores.headline_measures if scores.parts else ():
        tables = breakdowns(calibration.candidates.kept, measure)
        parts += [f"{measure}: candidates, not calibrated\n{table}" for table in tables]

    notes = []
    for suffix, strata in calibration.by_suffix.items():
        leading = next(each for each in scores.headline_measures if each.suffix == suffix)
        counts = f"Too short: {', '.join(too_short(calibration, suffix))}. {row_counts(strata)}"
        if len(calibration.by_suffix) > 1:
            counts = f"At {suffix} tokens. {counts}"
        notes += [" ".join(prompt_notes(calibration, leading)), counts]
    notes[-1] += " ".join(["", f"Removed: {calibration.removed:,}.", *cut_counts(calibration)])
    first, rules = calibration.leading()[0], RULES[calibration.command][calibration.rules]
    notes += [
        blind_verdict(calibration.blind_baseline, calibration.rules),
        f"{extractable_means(scores.options)} {rules}" if first.metric == EXTRACTION else rules,
        verdicts_by(calibration.metrics),
        PLAIN_INTERVALS if scores.has_plain_intervals else "",
        finding(first),
        REFERENCE_LIMIT if first.metric == REFERENCE else "",
        below_statement(calibration),
    ]
    return "\n\n".join([*parts, *map(wrapped, filter(None, notes))])
