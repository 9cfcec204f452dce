"""The result of `jaxmem.census`."""

import bisect
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jaxmem.errors import JaxmemError
from jaxmem.report import terminal
from jaxmem.results.groups import CONTAMINATED, Findings, Group, Selection, stack
from jaxmem.results.result import Result
from jaxmem.results.scores import Measure
from jaxmem.stats.census import LOG_10, HeatMap, Threshold, book_threshold, margin, merge_spans
from jaxmem.stats.extraction import least_log_prob
from jaxmem.stats.verdicts import EXTRACTABLE, MEMORIZED, NO_CLAIM, VERDICTS, verdict_codes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxmem.report.page import Page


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
        return self.group.select(self.measure)

    @functools.cached_property
    def characters(self) -> int:
        gaps = np.array([(gap["start"], gap["end"]) for gap in left_out(self.group)], int)
        start, end = merge_spans(*gaps.reshape(-1, 2).T)
        return max(self.group.scores.data["characters"] - int((end - start).sum()), 1)

    @property
    def removed(self) -> int:
        """How many windows take no part."""
        return len(self.group.scores.places(*self.measure)) - len(self.windows.places)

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
            "windows": len(self.book.windows.places),
            "coverage_curve": {
                "log10_threshold": levels.tolist(),
                "coverage": self.heat.coverage(levels * LOG_10).tolist(),
            },
        }
        if self.control is None:
            return figures
        everything = self.control.group.select(self.control.measure, with_removed=True)
        before = book_threshold(everything.log_q, self.budget, self.confidence)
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


@dataclass(frozen=True, repr=False, eq=False)
class Census(Result):
    """Documents beside their controls. Methods take `document=`, and a measure as `Scores` do."""

    command = "census"
    groups: tuple[Group, ...]
    pairs: tuple[tuple[int, int | None], ...]  # indices into the groups
    texts: Mapping[str, str] = field(default_factory=dict)  # by name, if they may be shown

    @functools.cached_property
    def readings(self) -> list[Reading]:
        return [self._reading(p, m) for p in self.pairs for m in self.groups[0].scores.measures]

    def _reading(self, pair: tuple[int, int | None], measure: Measure) -> Reading:
        book, control = (None if i is None else Survey(self.groups[i], measure) for i in pair)
        assert book
        if control and not len(control.windows.places):
            control = None
        options = book.group.scores.options
        return Reading(book, control, options.budget, options.confidence)

    def reading(self, document: str | None = None, **which: Any) -> Reading:
        """The threshold, heat map and passages of one document; by default, of the first."""
        measure = self.groups[0].scores.measure(**which)
        for pair in self.pairs:
            name = self.groups[pair[0]].name
            if document is None or str(document) in (name, PurePath(name).name):
                return self._reading(pair, measure)
        raise JaxmemError(f"there is no document {document}")

    def coverage(self, margin: float = 0, budget: float | None = None, **which: Any) -> float:
        return self.reading(**which).coverage(margin, budget)

    def passages(self, **which: Any) -> list[dict[str, Any]]:
        return self.reading(**which).passages

    def log_threshold(self, **which: Any) -> float:
        """log τ(book)."""
        return self.reading(**which).threshold.log

    def log_global_threshold(self, **which: Any) -> float:
        """log τ(global), the largest over the pairs."""
        measure = self.groups[0].scores.measure(**which)
        alike = [each for each in self.readings if each.book.measure == measure]
        alike = alike or [self._reading(pair, measure) for pair in self.pairs]
        return max(each.threshold.log for each in [r for r in alike if r.control] or alike)

    @functools.cached_property
    def table(self) -> pa.Table:
        """Every document's windows. A candidate's have a margin and a verdict."""
        findings = {group: Findings(group, ["margin", "verdict"]) for group in self.groups}
        for each in self.readings:
            windows = each.book.windows
            margins = margin(windows.log_q, each.threshold.log) if each.control else np.nan
            findings[each.book.group].set(
                each.book.measure, windows.places, margin=margins, verdict=each.verdicts
            )
        return stack(each.table() for each in findings.values())

    @functools.cached_property
    def removals(self) -> list[dict[str, Any]]:
        listed = []
        for group in self.groups:
            ranges, table = left_out(group), group.scores.table
            if CONTAMINATED in table.column_names:
                hits = table.select(["start", "end", CONTAMINATED]).drop_null().sort_by("start")
                first = hits["start"].to_numpy()
                for start, end in zip(*merge_spans(first, hits["end"].to_numpy()), strict=True):
                    reason = hits[CONTAMINATED][np.searchsorted(first, start)].as_py()
                    ranges.append({"start": int(start), "end": int(end), "reason": reason})
            listed += [{"group": group.role, "id": group.name, **each} for each in ranges]
        return listed

    def stored(self) -> tuple[pa.Table, dict[str, Any]]:
        figures = []
        for each in self.readings:
            figures.append(dict(each.figures))
            if each.control and len(self.pairs) > 1:
                level = self.log_global_threshold(**each.book.measure._asdict())
                figures[-1]["log10_global_threshold"] = round(level / LOG_10, 9)
                figures[-1]["global_coverage"] = float(each.heat.coverage(level))
        return self.table, {
            "figures": figures,
            "removals": self.removals,
            "provenance": self.groups[0].scores.provenance,
            "pairs": self.pairs,
            "groups": [group.describe() for group in self.groups],
        }

    def plot(self, **which: Any) -> "Figure":
        """The heat map along a document."""
        from jaxmem.report.census_plots import heat_map

        return heat_map([self.reading(**which)])

    def page(self) -> "Page":
        from jaxmem.report.census import census_page

        return census_page(self)

    def __repr__(self) -> str:
        return terminal.census_summary(self)
