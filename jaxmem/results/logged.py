"""A result as a flat dictionary of floats, for a logger. The settings alone decide its keys."""

from jaxmem.core.errors import JaxmemError
from jaxmem.metrics import EXTRACTION
from jaxmem.results.calibration import Calibration
from jaxmem.results.metrics import other_metrics
from jaxmem.results.scores import Scores
from jaxmem.stats.conformal import controls_needed


def score_figures(scores: Scores) -> dict[str, float]:
    options = scores.options
    rate = scores.rate(options.budget, options.confidence)
    figures = {"greedy_rate": float(scores.greedy_rate()), "rate": float(rate)}
    means = {f"mean_{name}": float(scores.metric(name).mean()) for name in other_metrics(options)}
    return figures | means


def calibration_figures(calibration: Calibration) -> dict[str, float]:
    figures = {}
    for metric in (EXTRACTION, *other_metrics(calibration.candidates.scores.options)):
        ending = "" if metric == EXTRACTION else f"_{metric}"
        figures[f"calibrated_rate{ending}"] = float(calibration.rate(metric=metric))
        figures[f"auc{ending}"] = float(calibration.auc(metric=metric))
    return figures


def check_controls_suffice(unscored: Calibration) -> None:
    tests = [each.test for strata in unscored.by_suffix.values() for each in strata]
    if not any(test.can_claim for test in tests):
        alpha, most = unscored.alpha, max(len(test.controls) for test in tests)
        raise JaxmemError(
            f"alpha={alpha} needs {controls_needed(alpha)} controls of the candidates' length, "
            f"and there are {most}; give more, or raise alpha"
        )
