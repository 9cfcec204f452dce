"""The result of `jaxmem.census`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jaxmem.errors import JaxmemError
from jaxmem.report import terminal
from jaxmem.results.groups import CONTAMINATED, Findings, Group, stack
from jaxmem.results.reading import Reading, Survey, left_out
from jaxmem.results.result import Result
from jaxmem.results.scores import Measure
from jaxmem.stats.census import LOG_10, margin, merge_spans

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxmem.report.page import Page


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
