"""A result as a flat dictionary of floats, for a logger. The settings alone decide its keys."""

from jaxmem.core.errors import JaxmemError
from jaxmem.metrics import EXTRACTION
from jaxmem.results.calibration import Calibration
from jaxmem.results.scores import Scores
from jaxmem.stats.conformal import controls_needed


def score_figures(scores: Scores) -> dict[str, float]:
    options = scores.options
    rate = scores.rate(options.budget, options.confidence)
    figures = {"greedy_rate": float(scores.greedy_rate()), "rate": float(rate)}
    return figures | {f"mean_{name}": float(scores.metric(name).mean()) for name in _others(scores)}


def calibration_figures(calibration: Calibration) -> dict[str, float]:
    figures = {}
    for metric in (EXTRACTION, *_others(calibration.candidates.scores)):
        ending = "" if metric == EXTRACTION else f"_{metric}"
        figures[f"calibrated_rate{ending}"] = float(calibration.rate(metric=metric))
        figures[f"auc{ending}"] = float(calibration.auc(metric=metric))
    return figures


def check_controls_suffice(unscored: Calibration) -> None:
    tests = [each.test for strata in unscored.by_suffix.values() for each in strata]
    if not any(test.rank for test in tests):
        alpha, most = unscored.alpha, max(len(test.controls) for test in tests)
        raise JaxmemError(
            f"alpha={alpha} needs {controls_needed(alpha)} controls of the candidates' length, "
            f"and there are {most}; give more, or raise alpha"
        )


def _others(scores: Scores) -> list[str]:
    return [name for name in scores.options.metric if name != EXTRACTION]
