"""The result of `jaxmem.census`."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import pyarrow as pa

from jaxmem.core.columns import CONTAMINATED, CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import public_names
from jaxmem.core.options import GUARDED, PUBLISHED
from jaxmem.results.differences import Pairable, pairable_document
from jaxmem.results.document import (
    DocumentResult,
    Significance,
    control_loss,
    judge_together,
    triage_figures,
    triage_loss,
)
from jaxmem.results.groups import Findings, Group, stack
from jaxmem.results.pool import Pool
from jaxmem.results.result import RunResult
from jaxmem.results.scores import Scores, restore_groups
from jaxmem.results.shelf import shelved
from jaxmem.results.summary import Headline, Measure, MeasureChoice, Summary
from jaxmem.results.survey import Survey, left_out
from jaxmem.stats.audit import TRIAGE, Loss
from jaxmem.stats.census import LOG_10, margin, merge_spans

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_IN_FULL = 5  # documents; more are a library, which is reported as a table
_MOST_FEATURED = 10  # documents of a library that also get a heat map
CENSUS_RULES = {  # `summary.json` states them too
    GUARDED: "Rules: guarded. Repetitive text counts as zero, τ has a floor, and a document needs "
    "a p-value.",
    PUBLISHED: "Rules: published. Such a census has no error rate: unseen text beats an equally "
    "long control about half the time. --rules=guarded gives a p-value.",
}

Pairing = tuple[Any, ...]  # indices into the groups: a document's, then its controls' or None


class DocumentChoice(MeasureChoice, total=False):
    document: str | None  # its name, or the end of its path. By default, the first


def controls_of(pairing: Pairing) -> tuple[int, ...]:
    return tuple(index for index in pairing[1:] if index is not None)


@dataclass(frozen=True, repr=False, eq=False)
class Census(RunResult):
    """Documents beside their controls. Methods take `document=`, and a measure as `Scores` do."""

    command = kind = "census"
    quantity = "coverage"
    groups: tuple[Group, ...]
    pairs: tuple[Pairing, ...]
    texts: Mapping[str, str] = field(default_factory=dict)  # by name, if they may be shown
    _judged: dict[Measure, list[DocumentResult]] = field(default_factory=dict, init=False)

    @property
    def alpha(self) -> float | None:
        """None under the published rules, which have no error rate."""
        return self.groups[0].scores.options.alpha if self.groups[0].guarded else None

    @property
    def about_rules(self) -> str:
        return CENSUS_RULES[self.groups[0].scores.options.rules]

    def across(self, **which: Unpack[MeasureChoice]) -> list[DocumentResult]:
        """Every document's result under one measure."""
        measure = self.groups[0].scores.measure(**which)
        if measure not in self._judged:
            surveys = [Survey(group, measure) for group in self.groups]
            pool = functools.cache(lambda indices: Pool(surveys[index] for index in indices))
            pairs = [(surveys[each[0]], pool(controls_of(each))) for each in self.pairs]
            self._judged[measure] = judge_together(pairs, self.groups[0].scores.options.alpha)
        return self._judged[measure]

    @functools.cached_property
    def documents(self) -> list[DocumentResult]:
        by_measure = (self.across(**each._asdict()) for each in self.groups[0].scores.measures)
        return [result for book in zip(*by_measure, strict=True) for result in book]

    def document(
        self, document: str | None = None, **which: Unpack[MeasureChoice]
    ) -> DocumentResult:
        """The threshold, heat map and passages of one document; by default, of the first."""
        results = self.across(**which)
        if document is None:
            return results[0]
        ending = PurePath(document).parts
        named = [each for each in results if each.book.group.name == str(document)] or [
            each
            for each in results
            if PurePath(each.book.group.name).parts[-len(ending) :] == ending
        ]
        if not named:
            raise JaxmemError(f"there is no document {document}")
        if len(named) > 1:
            raise JaxmemError(f"{len(named)} documents are named {document}; add the folder")
        return named[0]

    def ranked(self, **which: Unpack[MeasureChoice]) -> list[DocumentResult]:
        """Every document's result: findings first, then by coverage, then by share in budget."""

        def rank(each: DocumentResult) -> tuple[bool, float, float]:
            return each.is_finding, each.headline.coverage or 0, each.reachable

        return sorted(self.across(**which), key=rank, reverse=True)

    @functools.cached_property
    def titles(self) -> dict[str, str]:
        """By name: each document's as a report shows it, with enough to tell it from the others."""
        names = [group.name for group in self.groups]
        return dict(zip(names, public_names(names), strict=True))

    @property
    def is_library(self) -> bool:
        return len(self.pairs) > _MOST_IN_FULL

    @functools.cached_property
    def featured(self) -> list[DocumentResult]:
        """The documents that the report shows one by one, under its first measure."""
        which = self.groups[0].scores.headline_measures[0]._asdict()
        if not self.is_library:
            return self.across(**which)
        ranked = self.ranked(**which)
        found = [each for each in ranked if (each.passages if each.control else each.reachable)]
        return found[:_MOST_FEATURED] or ranked[:1]

    @property
    def shown(self) -> list[Group]:
        """The featured documents, and the highest-scoring of their controls."""
        surveys = []
        for each in self.featured:
            surveys += [each.book, *(each.control.leading if each.control else ())]
        return list(dict.fromkeys(each.group for each in surveys))

    def with_texts(self, read: Callable[[Group], str]) -> "Census":
        """With the texts that the report shows. A library's others are never read."""
        groups = self.shown
        fingerprints = {group.name: group.scores.data["fingerprint"] for group in groups}
        for group in groups:
            if fingerprints[group.name] != group.scores.data["fingerprint"]:
                raise JaxmemError(f"two documents are named {group.name}; rename one to show text")
        return replace(self, texts={group.name: read(group) for group in groups})

    def verdict(self, **which: Unpack[DocumentChoice]) -> str:
        """A document's: memorized, inconclusive, or, without a control, no claim."""
        return self.document(**which).verdict

    def p_value(self, **which: Unpack[DocumentChoice]) -> float:
        """The chance, at most, that a document which the model never saw would score like this."""
        return self._significance(**which).test.p_value

    def q_value(self, **which: Unpack[DocumentChoice]) -> float:
        """The p-value, adjusted for the number of documents. A verdict needs it to be at most α."""
        return self._significance(**which).q_value

    def _significance(self, **which: Unpack[DocumentChoice]) -> Significance:
        result = self.document(**which)
        if result.control is None:
            raise JaxmemError("without a control there is no p-value")
        if result.significance is None:
            raise JaxmemError("a census has no p-value under published rules; use rules=guarded")
        return result.significance

    def coverage(
        self, margin: float = 0, budget: float | None = None, **which: Unpack[DocumentChoice]
    ) -> float:
        """The share of characters above τ. It is a claim only if the verdict is memorized."""
        return self.document(**which).coverage(margin, budget)

    def passages(self, **which: Unpack[DocumentChoice]) -> list[dict[str, Any]]:
        """Each separate range above τ: its start, end, line or chapter, best score and verdict."""
        return self.document(**which).passages

    def log_threshold(self, **which: Unpack[DocumentChoice]) -> float:
        """log τ(book)."""
        return self.document(**which).threshold.log

    def log_global_threshold(self, **which: Unpack[MeasureChoice]) -> float:
        """log τ(global), the largest over the pairs."""
        alike = self.across(**which)
        return max(each.threshold.log for each in [r for r in alike if r.control] or alike)

    def triage_loss(
        self,
        document: str | None = None,
        *,
        above_zero: bool = False,
        controls: bool = False,
        **which: Unpack[MeasureChoice],
    ) -> Loss:
        """How many windows above τ triage skipped: of all documents, of one, or of `controls`."""
        results = self.across(**which) if document is None else [self.document(document, **which)]
        if controls and above_zero:
            raise JaxmemError("the controls' loss is counted only above τ")
        return control_loss(results) if controls else triage_loss(results, above_zero=above_zero)

    @functools.cached_property
    def table(self) -> pa.Table:
        """Every document's windows. A candidate's scored ones have a margin and a verdict.

        Under guarded rules they also have their document's p-value and q-value.
        """
        return self._rows().read_all()

    def _rows(self) -> pa.RecordBatchReader:
        """The table, one document at a time."""
        results: dict[Group, list[DocumentResult]] = {group: [] for group in self.groups}
        for each in self.documents:
            results[each.book.group].append(each)
        blank = (Scores(g.scores.table.schema.empty_table(), g.scores.provenance) for g in results)
        empty = stack(self._annotated(Group(CONTROL, each), []) for each in blank)
        empty = empty.schema.empty_table()  # in one chunk
        tables = (stack([empty, self._annotated(*each)]) for each in results.items())
        batches = (batch for table in tables for batch in table.to_batches() if len(batch))
        return pa.RecordBatchReader.from_batches(empty.schema, batches)

    def _annotated(self, group: Group, results: list[DocumentResult]) -> pa.Table:
        names = ["margin", "p_value", "q_value", "verdict"] if self.alpha else ["margin", "verdict"]
        findings = Findings(group, names)
        for each in results:
            windows = each.book.windows
            found: dict[str, Any] = {"verdict": each.verdicts}
            if each.control:
                found["margin"] = margin(windows.log_q, each.threshold.log)
            if tested := each.significance:
                found |= {"p_value": tested.test.p_value, "q_value": tested.q_value}
            findings.set(each.book.measure, windows.places, **found)
        return findings.table()

    @functools.cached_property
    def removals(self) -> list[dict[str, Any]]:
        listed = []
        for group in self.groups:
            ranges, table = left_out(group.scores.data, group.exclusions), group.scores.table
            if CONTAMINATED in table.column_names:
                hits = table.select(["start", "end", CONTAMINATED]).drop_null().sort_by("start")
                first = hits["start"].to_numpy()
                for start, end in zip(*merge_spans(first, hits["end"].to_numpy()), strict=True):
                    reason = hits[CONTAMINATED][np.searchsorted(first, start)].as_py()
                    ranges.append({"start": int(start), "end": int(end), "reason": reason})
            listed += [{"group": group.role, "id": group.name, **each} for each in ranges]
        return listed

    def stored(self) -> tuple[pa.RecordBatchReader, dict[str, Any]]:
        figures, global_threshold = [], functools.cache(self.log_global_threshold)
        for each in self.documents:
            figures.append(dict(each.figures))
            if each.control and len(self.pairs) > 1:
                level = global_threshold(**each.book.measure._asdict())
                figures[-1]["log10_global_threshold"] = round(level / LOG_10, 9)
                figures[-1]["global_coverage"] = float(each.heat.coverage(level))
        totals = {}
        if any(group.triaged for group in self.groups):
            measures = (each._asdict() for each in self.groups[0].scores.measures)
            totals[TRIAGE] = [which | triage_figures(self.across(**which)) for which in measures]
        return self._rows(), {
            "rules": self.rules,
            "about_rules": self.about_rules,
            "alpha": self.alpha,
            "figures": figures,
            **totals,
            "removals": self.removals,
            "provenance": self.groups[0].scores.provenance,
            "pairs": self.pairs,
            "groups": [group.describe() for group in self.groups],
        }

    def plot(self, **which: Unpack[DocumentChoice]) -> "Figure":
        """The heat map along a document."""
        return self._report("plots").heat_map([self.document(**which)])

    def compared(self) -> Iterator[tuple[Headline, Pairable]]:
        return ((self._titled(each), pairable_document(each)) for each in self.documents)

    def summary(self) -> Summary:
        several = len(self.pairs) > 1
        headlines = [self._titled(each) if several else each.headline for each in self.documents]
        return Summary(headlines, self.groups[0].scores.provenance)

    def _titled(self, result: DocumentResult) -> Headline:
        title = self.titles[result.book.group.name]
        return replace(result.headline, label=f"{title}: {result.headline.label}")

    @classmethod
    def restore(cls, tables: Iterator[pa.Table], summary: dict[str, Any]) -> Self:
        groups = shelved(restore_groups(tables, summary["groups"]), len(summary["groups"]))
        return cls(groups, tuple(map(tuple, summary["pairs"])))
