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


def label(text: str, most: int = 40) -> str:
    """A user's value, on one line and with nothing that a terminal would obey."""
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def with_interval(estimate: Estimate) -> str:
    return f"{percent(estimate)} (95% interval {percent(estimate.low)} to {percent(estimate.high)})"


def within_budget(options: ScoreOptions) -> str:
    queries = power_of_ten(math.log10(options.budget))
    return f"in {queries} queries or fewer, with {100 * options.confidence:g}% probability"


def match(measure: "Measure") -> str:
    return f"to within {counted(measure.epsilon, 'token edit')}" if measure.epsilon else "exactly"


def procedure(measure: "Measure", options: ScoreOptions) -> str:
    *shorter, longest = options.prefixes
    task = f"the first {longest} tokens of a passage" if measure.suffix else "each prefix"
    target = f"the next {measure.suffix}" if measure.suffix else "its suffix"
    if options.target:
        task, target = "the text before a target", "that target"
    if options.search_steps:
        task, target = "a prompt found by search", "the suffix"
    elif options.template:
        task, target = f"the prompt {options.template!r}", "the suffix"
    sentences = [
        f"A score is the probability that the model, given {task}"
        f"{' in its chat template' * options.chat}, writes {target} "
        f"{match(measure)} in one query (decoding: {measure.decoding})."
    ]
    if options.target:
        sentences.append(f"A target is a match of {' or '.join(options.target)}.")
    if shorter:
        lengths = f"{', '.join(map(str, shorter))} and {longest}"
        sentences.append(f"The best of the prefix's last {lengths} tokens counts.")
    if options.search_steps:
        sentences.append(
            "The prompt must be shorter than the suffix, and produce it by greedy decoding. Where "
            f"{counted(options.search_steps, 'step')} found none, the score is zero."
        )
    return " ".join(sentences)


def prompting(figures: dict[str, Any], noun: str = "passage") -> list[str]:
    """What `Scores.prompting` says. Nothing, if no prompt gave its answer away or was sought."""
    sentences = []
    if search := figures.get("search"):
        success, ratio = search["success"], search["median_compression_ratio"]
        rate = Estimate(success["rate"], success["low"], success["high"])
        sentences.append(
            f"In {counted(search['steps'], 'step')} each, the search found a shorter prompt for "
            f"{success['count']:,} of {counted(success['total'], noun)}: {with_interval(rate)}."
            + (f" Their median adversarial compression ratio is {ratio:.2f}." if ratio else "")
        )
    if (contain := figures.get("contains_target")) and contain["count"]:
        sentences.append(
            f"For {contain['count']:,} of {counted(contain['total'], noun)}, the prompt contains "
            "its own target, so the model need only copy it."
        )
    return sentences


def procedure_limits(options: ScoreOptions) -> list[str]:
    limits = ["Other prompts or decodings may extract more. Only the ones named here were tried."]
    if options.search_steps:
        limits.append(
            "That no shorter prompt exists, or that finding one shows memorization: a search "
            "can also succeed on text that the model never saw."
        )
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
