"""The rates that a run of scores lists: all of them in `summary.json`, and its headlines."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmem.core.columns import COMPRESSION, CONTAINS_TARGET, REPETITIVE
from jaxmem.results.summary import LOG10_N, Measure, RateHeadline
from jaxmem.stats import extraction
from jaxmem.stats.rates import Rate

if TYPE_CHECKING:
    from jaxmem.results.scores import Scores

CHANCES = (0.1, 0.5, 0.9, 0.99)
BUDGETS = (1, 10, 100, 1_000, 10_000, 100_000)


def rate_figures(scores: "Scores", measure: Measure) -> dict[str, Any]:
    return {
        **measure._asdict(),
        "too_short": scores.too_short(measure.suffix),
        REPETITIVE: scores.repetitive(measure.suffix),
        "rows": _rates(scores, **measure._asdict(), distinct=False),
        "distinct": _rates(scores, **measure._asdict(), distinct=True),
        **prompt_figures(scores, measure.suffix),
        **{f"by_{part}": rates_of_parts(scores, part, measure) for part in scores.parts},
    }


def rates_of_parts(scores: "Scores", part: str, measure: Measure) -> list[dict[str, Any]]:
    options, listed = scores.options, []
    for value in scores.parts[part]:
        which = measure._asdict() | {part: value}
        if rates := _rates(scores, **which):
            within = scores.rate(options.budget, options.confidence, **which)
            listed.append({part: value, "within_budget": within.to_dict(), **rates})
    return listed


def _rates(scores: "Scores", **which: Any) -> dict[str, Any] | None:
    if not len(log_q := scores.log_probs(**which)):
        return None
    greedy, resolution = scores.greedy_rate(**which), scores.log_resolution(**which)
    upper = None if "prefix" in which else scores.log_probs(**which, bound="upper")
    clusters = scores.clusters_of(**which)

    def point(n: float, p: float) -> dict[str, Any]:
        figures = {"n": n, "p": p, **extraction.rate(log_q, n, p, clusters).to_dict()}
        if which["epsilon"]:
            figures["resolved"] = extraction.least_log_prob(n, p) >= resolution
        if which["epsilon"] and upper is not None:
            figures["at_most"] = float(extraction.rate(upper, n, p))
        return figures

    passes = {p: extraction.log10_queries_to_pass(log_q, greedy.count, p) for p in CHANCES}
    return {
        "greedy": greedy.to_dict(),
        "maximum": scores.max_rate(**which).to_dict(),
        "extraction": [point(n, p) for p in CHANCES for n in BUDGETS],
        "passes_greedy": [{"p": p, "log10_n": n} for p, n in passes.items()],
    }


def prompt_figures(scores: "Scores", suffix: int | None = None) -> dict[str, Any]:
    """How many prompts contain their own target, and how the search for prompts fared."""
    places, figures = scores.places(suffix=suffix), {}
    if CONTAINS_TARGET in scores.table.column_names and len(places):
        contain = scores.table[CONTAINS_TARGET].take(places).to_numpy()
        figures[CONTAINS_TARGET] = Rate.of(contain, scores.clusters(places)).to_dict()
    if COMPRESSION in scores.table.column_names and len(places):
        column = scores.table[COMPRESSION].take(places)
        found, ratios = column.is_valid().to_numpy(), column.drop_null().to_numpy()
        figures["search"] = {
            "steps": scores.options.search_steps,
            "success": Rate.of(found, scores.clusters(places)).to_dict(),
            "median_compression_ratio": float(np.median(ratios)) if len(ratios) else None,
            "mean_compression_ratio": float(np.mean(ratios)) if len(ratios) else None,
        }
    return figures


def gives_away(scores: "Scores", measure: Measure) -> bool:
    """Whether any prompt contains its own target."""
    if CONTAINS_TARGET not in scores.table.column_names:
        return False
    places = scores.places(suffix=measure.suffix)
    return bool(scores.table[CONTAINS_TARGET].take(places).to_numpy().any())


def rate_headline(
    scores: "Scores", measure: Measure, part: tuple[str, Any] | None = None
) -> RateHeadline:
    n, p = scores.options.budget, scores.options.confidence
    which = measure._asdict() | dict([part] if part else [])
    if not len(log_q := scores.log_probs(**which)):
        return RateHeadline(measure=measure, label=str(measure), part=part)
    rate, distinct = scores.rate(n, p, **which), scores.rate(n, p, distinct=True, **which)
    return RateHeadline(
        measure=measure,
        label=str(measure),
        part=part,
        gives_away=gives_away(scores, measure),
        rate=rate,
        greedy=scores.greedy_rate(**which),
        maximum=scores.max_rate(**which),
        distinct_rate=distinct,
        distinct_greedy=scores.greedy_rate(distinct=True, **which),
        distinct_maximum=scores.max_rate(distinct=True, **which),
        sequences=rate.total,
        distinct_sequences=distinct.total,
        too_short=None if part else scores.too_short(measure.suffix),
        curve=extraction.curve(log_q, LOG10_N, p),
    )
