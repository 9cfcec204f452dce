"""A calibration's result under one score, for all its candidates."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from jaxmem.results.groups import Selection
from jaxmem.results.strata import Stratum, group_figures, verdict_of
from jaxmem.results.summary import CalibrationHeadline, Measure
from jaxmem.stats.conformal import ConformalTest, controls_needed
from jaxmem.stats.pooled import PooledTest

Test = ConformalTest | PooledTest


@dataclass(frozen=True, eq=False)
class Overall:
    """The test of a score's one stratum, or those of its several strata pooled."""

    strata: list[Stratum]

    def __str__(self) -> str:
        return self.measure.label(self.metric) if self.is_pooled else str(self.strata[0])

    @property
    def measure(self) -> Measure:
        return self.strata[0].measure

    @property
    def metric(self) -> str:
        return self.strata[0].metric

    @property
    def decides(self) -> bool:
        return self.strata[0].decides

    @property
    def is_pooled(self) -> bool:
        return len(self.strata) > 1

    @functools.cached_property
    def rows(self) -> tuple[Selection, Selection]:
        """The candidates and the controls that the tests count."""
        return (
            Selection.joined([each.candidates for each in self.strata]),
            Selection.joined([each.controls for each in self.strata]),
        )

    @functools.cached_property
    def _by_document(self) -> bool:
        return any(each.clusters.by_document for each in self.rows)

    def _pooled(self, tests: list[ConformalTest]) -> Test:
        return PooledTest(tests, self._by_document) if self.is_pooled else tests[0]

    @functools.cached_property
    def test(self) -> Test:
        return self._pooled([each.test for each in self.strata])

    @functools.cached_property
    def by_group(self) -> dict[str, Test]:
        found = {
            label: [each.by_group[label] for each in self.strata if label in each.by_group]
            for label in self.strata[0].groups[0].scores.labels
        }
        return {label: self._pooled(tests) for label, tests in found.items() if tests}

    @property
    def has_group_rates(self) -> bool:
        return any(test.has_rates for test in self.by_group.values())

    @property
    def verdict(self) -> str | None:
        """On the candidates as a group."""
        return verdict_of(self.test) if self.decides else None

    def discoveries(self, group: str | None = None) -> int:
        """The flagged candidates that survive Benjamini-Hochberg."""
        if group is None:
            return sum(each.discoveries for each in self.strata)
        return sum(each.discoveries_by_group.get(group, 0) for each in self.strata)

    def headline(self, group: str | None = None) -> CalibrationHeadline:
        """For all the candidates, or for one group of them."""
        test = self.test if group is None else self.by_group[group]
        known = CalibrationHeadline(
            measure=self.measure,
            metric=self.metric,
            label=str(self),
            part=None if group is None else ("group", group),
            rules=self.strata[0].groups[0].scores.options.rules,
            verdict=self.verdict if group is None else None,
            sequences=len(test.candidates),
            controls=len(test.controls),
            controls_needed=None if test.can_claim else controls_needed(test.alpha),
            is_certified=test.certified_level is not None,
            untested=test.untested if isinstance(test, PooledTest) else None,
        )
        if not test.has_rates:
            return known
        return replace(
            known,
            alpha=test.alpha,
            calibrated_rate=test.calibrated_rate,
            raw_rate=test.raw_rate,
            attained_level=test.attained_level,
            memorized=int(test.memorized.sum()),
            expected_by_chance=test.expected_by_chance,
            discoveries=self.discoveries(group),
        )

    @property
    def figures(self) -> dict[str, Any]:
        def of(group: str | None, test: Test) -> dict[str, Any]:
            untested = {"untested": self.headline(group).untested}
            return group_figures(test, self.discoveries(group)) | untested

        figures = self.measure.described(self.metric) | {"verdict": self.verdict}
        figures |= of(None, self.test)
        if self.by_group:
            figures["by_group"] = [{"group": g, **of(g, t)} for g, t in self.by_group.items()]
        return figures
