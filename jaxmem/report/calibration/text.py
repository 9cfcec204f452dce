"""A calibration in tables and a few sentences, for the terminal and for the page."""

import numpy as np
from numpy.typing import ArrayLike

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
    RULES,
    about_prompts,
    blind_verdict,
    extractable_means,
    verdicts_by,
    within_budget,
)
from jaxmem.results.calibration import Calibration
from jaxmem.results.strata import Stratum
from jaxmem.results.summary import Measure
from jaxmem.stats.conformal import controls_needed
from jaxmem.stats.rates import Estimate, percent
from jaxmem.stats.verdicts import INCONCLUSIVE


def finding(stratum: Stratum) -> str:
    test = stratum.test
    if not len(test.candidates):
        return f"No candidates are left to test ({stratum})."
    if not test.rank:
        return (
            f"Inconclusive ({stratum}): a false-positive level of {percent(test.alpha)} needs "
            f"{controls_needed(test.alpha):,} controls, and there are {len(test.controls):,}."
        )
    if stratum.verdict == INCONCLUSIVE:
        meaning = (
            f"Inconclusive ({stratum}): the share of these texts that is memorized may be zero, "
            f"or as high as {percent(max(test.calibrated_rate.high, 0))}."
        )
    elif test.weighting:
        meaning = f"There is evidence of memorization, against reweighted controls ({stratum})."
    else:
        meaning = (
            "There is evidence of memorization, provided that the controls are well matched "
            f"({stratum})."
        )
    controls = np.count_nonzero(test.controls > test.log_threshold)
    candidates = "distinct candidates" if stratum.guarded else "candidates"
    return (
        f"{meaning} {test.raw_rate.count:,} of {len(test.candidates):,} {candidates} "
        f"{'were generated' if test.greedy else 'passed the threshold'}, against {controls:,} of "
        f"{len(test.controls):,} controls. Less the expected false positives, the rate is "
        f"{with_interval(test.calibrated_rate)}."
    )


def all_lengths(calibration: Calibration) -> str:
    """Beside a finding that is on one stratum of several. Otherwise nothing."""
    first = calibration.leading[0]
    if len(first.siblings) == 1:
        return ""
    stated = f"That is the largest of {len(first.siblings):,} strata of length, each tested alone."
    if roc := calibration.separation_of(first).roc:
        stated += f" Over all lengths, the AUC is {with_interval(roc.auc)}."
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


def stratum_facts(stratum: Stratum) -> dict[str, str]:
    test, before = stratum.test, stratum.before_removals
    facts = {
        "verdict": stratum.verdict or "",
        "candidates / controls": f"{len(test.candidates):,} / {len(test.controls):,}",
    }
    if test.has_rates:
        threshold = shown_score(test.log_threshold, stratum.metric)
        if len(before.controls) > len(test.controls) and not test.greedy:
            threshold += f" ({shown_score(before.log_threshold, stratum.metric)} before removals)"
        certified = "none" if test.certified_level is None else percent(test.certified_level)
        facts |= {
            "threshold τ": threshold,
            "level certified / attained": f"{certified} / {percent(test.attained_level)}",
            "raw rate": Estimate.__repr__(test.raw_rate),
            "calibrated rate": repr(test.calibrated_rate),
        }
    if not test.rank:
        needed = controls_needed(test.alpha)
        return facts | {"memorized": f"no claim: α = {test.alpha:g} needs {needed:,} controls"}
    flagged = f"{test.memorized.sum():,}"
    if stratum.is_extraction:
        flagged += f" ({stratum.extractable:,} extractable)"
    return facts | {
        "memorized": flagged,
        "by chance alone": f"up to {shown_count(test.expected_by_chance)}",
        "survive Benjamini-Hochberg": f"{stratum.discoveries:,}",
    }


def other_test_rows(calibration: Calibration) -> TextTable:
    """A row for each score that gives no verdicts, over all its strata."""
    rows = [["with no verdict", "calibrated rate", "flagged", "by chance", "survive BH"]]
    for first in calibration.strata:
        if first.decides or first is not first.siblings[0]:
            continue
        strata = first.siblings
        rate = "in summary.json, by length" if len(strata) > 1 else "too few controls"
        if len(strata) == 1 and first.test.has_rates:
            rate = repr(first.test.calibrated_rate)
        flagged = sum(int(each.test.memorized.sum()) for each in strata)
        chance = shown_count(sum(each.test.expected_by_chance for each in strata))
        found = sum(each.discoveries for each in strata)
        rows.append([first.measure.label(first.metric), rate, f"{flagged:,}", chance, f"{found:,}"])
    return rows


def group_test_rows(stratum: Stratum, name: str) -> TextTable:
    header = ["candidates", "controls", "raw rate", "calibrated rate", "memorized"]
    rows = [[name, *header, "by chance", "survive BH"]]
    for group in stratum.by_group:
        found, rates, flagged = stratum.headline(group), ["", ""], ["too few controls", "", ""]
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
    """The rows that are repetitive, copies, cut, or in both groups."""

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
    if "cut" in first.groups[0].scores.data:
        cut = [[group.scores.data.get("cut", 0) for group in first.groups]]
        sentences.append(f"Cut at the model's context: {by_role(cut)}.")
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
    for each in (stratum for stratum in calibration.strata if stratum.decides):
        parts.append(f"{each}\n{aligned(list(stratum_facts(each).items()))}")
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
    first, rules = calibration.leading[0], RULES[calibration.command][calibration.rules]
    notes += [
        blind_verdict(calibration.blind_baseline, calibration.rules),
        f"{extractable_means(scores.options)} {rules}" if first.is_extraction else rules,
        verdicts_by(calibration.metrics),
        PLAIN_INTERVALS if scores.has_plain_intervals else "",
        f"{finding(first)} {all_lengths(calibration)}",
        below_statement(calibration),
    ]
    return "\n\n".join([*parts, *map(wrapped, filter(None, notes))])
