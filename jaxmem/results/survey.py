"""One document of a census under one measure."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmem.core.columns import CONTAMINATED, COPY
from jaxmem.core.provenance import DataRecord
from jaxmem.results.groups import Group, Selection
from jaxmem.results.summary import Measure
from jaxmem.stats.audit import AUDITED, TRIAGE, Audit
from jaxmem.stats.census import HeatMap, merge_spans
from jaxmem.stats.documents import block_maxima
from jaxmem.text.lists import Exclusion


def identity(data: DataRecord) -> str:
    """Equal for documents that differ only in white space. Early runs know only exact copies."""
    return data.get("unspaced", data["fingerprint"])


def left_out(data: DataRecord, exclusions: Sequence[Exclusion]) -> list[dict[str, Any]]:
    """The ranges that count as no part of a document, with their reasons."""
    size = data["characters"]
    listed = [
        {"start": each.start or 0, "end": min(each.end or size, size), "reason": each.reason}
        for each in exclusions
    ]
    return data["dropped"] + listed


def characters_kept(data: DataRecord, gaps: list[dict[str, Any]], before: Any = None) -> Any:
    """How many of a document's characters are in no gap: all, or those before some places."""
    places = data["characters"] if before is None else before
    bounds = np.array([(gap["start"], gap["end"]) for gap in gaps], int).reshape(-1, 2)
    start, end = merge_spans(*bounds.T)
    lost = np.append(0, (end - start).cumsum())
    return places - lost[np.searchsorted(end, places, side="right")]


@dataclass(frozen=True, eq=False)
class Survey:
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
    def best(self) -> float:
        return float(self.windows.log_q.max(initial=-np.inf))

    @property
    def identity(self) -> str:
        return identity(self.group.scores.data)

    @property
    def gaps(self) -> list[dict[str, Any]]:
        return left_out(self.group.scores.data, self.group.exclusions)

    @functools.cached_property
    def characters(self) -> int:
        return max(int(characters_kept(self.group.scores.data, self.gaps)), 1)

    @functools.cached_property
    def removed(self) -> int:
        """How many windows take no part."""
        return int((~self.group.takes_part(self.group.scores.places(*self.measure))).sum())

    @functools.cached_property
    def skipped(self) -> int:
        """How many of the others triage left without a score."""
        every = len(self.group.scores.places(*self.measure))
        return every - self.removed - len(self.windows.places)

    @functools.cached_property
    def repetitive(self) -> int | None:
        return self.group.scores.repetitive(self.measure.suffix)

    @functools.cached_property
    def _tested(self) -> Selection:
        """A passage that comes again is no new evidence, and a skipped window is no lesser text."""
        windows = self.group.select(self.measure, with_skipped=True)
        return windows.where(~windows[COPY]).distinct()

    @functools.cached_property
    def window_characters(self) -> float:
        """The length of a typical window, prefix included."""
        lengths = self._tested["end"] - self._tested["offset"]
        return float(np.median(lengths)) if len(lengths) else 0

    def block_maxima(self, length: int) -> np.ndarray:
        windows = self._tested
        return block_maxima(windows["offset"], windows["end"], windows.log_q, length)

    @functools.cached_property
    def length_in_a_pool(self) -> int:
        """Its characters, less a stride for each window that a corpus removed."""
        return max(self.characters - self._stride * len(self._contaminated_ends), 1)

    @property
    def _stride(self) -> int:
        return self.group.scores.options.stride

    @functools.cached_property
    def _contaminated_ends(self) -> np.ndarray:
        scores = self.group.scores
        if CONTAMINATED not in scores.table.column_names:
            return np.zeros(0, int)
        rows = scores.rows(*self.measure)
        return np.sort(rows["end"].filter(rows[CONTAMINATED].is_valid()).to_numpy())

    def best_within(self, characters: int) -> float:
        """The best score of the document if it were cut to this `length_in_a_pool`."""
        ends, best = self._running_best
        return best[ends.searchsorted(characters, side="right")]

    @functools.cached_property
    def _running_best(self) -> tuple[np.ndarray, np.ndarray]:
        windows = self.windows.where(self.windows.log_q > -np.inf)
        ends = characters_kept(self.group.scores.data, self.gaps, before=windows["end"])
        ends = ends - self._stride * self._contaminated_ends.searchsorted(windows["end"], "right")
        order = np.argsort(ends)
        return ends[order], np.maximum.accumulate(np.append(-np.inf, windows.log_q[order]))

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
