"""The result of `jaxmem.calibrate`."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

import numpy as np
import pyarrow as pa

from jaxmem.core.columns import CONTAINS_TARGET
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ALL
from jaxmem.metrics import EXTRACTION
from jaxmem.results.differences import Pairable, pairable_auc, pairable_test
from jaxmem.results.groups import TOP_CONTROLS, Findings, Group, stack
from jaxmem.results.metrics import measures_of, metrics_of
from jaxmem.results.overall import Overall
from jaxmem.results.rates import gives_away, prompt_figures
from jaxmem.results.result import RunResult
from jaxmem.results.scores import restore_groups
from jaxmem.results.separation import Separation
from jaxmem.results.strata import Stratum, strata_of
from jaxmem.results.summary import Headline, Measure, MeasureChoice, Summary
from jaxmem.stats.conformal import ConformalTest
from jaxmem.stats.curves import Roc
from jaxmem.stats.rates import Estimate, Rate, Statistic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OfGroup = TypeVar("OfGroup")


class MetricChoice(MeasureChoice, total=False):
    metric: str | None


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(RunResult):
    """Candidates tested against controls.

    Methods choose a measure as those of `Scores` do, and take `metric=`. By default that is the
    one that gives the verdicts, or q where `decoding=` or `epsilon=` is given.
    """

    command, kind = "calibrate", "calibration"
    quantity = "calibrated rate"
    candidates: Group
    controls: Group
    alpha: float
    blind_baseline: dict[str, Any]

    @property
    def groups(self) -> tuple[Group, Group]:
        return self.candidates, self.controls

    @property
    def metrics(self) -> tuple[str, ...]:
        """The scores that were tested, with q as "extraction". The first gives the verdicts."""
        return metrics_of(self.candidates.scores.options)

    @functools.cached_property
    def overall(self) -> list[Overall]:
        """One for each metric and measure."""
        return [
            Overall(strata_of(measure, metric, self.groups, self.alpha))
            for metric in self.metrics
            for measure in measures_of(self.candidates.scores, metric)
        ]

    @functools.cached_property
    def strata(self) -> list[Stratum]:
        return [stratum for each in self.overall for stratum in each.strata]

    def leading(self, metric: str | None = None) -> list[Overall]:
        """The headline measures' results, in order, and those with no candidates last."""
        metric = self._metric(metric)
        found = {each.measure: each for each in self.overall if each.metric == metric}
        measures = measures_of(self.candidates.scores, metric, headline=True)
        return sorted(map(found.__getitem__, measures), key=lambda o: not len(o.test.candidates))

    @property
    def by_suffix(self) -> dict[int | None, list[Stratum]]:
        """The strata of q for each suffix length. Other scores have the same rows."""
        return {each.measure.suffix: each.siblings for each in self.strata if each.is_extraction}

    @functools.cached_property
    def separations(self) -> list[Separation]:
        """One for each metric and headline measure."""
        return [
            Separation(measure, metric, self.groups)
            for metric in self.metrics
            for measure in measures_of(self.candidates.scores, metric, headline=True)
        ]

    def separation_of(self, overall: Overall) -> Separation | None:
        """Only a headline measure has one."""
        score = overall.measure, overall.metric
        return next((s for s in self.separations if (s.measure, s.metric) == score), None)

    @functools.cached_property
    def below_controls(self) -> list[Separation]:
        """Those in which the candidates score lower than the controls, beyond chance."""
        tried = self.separations
        return [each for each in tried if each.roc and each.roc.is_below(len(tried))]

    def _metric(self, name: str | None) -> str:
        if name not in (None, *self.metrics):
            raise JaxmemError(f"this run has no metric {name!r}; it has {', '.join(self.metrics)}")
        return name or self.metrics[0]

    def _strata(
        self,
        decoding: str | None = None,
        suffix: int | None = None,
        epsilon: int | None = None,
        metric: str | None = None,
    ) -> list[Stratum]:
        """Those of one score: all of them, or the one that holds `suffix`."""
        if metric is None and (decoding or epsilon is not None):  # which only q has
            metric = EXTRACTION
        scores = self.candidates.scores
        measure = scores.measure(
            decoding, None if scores.data["unit"] == "pair" else suffix, epsilon
        )
        strata = strata_of(measure, self._metric(metric), self.groups, self.alpha)
        if chosen := [each for each in strata if suffix in (None, ALL, *each.lengths)]:
            return chosen
        raise _several(strata)

    def test(
        self,
        decoding: str | None = None,
        suffix: int | None = None,
        epsilon: int | None = None,
        *,
        metric: str | None = None,
        group: str | int | None = None,
    ) -> ConformalTest:
        """The threshold, levels, rates and p-values. For pairs, `suffix` picks a stratum.

        Under guarded rules it has each distinct sequence once, where the table has every row.
        With `group`, only those candidates are tested: against all the controls, unless the
        groups are kinds of target.
        """
        stratum, *others = self._strata(decoding, suffix, epsilon, metric)
        if others:
            raise _several(stratum.siblings)
        return stratum.test if group is None else _of_group(stratum.by_group, group)

    def rate(self, *, group: str | int | None = None, **which: Unpack[MetricChoice]) -> Estimate:
        """The share of candidates flagged, less the share that chance alone would flag.

        For pairs and whole texts it is over all suffix lengths, unless `suffix` picks a stratum.
        """
        overall = Overall(self._strata(**which))
        test = overall.test if group is None else _of_group(overall.by_group, group)
        return test.calibrated_rate

    def roc(self, *, group: str | int | None = None, **which: Unpack[MetricChoice]) -> Roc:
        """The ROC curve of the scores as they are, under either rules.

        For pairs it pools all suffix lengths, unless `suffix` picks a stratum.
        """
        stratum = self._strata(**which)[0]
        lengths = stratum.lengths if which.get("suffix") not in (None, ALL) else None
        separation = Separation(stratum.measure, stratum.metric, self.groups, lengths)
        if separation.roc is None:
            raise JaxmemError(f"a group has no rows left, so there is no ROC curve ({stratum})")
        return separation.roc if group is None else _of_group(separation.by_group, group)

    def auc(self, *, group: str | int | None = None, **which: Unpack[MetricChoice]) -> Statistic:
        """The chance that a candidate outscores a control, with ties as half."""
        return self.roc(group=group, **which).auc

    def true_positive_rate(
        self,
        false_positive_rate: float,
        *,
        group: str | int | None = None,
        **which: Unpack[MetricChoice],
    ) -> Estimate:
        """The share of candidates above the threshold that this share of the controls pass."""
        return self.roc(group=group, **which).true_positive_rate(false_positive_rate)

    def exposure(self, **which: Unpack[MetricChoice]) -> np.ndarray:
        """-log2 of each candidate's p-value, in input order. Removed rows are left out."""
        strata = self._strata(**which)
        places = np.concatenate([each.rows[0].places for each in strata])
        bits = np.concatenate([each.test.exposures[each.candidate_of_row] for each in strata])
        return bits[places.argsort()]

    @functools.cached_property
    def table(self) -> pa.Table:
        """Both groups' rows. Candidates have a p-value, a q-value, a verdict and an exposure."""
        names, scores = ["p_value", "q_value", "verdict", "exposure"], self.candidates.scores
        tested, untested = (Findings(group, names, self.metrics[0]) for group in self.groups)
        for each in (stratum for stratum in self.strata if stratum.decides):
            # A metric's one test stands in the row of every decoding.
            rows = scores.places(*each.measure).searchsorted(each.rows[0].places)
            for decoding in (
                [each.measure.decoding] if each.is_extraction else scores.options.decoding
            ):
                tested.set(
                    each.measure,
                    scores.places(decoding, each.measure.suffix)[rows],
                    p_value=each.test.p_values[each.candidate_of_row],
                    q_value=each.q_values[each.candidate_of_row],
                    verdict=each.verdicts[each.candidate_of_row],
                    exposure=each.test.exposures[each.candidate_of_row],
                )
        return stack([tested.table(), untested.table()])

    @functools.cached_property
    def removals(self) -> list[dict[str, Any]]:
        return [*self.candidates.removals, *self.controls.removals]

    @property
    def removed(self) -> int:
        """How many of the scored texts were removed."""
        removed = (g.scores.table["id"].filter(g.reasons.is_valid()) for g in self.groups)
        return sum(len(ids.unique()) for ids in removed)

    def within_budget(self, measure: Measure) -> dict[str, Rate]:
        """The share of candidates, and of controls, that can be extracted. Not calibrated."""
        options, which = self.candidates.scores.options, measure._asdict()
        return {
            group.role: group.kept.rate(options.budget, options.confidence, **which, bound="lower")
            for group in self.groups
            if len(group.kept.places(*measure))
        }

    def prompting(self, suffix: int | None = None) -> dict[str, dict[str, Any]]:
        """Each figure of `prompt_figures`, for candidates and for controls."""
        figures: dict[str, dict[str, Any]] = {}
        for group in self.groups:
            if CONTAINS_TARGET in group.scores.table.column_names:
                for name, value in prompt_figures(group.kept, suffix).items():
                    figures.setdefault(name, {})[group.role] = value
        return figures

    def stored(self) -> tuple[pa.Table, dict[str, Any]]:
        figures = [
            {
                **each.figures,
                **self.prompting(each.measure.suffix),
                "top_controls": [
                    {name: row[name] for name in ("id", "start", "end")}
                    | {"log_prob" if each.is_extraction else "score": row["log_prob"]}
                    for row in each.controls.highest(TOP_CONTROLS)
                ],
            }
            for each in self.strata
        ]
        return self.table, {
            "rules": self.rules,
            "alpha": self.alpha,
            "verdicts_by": self.metrics[0],
            "figures": figures,
            "all_lengths": [each.figures for each in self.overall if each.is_pooled],
            "roc": [each.figures for each in self.separations],
            "candidates_score_below_controls": list(map(str, self.below_controls)),
            "blind_baseline": self.blind_baseline,
            "within_budget": [
                m._asdict() | {role: rate.to_dict() for role, rate in self.within_budget(m).items()}
                for m in self.candidates.scores.measures
            ],
            "removals": self.removals,
            "extraction": list(self.candidates.kept.figures.values()),
            "provenance": self.candidates.scores.provenance,
            "groups": [group.describe() for group in self.groups],
        }

    def plot(self, *, metric: str | None = None) -> "Figure":
        """The raw and the calibrated rate against α."""
        return self._report("plots").alpha_sweep(self, metric)

    def plot_by_group(self, *, metric: str | None = None) -> "Figure":
        """The raw and the calibrated rate of each group of candidates."""
        if not any(each.has_group_rates for each in self.leading(metric)):
            raise JaxmemError("this run has no calibrated rates by group")
        return self._report("plots").calibrated_by_group(self, metric)

    def plot_roc(self, *, metric: str | None = None) -> "Figure":
        """Every score's ROC curve, or one's, on log-log axes, with that of the blind baseline."""
        if not any(each.roc for each in self.separations):
            raise JaxmemError("a group has no rows left, so there is no ROC curve")
        return self._report("plots").roc_curves(self, metric and self._metric(metric))

    def compared(self) -> Iterator[tuple[Headline, Pairable]]:
        first = self.leading()[0]
        for overall in sorted(self.overall, key=lambda each: each is not first):
            # A difference takes a thousand resamples, so the groups of other scores have only AUCs.
            for group in (None, *(overall.by_group if overall.decides else ())):
                yield overall.headline(group), pairable_test(overall, group)
        for separation in self.separations:
            for each in separation.headlines(separation in self.below_controls):
                yield each, pairable_auc(separation, each.group)

    def summary(self) -> Summary:
        scores, headlines = self.candidates.scores, list[Headline]()
        for overall in self.overall:
            doubts: dict[str, Any] = {
                "is_unmatched": bool(self.blind_baseline.get("distinguishable")),
                "gives_away": gives_away(scores, overall.measure),
            }
            curves: dict[str | None, dict[str, Any]] = {}
            if separation := self.separation_of(overall):
                curves = separation.headline_figures(separation in self.below_controls)
            headlines += [
                replace(overall.headline(group), **doubts, **curves.get(group, {}))
                for group in (None, *overall.by_group)
            ]
        return Summary(headlines, scores.provenance)

    @classmethod
    def restore(cls, tables: Iterator[pa.Table], summary: dict[str, Any]) -> Self:
        candidates, controls = restore_groups(tables, summary["groups"])
        return cls(candidates, controls, summary["alpha"], summary["blind_baseline"])


def _several(strata: list[Stratum]) -> JaxmemError:
    lengths = ", ".join(each.suffix_lengths for each in strata)
    return JaxmemError(f"choose one stratum with suffix=; their suffixes have {lengths} tokens")


def _of_group(by_group: Mapping[str, OfGroup], group: str | int) -> OfGroup:
    if str(group) not in by_group:
        known = ", ".join(map(repr, list(by_group)[:20])) or "none, without group_by"
        raise JaxmemError(f"no candidates in group {group!r}; the groups are: {known}")
    return by_group[str(group)]
