"""The result of `jaxmem.calibrate`."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jaxmem.errors import JaxmemError
from jaxmem.report import terminal
from jaxmem.results.groups import TOP_CONTROLS, Findings, Group, Selection, stack
from jaxmem.results.labels import Grouping
from jaxmem.results.result import Result
from jaxmem.results.scores import Measure
from jaxmem.runs.table import CONTAINS_TARGET
from jaxmem.stats import extraction
from jaxmem.stats.conformal import ConformalTest, conformal_test, q_values
from jaxmem.stats.rates import Estimate, Rate
from jaxmem.stats.verdicts import EXTRACTABLE, verdict_codes
from jaxmem.text.labels import KIND

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxmem.report.page import Page

_RATES = ("raw_rate", "calibrated_rate")


@dataclass(frozen=True, eq=False)
class Stratum:
    """One conformal test: a measure, and the suffix lengths that are compared with each other."""

    measure: Measure
    lengths: range
    candidates: Selection
    controls: Selection
    test: ConformalTest
    before_removals: ConformalTest
    verdicts: np.ndarray
    grouping: Grouping  # of the candidates' table

    def __str__(self) -> str:
        lengths = "–".join(dict.fromkeys(map(str, (self.lengths[0], self.lengths[-1]))))
        return str(self.measure) + ("" if self.measure.suffix else f" of {lengths} tokens")

    @property
    def threshold_before_removals(self) -> dict[str, float]:
        before = self.before_removals
        return {"log_threshold_before_removals": before.log_threshold} if before.has_rates else {}

    @property
    def extractable(self) -> int:
        return int((self.verdicts == EXTRACTABLE).sum())

    @functools.cached_property
    def by_group(self) -> dict[str, ConformalTest]:
        """Each group of candidates against all the controls, or against its own kind of target."""
        labels, codes, column = self.grouping
        codes, tests = codes[self.candidates.places] if labels else codes, {}
        for code in np.unique(codes):
            candidates, controls = self.candidates.where(codes == code), self.controls
            if column == KIND:  # an unseen address is far likelier than an unseen number
                controls = controls.where(controls[KIND] == labels[code])
            tests[labels[code]] = _test(candidates, controls, self.test.alpha, self.measure)
        return tests

    @property
    def has_group_rates(self) -> bool:
        return any(test.has_rates for test in self.by_group.values())

    @property
    def group_figures(self) -> dict[str, Any]:
        listed = [
            {"group": label, "candidates": len(test.candidates), "controls": len(test.controls)}
            | {"memorized": int(test.memorized.sum())}
            | {name: getattr(test, name).to_dict() for name in _RATES if test.has_rates}
            for label, test in self.by_group.items()
        ]
        return {"by_group": listed} if listed else {}


def _test(candidates: Selection, controls: Selection, alpha: float, of: Measure) -> ConformalTest:
    documents = candidates["id"], controls["id"]
    return conformal_test(
        candidates.log_q, controls.log_q, alpha, greedy=of.greedy, documents=documents
    )


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """Candidates tested against controls. Methods choose a measure as those of `Scores` do."""

    command = "calibrate"
    candidates: Group
    controls: Group
    alpha: float
    blind_baseline: dict[str, Any]

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.candidates, self.controls

    @functools.cached_property
    def strata(self) -> list[Stratum]:
        return [s for measure in self.candidates.scores.measures for s in self._strata(measure)]

    def _strata(self, measure: Measure) -> list[Stratum]:
        selections = [group.select(measure) for group in self.groups]
        selections.append(self.controls.select(measure, with_removed=True))
        bands = [range(measure.suffix, measure.suffix + 1)] if measure.suffix else []
        options, strata = self.candidates.scores.options, []
        present = np.unique(self.candidates.scores.table["suffix"].to_numpy())
        for lengths in bands or dict.fromkeys(map(_band, present)):
            candidates, controls, everything = (
                s.where(np.isin(s["suffix"], lengths)) for s in selections
            )
            test, before = (
                _test(candidates, each, self.alpha, measure) for each in (controls, everything)
            )
            verdicts = verdict_codes(
                test.memorized, candidates.log_lower, options.budget, options.confidence
            )
            grouping = self.candidates.scores.grouping
            strata.append(
                Stratum(measure, lengths, candidates, controls, test, before, verdicts, grouping)
            )
        return strata

    def test(
        self,
        decoding: str | None = None,
        suffix: int | None = None,
        epsilon: int | None = None,
        *,
        group: Any = None,
    ) -> ConformalTest:
        """The threshold, levels, rates and p-values. For pairs, `suffix` picks a stratum.

        With `group`, only those candidates are tested: against all the controls, unless the
        groups are kinds of target.
        """
        paired = self.candidates.scores.data["unit"] == "pair"
        measure = self.candidates.scores.measure(decoding, None if paired else suffix, epsilon)
        strata = self._strata(measure)
        chosen = [each for each in strata if suffix is None or suffix in each.lengths]
        if len(chosen) != 1:
            raise JaxmemError(f"choose one stratum with suffix=: {'; '.join(map(str, strata))}")
        if group is None:
            return chosen[0].test
        if str(group) not in (tests := chosen[0].by_group):
            known = ", ".join(map(repr, list(tests)[:20])) or "none, without group_by"
            raise JaxmemError(f"no candidates in group {group!r}; the groups are: {known}")
        return tests[str(group)]

    def rate(self, **which: Any) -> Estimate:
        """The calibrated rate M, with its interval."""
        return self.test(**which).calibrated_rate

    @functools.cached_property
    def table(self) -> pa.Table:
        """Both groups' rows. Candidates have a p-value, a q-value and a verdict."""
        tested, untested = (Findings(g, ["p_value", "q_value", "verdict"]) for g in self.groups)
        for measure in self.candidates.scores.measures:
            if strata := [each for each in self.strata if each.measure == measure]:
                p_values = np.concatenate([each.test.p_values for each in strata])
                tested.set(
                    measure,
                    np.concatenate([each.candidates.places for each in strata]),
                    p_value=p_values,
                    q_value=q_values(p_values),
                    verdict=np.concatenate([each.verdicts for each in strata]),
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

    def within_budget(self, measure: Measure) -> dict[str, Rate]:
        """The share of candidates, and of controls, that can be extracted. Not calibrated."""
        options = self.candidates.scores.options
        scores = {group.role: group.select(measure).log_lower for group in self.groups}
        return {
            role: extraction.rate(log_q, options.budget, options.confidence)
            for role, log_q in scores.items()
            if len(log_q)
        }

    def prompting(self, suffix: int | None = None) -> dict[str, dict[str, Any]]:
        """Each figure of `Scores.prompting`, for candidates and for controls."""
        figures: dict[str, dict[str, Any]] = {}
        for group in self.groups:
            if CONTAINS_TARGET in group.scores.table.column_names:
                for name, value in group.kept.prompting(suffix).items():
                    figures.setdefault(name, {})[group.role] = value
        return figures

    def stored(self) -> tuple[pa.Table, dict[str, Any]]:
        figures = [
            {
                **each.measure._asdict(),
                "suffix_lengths": [each.lengths[0], each.lengths[-1]],
                "too_short": {g.role: g.scores.too_short(each.measure.suffix) for g in self.groups},
                **each.test.to_dict(),
                "extractable": each.extractable,
                **each.threshold_before_removals,
                **each.group_figures,
                **self.prompting(each.measure.suffix),
                "top_controls": [
                    {name: row[name] for name in ("id", "start", "end", "log_prob")}
                    for row in each.controls.highest(TOP_CONTROLS)
                ],
            }
            for each in self.strata
        ]
        return self.table, {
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
        from jaxmem.report.calibration import alpha_sweep

        return alpha_sweep(self)

    def plot_by_group(self) -> "Figure":
        """The raw and the calibrated rate of each group of candidates."""
        from jaxmem.report.breakdown import calibrated_by_group
        from jaxmem.report.calibration import plotted

        if not (strata := [s for s in plotted(self) if s.has_group_rates]):
            raise JaxmemError("this run has no calibrated rates by group")
        return calibrated_by_group(self, strata)

    def page(self) -> "Page":
        from jaxmem.report.calibration import calibration_page

        return calibration_page(self)

    def __repr__(self) -> str:
        return terminal.calibration_summary(self)


def _band(length: int) -> range:
    """The lengths that share three leading bits: each up to 7 alone, then 8–9, …, 48–55, …"""
    width = 1 << max(int(length).bit_length() - 3, 0)
    return range(length // width * width, (length // width + 1) * width)
