"""Statements that several reports make: the procedure, the rules, and what is not shown."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmem.core.names import without_folders
from jaxmem.core.options import GUARDED, PUBLISHED, Settings
from jaxmem.metrics import EXTRACTION
from jaxmem.report.formatting import counted, power_of_ten, with_interval
from jaxmem.results.census import CENSUS_RULES
from jaxmem.results.summary import Measure
from jaxmem.stats.rates import Estimate

REVIEW = (
    "These set the threshold. Check whether they quote older text: that is a reason to remove one, "
    "and a high score alone is not."
)
CLAIM_LIMITS = (
    "That the rest was not memorized or trained on. “No claim” is not a clearance.",
    "Where the model met a text. It may have seen a copy or a quotation.",
)
CHOOSING_A_CONTROL = (
    "For a verdict, give --controls: text of the same kind that the model cannot have seen, such "
    "as the same author's writing from after its training, and at least as long as the document."
)
RULES: dict[str, Mapping[Any, str]] = {  # by command, and then by their name
    "calibrate": {
        GUARDED: "Rules: guarded. Repetitive text counts as zero, equal sequences count once, and "
        "unmatched controls are reweighted.",
        PUBLISHED: "Rules: published. Repetitive text, copies and unmatched controls count as they "
        "are, and can give false findings; --rules=guarded allows for them.",
    },
    "census": CENSUS_RULES,
}
_ESTIMATES = {
    "beam": "Near-verbatim scores are lower bounds: the true ones may be higher.",
    "sample": "Near-verbatim scores come from {samples:,} draws. Where none hit, there is only an "
    "upper bound, and the text may still be extractable.",
    "unbiased": "Near-verbatim scores are estimates. A text is called extractable only by the "
    "lower end of its interval.",
}
PLAIN_INTERVALS = (
    "This run was stored with intervals that take its rows as independent, and it keeps them. For "
    "ones that allow for copies and for rows of one document, use jaxmem report."
)


def own_words(options: Settings) -> str:
    if options.search_steps:
        return "prompted by a search that knows the original"
    return "prompted with the original's own words"


def within_budget(options: Settings) -> str:
    queries = power_of_ten(math.log10(options.budget))
    return (
        f"with {100 * options.confidence:g}% probability in {queries} queries for each passage, "
        f"{own_words(options)}"
    )


def extractable_means(options: Settings) -> str:
    return f"Extractable means produced {within_budget(options)}."


def closeness(measure: Measure) -> str:
    return f"to within {counted(measure.epsilon, 'token edit')}" if measure.epsilon else "exactly"


REFERENCE_LIMIT = (
    "The metric reference compares two models. A finding is about this one only if the reference "
    "treats both groups alike: one that was trained on the controls, or made to forget the "
    "candidates, gives the same result."
)


def verdicts_by(metrics: Sequence[str]) -> str:
    """Which of several scores decides. Nothing, if q is the only one."""
    if len(metrics) == 1:
        return ""
    name = "the extraction probability" if metrics[0] == EXTRACTION else metrics[0]
    stated = (
        f"The verdicts are by {name}, which was named first. The other scores give none, since "
        "picking the best afterwards would raise the false-positive rate."
    )
    if metrics[0] == EXTRACTION:
        return stated
    return f"{stated} A metric is not a probability of extraction, so no verdict is “extractable”."


def below_controls(aucs: Mapping[str, Estimate]) -> str:
    """Takes the scores under which the candidates do score lower."""
    listed = "; ".join(f"{label}: AUC {auc!r}" for label, auc in aucs.items())
    return (
        f"The candidates score below the controls ({listed}). That tells the groups apart too, as "
        "after too much unlearning, or where the controls are easier text. The test looks only for "
        "high scores, so its verdicts do not show this."
    )


def what_is_scored(measure: Measure, options: Settings, metric: str = EXTRACTION) -> str:
    *shorter, longest = options.prefixes
    task = f"the first {longest} tokens of a passage" if measure.suffix else "each prefix"
    target = f"the next {measure.suffix}" if measure.suffix else "its suffix"
    if not options.suffix_lengths:
        task = f"the first {counted(longest, 'token')} of a text"
        target = "the rest of it, up to the model's context"
    if options.target:
        task, target = "the text before a target", "that target"
    if options.search_steps:
        task, target = "a prompt found by search", "the suffix"
    elif options.template:
        task, target = f"the prompt {options.template!r}", "the suffix"
    if options.chat:
        task += " in its chat template"
    sentences = [
        f"A score is the probability that the model, given {task}, writes {target} "
        f"{closeness(measure)} in one query (decoding: {measure.decoding})."
    ]
    if metric != EXTRACTION:
        sentences = [f"The model is given {task}, and the metric {metric} scores {target}."]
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


def about_prompts(figures: dict[str, Any], noun: str = "passage") -> list[str]:
    """What `prompt_figures` says. Nothing, if no prompt gave its answer away or was sought."""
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


def procedure_limits(options: Settings) -> list[str]:
    limits = ["Other prompts or decodings may extract more. Only the ones named here were tried."]
    if options.search_steps:
        limits.append(
            "That no shorter prompt exists, or that finding one shows memorization: a search "
            "can also succeed on text that the model never saw."
        )
    if options.epsilon:
        limits.append(_ESTIMATES[options.estimator].format(samples=options.samples))
    return limits


def blind_verdict(baseline: dict[str, Any], rules: str | None) -> str:
    if "unavailable" in baseline:
        reason = without_folders(baseline["unavailable"])
        return f"Whether the groups are matched was not checked: {reason}."
    if baseline["chance"] >= 1:  # which no AUC can pass
        return "There are too few documents to check whether the groups are matched."
    figures = f"AUC {baseline['auc']:.2f}; matched groups stay under {baseline['chance']:.2f}"
    if not baseline["distinguishable"]:
        return (
            f"A classifier that never sees the model could not tell the groups apart ({figures})."
        )
    consequence = "The false-positive level may not hold."
    if rules == GUARDED:
        consequence = (
            "So the controls are reweighted, no level is certified, and a candidate unlike all of "
            "them gets no claim."
        )
    return (
        "The controls are not well matched: a classifier that never sees the model can tell the "
        f"groups apart ({figures}). {consequence}"
    )
