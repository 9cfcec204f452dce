"""One document of a census under one measure, beside its controls."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmem.core.columns import REPETITIVE
from jaxmem.core.errors import JaxmemError
from jaxmem.core.recent import recent
from jaxmem.results.pool import Pool
from jaxmem.results.summary import CensusHeadline
from jaxmem.results.survey import Survey
from jaxmem.stats.audit import TRIAGE, Loss, estimate_loss
from jaxmem.stats.census import LOG_10, HeatMap, Threshold, margin
from jaxmem.stats.conformal import is_significant, q_values
from jaxmem.stats.documents import BlockTest, DocumentTest
from jaxmem.stats.extraction import least_log_prob
from jaxmem.stats.verdicts import (
    EXTRACTABLE,
    INCONCLUSIVE,
    MEMORIZED,
    NO_CLAIM,
    VERDICTS,
    verdict_codes,
)


@dataclass(frozen=True)
class Significance:
    """A document's own test, and what is left of it among all those that were tested."""

    test: DocumentTest
    alpha: float
    q_value: float
    documents: int
    p_needed: float  # to join the documents that pass

    @property
    def passes(self) -> bool:
        return bool(is_significant(self.q_value, self.alpha))

    def to_dict(self, control_characters: int) -> dict[str, Any]:
        test = self.test
        if isinstance(test, BlockTest):
            characters = test.characters_needed(self.p_needed, control_characters)
            needed = {"control_characters_needed": characters}
        else:
            needed = {"controls_needed": test.controls_needed(self.p_needed)}
        details = {"name": test.name, "basis": test.basis, **dataclasses.asdict(test), **needed}
        return {"p_value": test.p_value, "q_value": self.q_value, "test": details}


def judge_together(
    pairs: Sequence[tuple[Survey, Pool | None]], alpha: float
) -> list["DocumentResult"]:
    """Tests each document that has controls. Over several, q-values take the place of p."""
    tests = {book: pool.test(book, alpha) for book, pool in pairs if pool and book.group.guarded}
    # A document that is there twice, with the same result, is one test.
    distinct = list(dict.fromkeys((book.identity, test) for book, test in tests.items()))
    adjusted = q_values([test.p_value for _, test in distinct])
    by_test = dict(zip(distinct, adjusted.tolist(), strict=True))
    rank = min(int(is_significant(adjusted, alpha).sum()) + 1, len(distinct))

    def significance(book: Survey) -> Significance | None:
        if (test := tests.get(book)) is None:
            return None
        q_value, count = by_test[book.identity, test], len(distinct)
        return Significance(test, alpha, q_value, count, p_needed=alpha * rank / count)

    return [DocumentResult(book, pool or None, significance(book)) for book, pool in pairs]


@dataclass(frozen=True, eq=False)
class DocumentResult:
    """A document beside its controls, if it has any, under one measure."""

    book: Survey
    control: Pool | None
    significance: Significance | None  # under guarded rules

    @property
    def budget(self) -> float:
        return self.book.group.scores.options.budget

    @property
    def confidence(self) -> float:
        return self.book.group.scores.options.confidence

    @property
    def threshold(self) -> Threshold:
        if self.control is None:
            raise JaxmemError("without a control there is no threshold; use .heat.coverage(log_q)")
        return self.control.threshold

    @property
    def is_finding(self) -> bool:
        """Whether some text is above τ, and the document has passed any test that it must."""
        if self.control is None or (self.significance and not self.significance.passes):
            return False
        return self.book.best > self.threshold.log

    @property
    def verdict(self) -> str:
        if self.control is None:
            return VERDICTS[NO_CLAIM]
        return VERDICTS[MEMORIZED] if self.is_finding else INCONCLUSIVE

    @property
    def log_claimed_above(self) -> float:
        """The score above which a window gets a verdict: τ, if the document is a finding."""
        return self.threshold.log if self.is_finding else math.inf

    @property
    def log_lost_above(self) -> float:
        """The score above which a skipped window is a loss: τ, or else what triage sought."""
        return self.threshold.log if self.control else self.book.log_sought

    @property
    def heat(self) -> HeatMap:
        return self.book.heat

    @recent
    def verdicts(self) -> np.ndarray:
        windows = self.book.windows
        above = windows.log_q > self.log_claimed_above
        return verdict_codes(above, windows.log_lower, self.budget, self.confidence)

    @recent
    def extractable_heat(self) -> HeatMap:
        return self.book.paint(self.book.windows.where(self.verdicts == EXTRACTABLE))

    def coverage(self, margin: float = 0, budget: float | None = None) -> float:
        """The share of characters that score over τ × 10^margin and, if given, within a budget."""
        level = self.threshold.log + margin * LOG_10
        if budget is None:
            return float(self.heat.coverage(level))
        above = self.book.windows.where(self.book.windows.log_q > level)
        reachable = above.where(
            verdict_codes(True, above.log_lower, budget, self.confidence) == EXTRACTABLE
        )
        return float(self.book.paint(reachable).coverage(-math.inf))

    @property
    def log_reach(self) -> float:
        """log of the least probability that the budget reaches."""
        return least_log_prob(self.budget, self.confidence)

    @functools.cached_property
    def reachable(self) -> float:
        """The share of characters within the budget, whatever the threshold."""
        windows = self.book.windows
        heat = self.book.paint(windows.where(windows.log_lower >= self.log_reach))
        return float(heat.coverage(-math.inf))

    @functools.cached_property
    def passages(self) -> list[dict[str, Any]]:
        """Each separate range of characters above τ, with its best score, margin and verdict."""
        if self.control is None:
            return []
        start, end, best = self.heat.passages(self.threshold.log)
        extractable = self.extractable_heat.best_within(start, end) > -np.inf
        verdicts = verdict_codes(self.is_finding, np.where(extractable, 0, -np.inf))
        columns = {
            "start": start,
            "end": end,
            "log_prob": best,
            "margin": margin(best, self.threshold.log),
            "verdict": np.array(VERDICTS)[verdicts],
        }
        rows = pa.table(columns).to_pylist()
        return [row | place for row, place in zip(rows, self.book.locate(start), strict=True)]

    @functools.cached_property
    def headline(self) -> CensusHeadline:
        group = self.book.group
        known = CensusHeadline(
            measure=self.book.measure,
            label=str(self.book.measure),
            rules=group.scores.options.rules,
            verdict=self.verdict,
            triaged=group.triaged,
            is_lower_bound=group.triaged or group.scores.data["sampled"],
        )
        if tested := self.significance:
            known = replace(
                known,
                alpha=tested.alpha,
                basis=tested.test.basis,
                p_value=tested.test.p_value,
                q_value=tested.q_value,
                documents_tested=tested.documents,
            )
        if self.control is None:
            return known
        return replace(
            known,
            coverage=self.coverage(),
            extractable=self.coverage(budget=self.budget) if self.is_finding else 0.0,
            log10_threshold=round(self.threshold.log / LOG_10, 9),
            characters=self.book.characters,
            control_characters=self.control.characters,
            passages=len(self.passages),
        )

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        levels = np.arange(-60, 1)
        figures = {
            "document": self.book.group.name,
            **self.book.measure._asdict(),
            "verdict": self.verdict,
            "characters": self.book.characters,
            "windows": self.book.count,
            REPETITIVE: self.book.repetitive,
            "coverage_curve": {
                "log10_threshold": levels.tolist(),
                "coverage": self.heat.coverage(levels * LOG_10).tolist(),
            },
        }
        if self.book.group.triaged or (self.control and self.control.triaged):
            figures[TRIAGE] = triage_figures([self])
        if self.control is None:
            return figures
        if self.significance:
            figures |= self.significance.to_dict(self.control.characters)
        before = self.control.threshold_before_removals
        covered, within_budget = self.coverage(), self.coverage(budget=self.budget)
        claimed, extractable = (covered, within_budget) if self.is_finding else (0.0, 0.0)
        shares = {NO_CLAIM: 1 - claimed, MEMORIZED: claimed - extractable, EXTRACTABLE: extractable}
        return figures | {
            "control": self.control.name,
            "control_documents": len(self.control),
            "control_repetitive": self.control.repetitive,
            "among_controls": self.control.has(self.book),
            **self.headline.figures(["control_characters", "log10_threshold"]),
            "threshold_measured": self.threshold.measured,
            "log10_threshold_before_removals": round(before.log / LOG_10, 9),
            "coverage": covered,
            "coverage_within_budget": within_budget,
            "coverage_by_verdict": {VERDICTS[code]: share for code, share in shares.items()},
            "coverage_by_margin": {str(each): self.coverage(each) for each in (1, 2, 5, 10)},
            "passages": self.passages,
        }


def triage_loss(results: Sequence[DocumentResult], *, above_zero: bool = False) -> Loss:
    """The documents' skipped windows that are a loss; or, if asked, that would score above zero."""
    return estimate_loss(
        audit
        for each in results
        for audit in each.book.audits(-math.inf if above_zero else each.log_lost_above)
    )


def control_loss(results: Sequence[DocumentResult]) -> Loss:
    """The controls' skipped windows that would have raised some document's τ."""
    pools = dict.fromkeys(each.control for each in results if each.control)
    highest_first = sorted(pools, key=lambda pool: -pool.threshold.log)
    levels = {each: pool.threshold.log for pool in highest_first for each in pool.surveys}
    return estimate_loss(audit for each, level in levels.items() for audit in each.audits(level))


def triage_figures(results: Sequence[DocumentResult]) -> dict[str, Any]:
    losses = {"above_zero": triage_loss(results, above_zero=True)}
    if all(each.control for each in results):
        losses["above_threshold"] = triage_loss(results)
    elif all(each.book.log_sought > -math.inf for each in results):
        losses["above_floor"] = triage_loss(results)
    if any(each.control and each.control.triaged for each in results):
        losses["controls"] = control_loss(results)
    figures = {name: loss._asdict() for name, loss in losses.items()}
    return {"coverage_is_lower_bound": any(e.book.group.triaged for e in results), **figures}
