"""The result of `jaxmem.calibrate`."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, Unpack

import pyarrow as pa

from jaxmem.core.columns import CONTAINS_TARGET
from jaxmem.core.errors import JaxmemError
from jaxmem.results.differences import Pairable, pairable_stratum
from jaxmem.results.groups import TOP_CONTROLS, Findings, Group, stack
from jaxmem.results.rates import gives_away, prompt_figures
from jaxmem.results.result import RunResult
from jaxmem.results.scores import restore_groups
from jaxmem.results.strata import Stratum, strata_of
from jaxmem.results.summary import Headline, Measure, MeasureChoice, Summary
from jaxmem.stats.conformal import ConformalTest
from jaxmem.stats.rates import Estimate, Rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(RunResult):
    """Candidates tested against controls. Methods choose a measure as those of `Scores` do."""

    command, kind = "calibrate", "calibration"
    quantity = "calibrated rate"
    candidates: Group
    controls: Group
    alpha: float
    blind_baseline: dict[str, Any]

    @property
    def groups(self) -> tuple[Group, Group]:
        return self.candidates, self.controls

    @functools.cached_property
    def strata(self) -> list[Stratum]:
        measures = self.candidates.scores.measures
        return [
            each for measure in measures for each in strata_of(measure, self.groups, self.alpha)
        ]

    @property
    def leading(self) -> list[Stratum]:
        """The headline measures' strata, in order; within a measure, the most candidates first."""
        measures = self.candidates.scores.headline_measures

        def place(stratum: Stratum) -> tuple[bool, int, int]:
            count = len(stratum.test.candidates)
            return not count, measures.index(stratum.measure), -count

        return sorted((each for each in self.strata if each.measure in measures), key=place)

    @property
    def by_suffix(self) -> dict[int | None, list[Stratum]]:
        """One measure's strata for each suffix length. Other measures have the same rows."""
        return {each.measure.suffix: each.siblings for each in self.strata}

    def test(
        self,
        decoding: str | None = None,
        suffix: int | None = None,
        epsilon: int | None = None,
        *,
        group: str | int | None = None,
    ) -> ConformalTest:
        """The threshold, levels, rates and p-values. For pairs, `suffix` picks a stratum.

        Under guarded rules it has each distinct sequence once, where the table has every row.
        With `group`, only those candidates are tested: against all the controls, unless the
        groups are kinds of target.
        """
        paired = self.candidates.scores.data["unit"] == "pair"
        measure = self.candidates.scores.measure(decoding, None if paired else suffix, epsilon)
        strata = strata_of(measure, self.groups, self.alpha)
        chosen = [each for each in strata if suffix is None or suffix in each.lengths]
        if len(chosen) != 1:
            raise JaxmemError(f"choose one stratum with suffix=: {'; '.join(map(str, strata))}")
        if group is None:
            return chosen[0].test
        if str(group) not in (tests := chosen[0].by_group):
            known = ", ".join(map(repr, list(tests)[:20])) or "none, without group_by"
            raise JaxmemError(f"no candidates in group {group!r}; the groups are: {known}")
        return tests[str(group)]

    def rate(self, *, group: str | int | None = None, **which: Unpack[MeasureChoice]) -> Estimate:
        """The share of candidates flagged, less the share that chance alone would flag."""
        return self.test(group=group, **which).calibrated_rate

    @functools.cached_property
    def table(self) -> pa.Table:
        """Both groups' rows. Candidates have a p-value, a q-value and a verdict."""
        tested, untested = (Findings(g, ["p_value", "q_value", "verdict"]) for g in self.groups)
        for each in self.strata:
            tested.set(
                each.measure,
                each.rows[0].places,
                p_value=each.test.p_values[each.candidate_of_row],
                q_value=each.q_values[each.candidate_of_row],
                verdict=each.verdicts[each.candidate_of_row],
            )
        return stack([tested.table(), untested.table()])

    @functools.cached_property
    def removals(self) -> list[dict[str, Any]]:
        listed = []
        for group in self.groups:
            table = group.scores.table.select(["id"]).append_column("reason", group.reasons)
            rows = table.drop_null().group_by(["id", "reason"], use_threads=False).aggregate([])
            listed += [{"group": group.role, **row} for row in rows.to_pylist()]
            removed = set(rows["id"].to_pylist())
            listed += [
                {
                    "group": group.role,
                    "id": each.id,
                    "reason": f"{each.reason} (matches no scored row)",
                }
                for each in group.exclusions
                if each.id not in removed
            ]
        return listed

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
                    {name: row[name] for name in ("id", "start", "end", "log_prob")}
                    for row in each.controls.highest(TOP_CONTROLS)
                ],
            }
            for each in self.strata
        ]
        return self.table, {
            "rules": self.rules,
            "alpha": self.alpha,
            "figures": figures,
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

    def plot(self) -> "Figure":
        """The raw and the calibrated rate against α."""
        return self._report("plots").alpha_sweep(self)

    def plot_by_group(self) -> "Figure":
        """The raw and the calibrated rate of each group of candidates."""
        if not any(each.has_group_rates for each in self.leading):
            raise JaxmemError("this run has no calibrated rates by group")
        return self._report("plots").calibrated_by_group(self)

    def compared(self) -> Iterator[tuple[Headline, Pairable]]:
        return ((each.headline(), pairable_stratum(each)) for each in self.strata)

    def summary(self) -> Summary:
        scores, headlines = self.candidates.scores, list[Headline]()
        is_unmatched = bool(self.blind_baseline.get("distinguishable"))
        for stratum in self.strata:
            doubts: dict[str, Any] = {
                "is_unmatched": is_unmatched,
                "gives_away": gives_away(scores, stratum.measure),
            }
            headlines += [replace(stratum.headline(g), **doubts) for g in (None, *stratum.by_group)]
        return Summary(headlines, scores.provenance)

    @classmethod
    def restore(cls, tables: Iterator[pa.Table], summary: dict[str, Any]) -> Self:
        candidates, controls = restore_groups(tables, summary["groups"])
        return cls(candidates, controls, summary["alpha"], summary["blind_baseline"])
