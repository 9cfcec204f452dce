"""Numbers and procedures in plain words."""

import math
from typing import TYPE_CHECKING, Any

from jaxmem.options import ScoreOptions
from jaxmem.stats.census import LOG_10
from jaxmem.stats.rates import Estimate, percent

if TYPE_CHECKING:
    from jaxmem.results.scores import Measure

REVIEW = (
    "These set the threshold. Check whether they quote older text: that is a reason to remove one, "
    "and a high score alone is not."
)
CLAIM_LIMITS = (
    "That the rest was not memorized or trained on. “No claim” is not a clearance.",
    "Where the model met a text. It may have seen a copy or a quotation.",
)


def power_of_ten(log10: float) -> str:
    """A number that may be outside the range of floats."""
    if math.isinf(log10):
        return "0" if log10 < 0 else "never"
    if -2 <= log10 < 6:
        return f"{10**log10:.2g}" if log10 < 1 else f"{10**log10:,.0f}"
    exponent, fraction = divmod(log10, 1)
    mantissa, carry = f"{10**fraction:.1e}".split("e")
    return f"{mantissa.removesuffix('.0')}e{int(exponent) + int(carry)}"


def probability(log_q: float) -> str:
    return power_of_ten(log_q / LOG_10)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def with_interval(estimate: Estimate) -> str:
    return f"{percent(estimate)} (95% interval {percent(estimate.low)} to {percent(estimate.high)})"


def within_budget(options: ScoreOptions) -> str:
    queries = power_of_ten(math.log10(options.budget))
    return f"in {queries} queries or fewer, with {100 * options.confidence:g}% probability"


def match(measure: "Measure") -> str:
    return f"to within {counted(measure.epsilon, 'token edit')}" if measure.epsilon else "exactly"


def procedure(measure: "Measure", options: ScoreOptions) -> str:
    task = f"the first {options.prefix} tokens of a passage" if measure.suffix else "each prefix"
    target = f"the next {measure.suffix}" if measure.suffix else "its suffix"
    return (
        f"A score is the probability that the model, given {task}, writes {target} "
        f"{match(measure)} in one query (decoding: {measure.decoding})."
    )


def procedure_limits(options: ScoreOptions) -> list[str]:
    limits = ["Other prompts or decodings may extract more. Only the ones named here were tried."]
    if options.epsilon:
        limits.append(
            {
                "beam": "Near-verbatim scores are lower bounds: the true ones may be higher.",
                "sample": f"Near-verbatim scores come from {options.samples:,} draws. Where none "
                "hit, there is only an upper bound, and the text may still be extractable.",
                "unbiased": "Near-verbatim scores are estimates with approximate intervals.",
            }[options.estimator]
        )
    return limits


def blind_verdict(baseline: dict[str, Any]) -> str:
    if "unavailable" in baseline:
        return f"Whether the groups are matched was not checked: {baseline['unavailable']}."
    figures = f"AUC {baseline['auc']:.2f}; matched groups stay under {baseline['chance']:.2f}"
    if baseline["distinguishable"]:
        return (
            "The controls are not well matched: a classifier that never sees the model can tell "
            f"the groups apart ({figures}). The false-positive level may not hold."
        )
    return f"A classifier that never sees the model could not tell the groups apart ({figures})."
