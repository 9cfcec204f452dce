"""How two runs' figures are paired, and the difference between them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmem.core.columns import CANDIDATE
from jaxmem.core.decoding import Decoding
from jaxmem.metrics import EXTRACTION, REFERENCE
from jaxmem.results.groups import Group, Selection
from jaxmem.results.separation import Separation, roc_of
from jaxmem.results.summary import Measure
from jaxmem.runs.procedure import procedure
from jaxmem.stats.extraction import is_extractable
from jaxmem.stats.means import clustered_mean
from jaxmem.stats.paired import (
    auc_difference,
    calibrated_difference,
    coverage_difference,
    paired_difference,
)
from jaxmem.stats.pooled import PooledTest, weighted_sum
from jaxmem.stats.rates import Estimate

if TYPE_CHECKING:
    from jaxmem.results.document import DocumentResult
    from jaxmem.results.overall import Overall
    from jaxmem.results.scores import Scores

Difference = tuple[Estimate | None, float | None]  # with the common log τ, for censuses


class Pairable(NamedTuple):
    """What a figure rests on, so that it can be paired with another run's."""

    key: tuple[Any, ...]  # equal for the same sequences, scored by the same procedure
    rows: Any
    difference: Callable[[Any, Any], Difference]


class Tested(NamedTuple):
    score: Any  # the `Stratum` or `Separation` that these rows are from
    candidates: Selection
    controls: Selection


class Stratified(NamedTuple):
    strata: dict[range, Tested]  # by suffix lengths
    is_dependent: bool


def pairable_rate(scores: "Scores", measure: Measure, group: str | None = None) -> Pairable:
    key = (*pairing_key(scores, measure), group)
    return Pairable(key, _as_scored(scores, measure, EXTRACTION, group), _rate_difference)


def pairable_mean(scores: "Scores", measure: Measure, metric: str, group: str | None) -> Pairable:
    key = (*pairing_key(scores, measure, metric), group)
    return Pairable(key, _as_scored(scores, measure, metric, group), _mean_difference)


def _as_scored(scores: "Scores", measure: Measure, metric: str, group: str | None) -> Selection:
    rows = Group(CANDIDATE, scores).select(measure, metric, as_scored=True)
    if group is None:
        return rows
    return rows.where(np.isin(rows.places, scores.places(*measure, group=group)))


def pairable_test(overall: "Overall", group: str | None = None) -> Pairable:
    key = pairing_key(overall.strata[0].groups[0].scores, overall.measure, overall.metric)
    strata = {}
    for each in overall.strata:
        rows = (each.candidates, each.controls) if group is None else each.group_rows.get(group)
        if rows:
            strata[each.lengths] = Tested(each, *rows)
    is_dependent = isinstance(overall.test, PooledTest) and overall.test.is_dependent
    return Pairable((*key, group), Stratified(strata, is_dependent), _calibrated_difference)


def pairable_auc(separation: Separation, group: str | None) -> Pairable:
    key = pairing_key(separation.groups[0].scores, separation.measure, separation.metric)
    rows = separation.rows if group is None else separation.group_rows[group]
    return Pairable((*key, group), Tested(separation, *rows), _auc_difference)


def pairable_document(document: "DocumentResult") -> Pairable:
    group = document.book.group
    key = (*pairing_key(group.scores, document.book.measure), group.exclusions)
    return Pairable(key, document, _coverage_difference)


def _coverage_difference(first: "DocumentResult", second: "DocumentResult") -> Difference:
    level = max(first.threshold.log, second.threshold.log)
    return coverage_difference(first.heat, second.heat, level), level


def pairing_key(scores: "Scores", measure: Measure, metric: str = EXTRACTION) -> tuple[Any, ...]:
    """Equal for the same sequences of the same data, scored by the same procedure."""
    options = scores.options
    drawn = (options.sample, options.seed) if options.sample or options.offset == "random" else ()
    is_q = metric == EXTRACTION
    settings = procedure(options, near=is_q and bool(measure.epsilon))
    alike = [value for name, value in settings.items() if name not in measure._fields]
    score: tuple[Any, ...] = (
        (Decoding.parse(measure.decoding), measure.epsilon) if is_q else (metric,)
    )
    if metric == REFERENCE:
        score += (scores.provenance["reference"]["fingerprint"],)
    return (scores.data["fingerprint"], score, measure.suffix, *drawn, *alike)


def _rate_difference(first: Selection, second: Selection) -> Difference:
    first, second = common_rows(first, second)
    if not len(first.places):
        return None, None
    options = first.scores.options
    before, after = (
        is_extractable(rows.log_q, options.budget, options.confidence) for rows in (first, second)
    )
    return paired_difference(before, after, first.clusters), None


def _mean_difference(first: Selection, second: Selection) -> Difference:
    first, second = common_rows(first, second)
    if not (len(first.places) and np.isfinite([first.log_q, second.log_q]).all()):
        return None, None
    return clustered_mean(second.log_q - first.log_q, first.clusters), None


def _calibrated_difference(first: Stratified, second: Stratified) -> Difference:
    """Stratum by stratum, over the candidates that have the same one in both runs."""
    changes, sizes, total = [], [], 0
    for lengths, ours in first.strata.items():
        if (theirs := second.strata.get(lengths)) is None:
            continue
        before, after = common_rows(ours.candidates, theirs.candidates)
        tests = (
            ours.score.tested(before, ours.controls),
            theirs.score.tested(after, theirs.controls),
        )
        total += len(before.places)
        if tests[0].has_rates != tests[1].has_rates:  # more controls would pass for a change
            return None, None
        if tests[0].has_rates:
            is_paired = _have_same_controls(ours, theirs)
            changes.append(calibrated_difference(*tests, same_controls=is_paired))
            sizes.append(len(before.places))
    if not changes:
        return None, None
    dependent = first.is_dependent or second.is_dependent
    return weighted_sum(changes, np.array(sizes) / total, dependent=dependent), None


def _auc_difference(first: Tested, second: Tested) -> Difference:
    candidates = common_rows(first.candidates, second.candidates)
    before, after = roc_of(candidates[0], first.controls), roc_of(candidates[1], second.controls)
    if not (before and after):
        return None, None
    return auc_difference(before, after, same_controls=_have_same_controls(first, second)), None


def _have_same_controls(first: Tested, second: Tested) -> bool:
    """Controls are paired only if all are the same: leaving some out would move τ."""
    ours, theirs, score = first.controls, second.controls, first.score
    keys = {pairing_key(rows.scores, score.measure, score.metric) for rows in (ours, theirs)}
    return len(keys) == 1 and np.array_equal(_row_keys(ours), _row_keys(theirs))


def common_rows(first: Selection, second: Selection) -> tuple[Selection, Selection]:
    """One run may have removed rows, or found them too short for its tokenizer."""
    _, ours, theirs = np.intersect1d(_row_keys(first), _row_keys(second), return_indices=True)
    return first.where(ours), second.where(theirs)


def _row_keys(rows: Selection) -> np.ndarray:
    """A text's targets may have one offset, and differ in where they start."""
    is_targeted = rows.scores.options.target
    return rows["row"] << 32 | (rows["start"] if is_targeted else rows["offset"])
