"""One document of a census under one measure."""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxmem.core.columns import CONTAMINATED, COPY
from jaxmem.core.provenance import DataRecord
from jaxmem.core.recent import recent
from jaxmem.results.groups import Group, Selection
from jaxmem.results.summary import Measure
from jaxmem.stats.audit import FATES, STRATUM, TRIAGE, Audit
from jaxmem.stats.census import HeatMap, log_floor, merge_spans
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

    @recent
    def windows(self) -> Selection:
        """Those that have a score, and were not removed."""
        return self.group.select(self.measure)

    @functools.cached_property
    def best_with_removed(self) -> float:
        return float(self.group.select(self.measure, with_removed=True).log_q.max(initial=-np.inf))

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
    def count(self) -> int:
        """How many do, with those that triage left without a score."""
        return len(self.group.scores.places(*self.measure)) - self.removed

    @property
    def log_sought(self) -> float:
        """The score above which triage meant to lose no window. By rank, that is zero."""
        per_token = self.group.scores.data.get("triage", {}).get("floor_per_token")
        return log_floor(self.measure.suffix or 0, per_token) if per_token else -math.inf

    @property
    def log_unresolved(self) -> float:
        """A score up to this may have been skipped by triage, or cut short by an early stop."""
        scores = self.group.scores
        is_stopped = scores.stopped_early and self.measure.epsilon
        stop = math.log(scores.data["stopped_below"]) if is_stopped else -math.inf
        return max(self.log_sought, stop)

    @functools.cached_property
    def repetitive(self) -> int | None:
        return self.group.scores.repetitive(self.measure.suffix)

    @recent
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

    @recent
    def _contaminated_ends(self) -> np.ndarray:
        scores = self.group.scores
        if CONTAMINATED not in scores.table.column_names:
            return np.zeros(0, int)
        rows = scores.rows(*self.measure)
        return np.sort(rows["end"].filter(rows[CONTAMINATED].is_valid()).to_numpy())

    def best_within(self, characters: int) -> float:
        """The most that the document's best score may be, if cut to this `length_in_a_pool`."""
        ends, best = self._running_best
        return max(best[ends.searchsorted(characters, side="right")], self.log_unresolved)

    @functools.cached_property
    def _running_best(self) -> tuple[np.ndarray, np.ndarray]:
        windows = self.windows.where(self.windows.log_q > -np.inf)
        ends = characters_kept(self.group.scores.data, self.gaps, before=windows["end"])
        ends = ends - self._stride * self._contaminated_ends.searchsorted(windows["end"], "right")
        order = np.argsort(ends)
        best = np.maximum.accumulate(np.append(-np.inf, windows.log_q[order]))
        rises = best[1:] > best[:-1]
        return ends[order][rises], best[np.append(True, rises)]

    def audits(self, log_threshold: float) -> list[Audit]:
        """What triage did in each stratum, if a window above the threshold is worth scoring."""
        return [
            Audit(kept, len(sample), skipped, int((sample > log_threshold).sum()))
            for kept, sample, skipped in self._strata
        ]

    @functools.cached_property
    def _strata(self) -> list[tuple[int, np.ndarray, int]]:
        """How many windows were kept, the scores of those audited, and how many were skipped."""
        if not self.group.triaged:
            return [(self.count, np.zeros(0), 0)]
        windows, table = self.group.select(self.measure, with_skipped=True), self.group.scores.table
        kept, audited, skipped = (
            pc.equal(table[TRIAGE], fate).to_numpy()[windows.places] for fate in FATES
        )
        strata = np.zeros(len(kept), int)  # early runs have no other
        if STRATUM in table.column_names:
            strata = table[STRATUM].fill_null(0).to_numpy()[windows.places]
        return [
            (int(kept[own].sum()), windows.log_q[own & audited], int(skipped[own].sum()))
            for own in (strata == each for each in np.unique(strata))
        ]

    @recent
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
