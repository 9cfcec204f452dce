"""The conformal tests of a calibration: one for each score and band of suffix lengths."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmem.core.columns import LOG_ODDS, REPETITIVE, SHARED
from jaxmem.metrics import EXTRACTION
from jaxmem.results.groups import Group, Selection, by_label
from jaxmem.results.metrics import metrics_of
from jaxmem.results.summary import Measure
from jaxmem.stats.conformal import ConformalTest, is_significant, q_values
from jaxmem.stats.pooled import PooledTest
from jaxmem.stats.samples import Sample
from jaxmem.stats.verdicts import EXTRACTABLE, INCONCLUSIVE, MEMORIZED, VERDICTS, verdict_codes

_RATES = ("raw_rate", "calibrated_rate")


@dataclass(frozen=True, eq=False)
class Stratum:
    """One test: a score, and the suffix lengths that are compared with each other."""

    measure: Measure
    metric: str  # one other than q takes only its rows from the measure
    lengths: range
    groups: tuple[Group, Group]
    alpha: float
    siblings: list["Stratum"]  # all those of its score, over which q-values are taken

    def __str__(self) -> str:
        label = self.measure.label(self.metric)
        return label if self.measure.suffix else f"{label} of {self.suffix_lengths} tokens"

    @property
    def is_extraction(self) -> bool:
        return self.metric == EXTRACTION

    @property
    def decides(self) -> bool:
        """Whether its score is the one that was named for the verdicts."""
        return self.metric == metrics_of(self.groups[0].scores.options)[0]

    @property
    def suffix_lengths(self) -> str:
        return "–".join(dict.fromkeys(map(str, (self.lengths[0], self.lengths[-1]))))

    @property
    def guarded(self) -> bool:
        return self.groups[0].guarded

    @property
    def is_unchecked(self) -> bool:
        """Whether guarded rules could not look at the groups' tokens."""
        return self.guarded and SHARED not in self.groups[0].scores.table.column_names

    @functools.cached_property
    def rows(self) -> tuple[Selection, Selection]:
        """Every row of the candidates and of the controls that takes part, copies included."""
        return self._rows(self.groups[0]), self._rows(self.groups[1])

    def _rows(self, group: Group, *, with_removed: bool = False) -> Selection:
        rows = group.select(self.measure, self.metric, with_removed=with_removed)
        return rows.where(np.isin(rows["suffix"], self.lengths))

    def _counted(self, rows: Selection) -> Selection:
        return rows.distinct() if self.guarded else rows

    @functools.cached_property
    def candidates(self) -> Selection:
        return self._counted(self.rows[0])

    @functools.cached_property
    def controls(self) -> Selection:
        return self._counted(self.rows[1])

    @functools.cached_property
    def candidate_of_row(self) -> np.ndarray:
        """Which of the test's candidates each of their rows is."""
        rows = self.rows[0]
        return rows.scores.copies(rows.places)[1] if self.guarded else np.arange(len(rows.places))

    def tested(self, candidates: Selection, controls: Selection) -> ConformalTest:
        def sample(rows: Selection) -> Sample:
            is_weighted = self.guarded and LOG_ODDS in rows.scores.table.column_names
            return Sample(rows.log_q, rows.clusters, rows[LOG_ODDS] if is_weighted else None)

        samples = sample(candidates), sample(controls)
        is_greedy = self.is_extraction and self.measure.greedy
        return ConformalTest(*samples, self.alpha, is_greedy, self.is_unchecked)

    @functools.cached_property
    def test(self) -> ConformalTest:
        return self.tested(self.candidates, self.controls)

    @functools.cached_property
    def before_removals(self) -> ConformalTest:
        controls = self._counted(self._rows(self.groups[1], with_removed=True))
        return self.tested(self.candidates, controls)

    @property
    def verdict(self) -> str | None:
        """On the candidates as a group. Several strata have one between them, in `Overall`."""
        return verdict_of(self.test) if self.decides and len(self.siblings) == 1 else None

    @functools.cached_property
    def verdicts(self) -> np.ndarray:
        options = self.candidates.scores.options
        return verdict_codes(
            self.test.memorized, self.candidates.log_lower, options.budget, options.confidence
        )

    @property
    def extractable(self) -> int:
        return int((self.verdicts == EXTRACTABLE).sum())

    @functools.cached_property
    def q_values(self) -> np.ndarray:
        p_values = [each.test.p_values for each in self.siblings]
        ends = np.cumsum(list(map(len, p_values)))
        return np.split(q_values(np.concatenate(p_values)), ends)[self.siblings.index(self)]

    @property
    def discoveries(self) -> int:
        """The flagged candidates that survive Benjamini-Hochberg, at a rate of α."""
        return int(is_significant(self.q_values, self.alpha).sum())

    @functools.cached_property
    def discoveries_by_group(self) -> dict[str, int]:
        """By the same q-values, which are taken over all the groups."""
        rows = self.rows[0]
        labels, codes, _ = rows.scores.grouping
        if not labels:
            return {}
        found = is_significant(self.q_values, self.alpha)[self.candidate_of_row]
        pairs = np.unique([codes[rows.places][found], self.candidate_of_row[found]], axis=1)
        return dict(zip(labels, np.bincount(pairs[0], minlength=len(labels)).tolist(), strict=True))

    @property
    def shared(self) -> int | None:
        """How many distinct sequences are in both groups, if that could be checked."""
        if SHARED not in self.candidates.scores.table.column_names:
            return None
        ours, theirs = (each[SHARED].astype(float) for each in self.rows)  # a null becomes NaN
        return len(np.intersect1d(ours[~np.isnan(ours)], theirs))

    @property
    def equal_hashes(self) -> int:
        """No more than `shared`: the groups' hashes agree only if they have one key."""
        return len(set(self.candidates["hash"]) & set(self.controls["hash"]))

    @property
    def repetitive(self) -> dict[str, int] | None:
        """How many rows of each group are, if the run has that column."""
        if any(REPETITIVE not in each.scores.table.column_names for each in self.groups):
            return None
        counts = (int(each[REPETITIVE].sum()) for each in self.rows)
        return {group.role: count for group, count in zip(self.groups, counts, strict=True)}

    @functools.cached_property
    def group_rows(self) -> dict[str, tuple[Selection, Selection]]:
        parts = by_label(self.rows[0], self.controls).items()
        return {label: (self._counted(rows), controls) for label, (rows, controls) in parts}

    @functools.cached_property
    def by_group(self) -> dict[str, ConformalTest]:
        """Each group of candidates against all the controls, or against its own kind of target."""
        return {label: self.tested(*rows) for label, rows in self.group_rows.items()}

    @property
    def figures(self) -> dict[str, Any]:
        figures = {
            **self.measure.described(self.metric),
            "suffix_lengths": [self.lengths[0], self.lengths[-1]],
            "verdict": self.verdict,
            "too_short": {g.role: g.scores.too_short(self.measure.suffix) for g in self.groups},
            "rows": {g.role: len(r.places) for g, r in zip(self.groups, self.rows, strict=True)},
            REPETITIVE: self.repetitive,
            "in_both_groups": self.shared,
            **self.test.to_dict(),
            "discoveries": self.discoveries,
            "extractable": self.extractable if self.is_extraction and self.decides else None,
        }
        if self.before_removals.has_rates:
            figures["log_threshold_before_removals"] = self.before_removals.log_threshold
        if self.by_group:
            figures["by_group"] = [
                {"group": label, **group_figures(test, self.discoveries_by_group[label])}
                for label, test in self.by_group.items()
            ]
        return figures


def verdict_of(test: ConformalTest | PooledTest) -> str:
    return VERDICTS[MEMORIZED] if test.is_finding else INCONCLUSIVE


def group_figures(test: ConformalTest | PooledTest, discoveries: int) -> dict[str, Any]:
    return {
        "candidates": len(test.candidates),
        "controls": len(test.controls),
        "memorized": int(test.memorized.sum()),
        "expected_by_chance": test.expected_by_chance,
        "discoveries": discoveries,
    } | {name: getattr(test, name).to_dict() for name in _RATES if test.has_rates}


def strata_of(
    measure: Measure, metric: str, groups: tuple[Group, Group], alpha: float
) -> list[Stratum]:
    if measure.suffix:
        bands = [range(measure.suffix, measure.suffix + 1)]
    else:
        present = np.unique(groups[0].scores.table["suffix"].to_numpy())
        bands = list(dict.fromkeys(map(_band, present)))
    strata: list[Stratum] = []
    strata += [Stratum(measure, metric, lengths, groups, alpha, strata) for lengths in bands]
    return strata


def _band(length: int) -> range:
    """The lengths that share three leading bits: each up to 7 alone, then 8–9, …, 48–55, …"""
    width = 1 << max(int(length).bit_length() - 3, 0)
    return range(length // width * width, (length // width + 1) * width)
