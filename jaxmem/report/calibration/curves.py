"""The figures of a calibration's ROC curves as tables, for the terminal and for the page."""

from jaxmem.report.formatting import TextTable, shown_label
from jaxmem.report.score.text import part_name
from jaxmem.report.statements import below_controls
from jaxmem.results.calibration import Calibration
from jaxmem.results.separation import Separation
from jaxmem.stats.curves import FALSE_POSITIVE_RATES, controls_for_rate
from jaxmem.stats.rates import Estimate

CURVES_NOTE = (
    "AUC counts ties as half. TPR is the share of candidates above a threshold that so many of the "
    "controls pass. As in published tables, both take every row's score as it is, whatever its "
    "length and the rules. Intervals are 95%."
)


def _name(separation: Separation, calibration: Calibration) -> str:
    if len(calibration.by_suffix) > 1:
        return str(separation)
    return separation.measure.score_name(separation.metric)


def _short_auc(auc: Estimate) -> str:
    return f"{auc:.3f} ({auc.low:.3f}–{auc.high:.3f})"


def _short_rate(rate: Estimate | None, false_positive_rate: float) -> str:
    if rate is None:
        return f"needs {controls_for_rate(false_positive_rate):,} controls"
    return f"{rate:.1%} ({100 * rate.low:.1f}–{100 * rate.high:.1f})"


def roc_rows(calibration: Calibration) -> TextTable:
    rows = [["score", "AUC", *(f"TPR at {100 * rate:g}%" for rate in FALSE_POSITIVE_RATES)]]
    for each in calibration.separations:
        if each.roc:
            rates = (_short_rate(found, at) for at, found in each.true_positive_rates.items())
            rows.append([_name(each, calibration), _short_auc(each.roc.auc), *rates])
    return rows


def group_auc_rows(calibration: Calibration) -> TextTable:
    scores, separations = calibration.candidates.scores, calibration.separations
    rows = [[part_name("group", scores.options), *(_name(s, calibration) for s in separations)]]
    for label in scores.labels:
        curves = [each.by_group.get(label) for each in separations]
        if any(curves):
            rows.append([shown_label(label), *(f"{c.auc:.3f}" if c else "" for c in curves)])
    return rows


def below_statement(calibration: Calibration) -> str:
    """Nothing, unless the candidates score below the controls."""
    aucs = {
        _name(each, calibration): each.roc.auc for each in calibration.below_controls if each.roc
    }
    return below_controls(aucs) if aucs else ""
