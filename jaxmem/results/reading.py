"""One document of a census under one measure, alone and beside its control."""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmem.errors import JaxmemError
from jaxmem.results.groups import Group, Selection
from jaxmem.results.scores import Measure
from jaxmem.stats.audit import AUDITED, TRIAGE, Audit, Loss, estimate_loss
from jaxmem.stats.census import LOG_10, HeatMap, Threshold, book_threshold, margin, merge_spans
from jaxmem.stats.extraction import least_log_prob
from jaxmem.stats.verdicts import EXTRACTABLE, MEMORIZED, NO_CLAIM, VERDICTS, verdict_codes


def left_out(group: Group) -> list[dict[str, Any]]:
    """The ranges that count as no part of a document, with their reasons."""
    size = group.scores.data["characters"]
    listed = [
        {"start": each.start or 0, "end": min(each.end or size, size), "reason": each.reason}
        for each in group.exclusions
    ]
    return group.scores.data["dropped"] + listed


@dataclass(frozen=True, eq=False)
class Survey:
    """One document under one measure."""

    group: Group
    measure: Measure

    @functools.cached_property
    def windows(self) -> Selection:
        """Those that have a score, and were not removed."""
        return self.group.select(self.measure)

    @functools.cached_property
    def every_log_q(self) -> np.ndarray:
        """With those of the removed windows."""
        return self.group.select(self.measure, with_removed=True).log_q

    @functools.cached_property
    def characters(self) -> int:
        gaps = np.array([(gap["start"], gap["end"]) for gap in left_out(self.group)], int)
        start, end = merge_spans(*gaps.reshape(-1, 2).T)
        return max(self.group.scores.data["characters"] - int((end - start).sum()), 1)

    @functools.cached_property
    def removed(self) -> int:
        """How many windows take no part."""
        return int((~self.group.takes_part(self.group.scores.places(*self.measure))).sum())

    @functools.cached_property
    def skipped(self) -> int:
        """How many of the others triage left without a score."""
        every = len(self.group.scores.places(*self.measure))
        return every - self.removed - len(self.windows.places)

    def audit(self, log_threshold: float) -> Audit:
        """What triage did, where a window is worth scoring if it is above the threshold."""
        log_q = self.windows.log_q
        sample = log_q[self.windows[TRIAGE] == AUDITED] if self.group.triaged else log_q[:0]
        found = int((sample > log_threshold).sum())
        return Audit(len(log_q) - len(sample), len(sample), self.skipped, found)

    @functools.cached_property
    def heat(self) -> HeatMap:
        return self.paint(self.windows)

    def paint(self, windows: Selection) -> HeatMap:
        return HeatMap.paint(windows["start"], windows["end"], windows.log_q, self.characters)

    def locate(self, start: np.ndarray) -> list[dict[str, Any]]:
        """The line, or the chapter, in which each of these suffixes starts."""
        if chapters := self.group.scores.data["chapters"]:
            firsts, labels = zip(*chapters, strict=True)
            return [{"chapter": labels[bisect.bisect(firsts, at) - 1]} for at in start]
        starts, first = np.unique(self.windows["start"], return_index=True)
        lines = self.windows["line"][first[np.searchsorted(starts, start)]]
        return [{"line": line} for line in lines.tolist()]


@dataclass(frozen=True, eq=False)
class Reading:
    """A document beside its control, if it has one, under one measure."""

    book: Survey
    control: Survey | None
    budget: float
    confidence: float

    @functools.cached_property
    def threshold(self) -> Threshold:
        if self.control is None:
            raise JaxmemError("without a control there is no threshold; use .heat.coverage(log_q)")
        return book_threshold(self.control.windows.log_q, self.budget, self.confidence)

    @property
    def heat(self) -> HeatMap:
        return self.book.heat

    @functools.cached_property
    def verdicts(self) -> np.ndarray:
        windows = self.book.windows
        above = windows.log_q > (self.threshold.log if self.control else math.inf)
        return verdict_codes(above, windows.log_lower, self.budget, self.confidence)

    @functools.cached_property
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
        columns = {
            "start": start,
            "end": end,
            "log_prob": best,
            "margin": margin(best, self.threshold.log),
            "verdict": np.array(VERDICTS)[np.where(extractable, EXTRACTABLE, MEMORIZED)],
        }
        rows = pa.table(columns).to_pylist()
        return [row | place for row, place in zip(rows, self.book.locate(start), strict=True)]

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        levels = np.arange(-60, 1)
        figures = {
            "document": self.book.group.name,
            **self.book.measure._asdict(),
            "characters": self.book.characters,
            "windows": len(self.book.windows.places) + self.book.skipped,
            "coverage_curve": {
                "log10_threshold": levels.tolist(),
                "coverage": self.heat.coverage(levels * LOG_10).tolist(),
            },
        }
        if self.book.group.triaged:
            figures[TRIAGE] = triage_figures([self])
        if self.control is None:
            return figures
        before = book_threshold(self.control.every_log_q, self.budget, self.confidence)
        covered, extractable = self.coverage(), self.coverage(budget=self.budget)
        shares = {NO_CLAIM: 1 - covered, MEMORIZED: covered - extractable, EXTRACTABLE: extractable}
        return figures | {
            "control": self.control.group.name,
            "control_characters": self.control.characters,
            "log10_threshold": round(self.threshold.log / LOG_10, 9),
            "threshold_measured": self.threshold.measured,
            "log10_threshold_before_removals": round(before.log / LOG_10, 9),
            "coverage": covered,
            "coverage_by_verdict": {VERDICTS[code]: share for code, share in shares.items()},
            "coverage_by_margin": {str(each): self.coverage(each) for each in (1, 2, 5, 10)},
            "passages": self.passages,
        }


def triage_loss(readings: Sequence[Reading], *, above_zero: bool = False) -> Loss:
    """The skipped windows that would score above τ; or above zero, if asked or if there is no τ."""
    return estimate_loss(
        each.book.audit(each.threshold.log if each.control and not above_zero else -math.inf)
        for each in readings
    )


def triage_figures(readings: Sequence[Reading]) -> dict[str, Any]:
    losses = {"above_zero": triage_loss(readings, above_zero=True)}
    if all(each.control for each in readings):
        losses["above_threshold"] = triage_loss(readings)
    figures = {name: loss._asdict() for name, loss in losses.items()}
    return {"coverage_is_lower_bound": True, **figures}
