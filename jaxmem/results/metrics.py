"""The scores that a run has: q under each measure, and each metric once for a suffix length."""

from typing import TYPE_CHECKING

from jaxmem.core.options import ScoreOptions
from jaxmem.metrics import EXTRACTION
from jaxmem.results.summary import MeanHeadline, Measure
from jaxmem.stats.means import clustered_mean

if TYPE_CHECKING:
    from jaxmem.results.scores import Scores


def metrics_of(options: ScoreOptions) -> tuple[str, ...]:
    """In the order in which they were named, and q in any case. The first gives the verdicts."""
    return tuple(dict.fromkeys((*options.metric, EXTRACTION)))


def other_metrics(options: ScoreOptions) -> list[str]:
    """Those that were named, but q."""
    return [name for name in options.metric if name != EXTRACTION]


def measures_of(scores: "Scores", metric: str, *, headline: bool = False) -> list[Measure]:
    """The measures whose rows hold a metric, or with `headline` only those that reports lead by."""
    if metric == EXTRACTION:
        return scores.headline_measures if headline else scores.measures
    return list(dict.fromkeys(scores.measure(suffix=each.suffix) for each in scores.measures))


def mean_headlines(scores: "Scores") -> list[MeanHeadline]:
    """The mean of each metric but q: over all the rows, and over each group."""
    return [
        MeanHeadline(
            measure=measure,
            metric=metric,
            label=measure.label(metric),
            part=None if group is None else ("group", group),
            mean=clustered_mean(
                scores.metric(metric, suffix=measure.suffix, group=group), scores.clusters(places)
            ),
            sequences=len(places),
        )
        for metric in other_metrics(scores.options)
        for measure in measures_of(scores, metric)
        for group in (None, *scores.labels)
        if len(places := scores.places(*measure, group=group))
    ]
