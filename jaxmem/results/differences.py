"""How two runs' figures are paired, and the difference between them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmem.core.columns import CANDIDATE
from jaxmem.core.decoding import Decoding
from jaxmem.core.options import PUBLISHED
from jaxmem.results.groups import Group, Selection
from jaxmem.results.summary import Measure
from jaxmem.runs.procedure import procedure
from jaxmem.stats.extraction import is_extractable
from jaxmem.stats.paired import calibrated_difference, coverage_difference, paired_difference
from jaxmem.stats.rates import Estimate

if TYPE_CHECKING:
    from jaxmem.results.document import DocumentResult
    from jaxmem.results.scores import Scores
    from jaxmem.results.strata import Stratum

Difference = tuple[Estimate | None, float | None]  # with the common log τ, for censuses


class Pairable(NamedTuple):
    """What a figure rests on, so that it can be paired with another run's."""

    key: tuple[Any, ...]  # equal for the same sequences, scored by the same procedure
    rows: Any
    difference: Callable[[Any, Any], Difference]


def pairable_rate(scores: "Scores", measure: Measure) -> Pairable:
    rows = Group(CANDIDATE, scores.revised(rules=PUBLISHED)).select(measure)  # the raw scores
    return Pairable(_key(scores, measure), rows, _rate_difference)


def pairable_stratum(stratum: "Stratum") -> Pairable:
    key = (*_key(stratum.groups[0].scores, stratum.measure), stratum.lengths)
    return Pairable(key, stratum, _calibrated_difference)


def pairable_document(document: "DocumentResult") -> Pairable:
    group = document.book.group
    key = (*_key(group.scores, document.book.measure), group.exclusions)
    return Pairable(key, document, _coverage_difference)


def _coverage_difference(first: "DocumentResult", second: "DocumentResult") -> Difference:
    level = max(first.threshold.log, second.threshold.log)
    return coverage_difference(first.heat, second.heat, level), level


def _key(scores: "Scores", measure: Measure) -> tuple[Any, ...]:
    """Equal for the same sequences of the same data, scored by the same procedure."""
    options = scores.options
    drawn = (options.sample, options.seed) if options.sample or options.offset == "random" else ()
    settings = procedure(options, near=bool(measure.epsilon))
    alike = [value for name, value in settings.items() if name not in measure._fields]
    return (
        scores.data["fingerprint"],
        Decoding.parse(measure.decoding),
        *measure[1:],
        *drawn,
        *alike,
    )


def _rate_difference(first: Selection, second: Selection) -> Difference:
    first, second = _common_rows(first, second)
    if not len(first.places):
        return None, None
    options = first.scores.options
    before, after = (
        is_extractable(rows.log_q, options.budget, options.confidence) for rows in (first, second)
    )
    return paired_difference(before, after, first.clusters), None


def _calibrated_difference(first: "Stratum", second: "Stratum") -> Difference:
    candidates = _common_rows(first.candidates, second.candidates)
    controls = first.controls, second.controls
    # Controls are paired only if all are the same: leaving some out would move τ.
    same_controls = len({_key(rows.scores, first.measure) for rows in controls}) == 1
    same_controls = same_controls and np.array_equal(_row_keys(controls[0]), _row_keys(controls[1]))
    if not len(candidates[0].places):
        return None, None
    tests = first.tested(candidates[0], controls[0]), second.tested(candidates[1], controls[1])
    return calibrated_difference(*tests, same_controls=same_controls), None


def _common_rows(first: Selection, second: Selection) -> tuple[Selection, Selection]:
    """One run may have removed rows, or found them too short for its tokenizer."""
    _, ours, theirs = np.intersect1d(_row_keys(first), _row_keys(second), return_indices=True)
    return first.where(ours), second.where(theirs)


def _row_keys(rows: Selection) -> np.ndarray:
    """A text's targets may have one offset, and differ in where they start."""
    is_targeted = rows.scores.options.target
    return rows["row"] << 32 | (rows["start"] if is_targeted else rows["offset"])
