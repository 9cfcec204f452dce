"""How well one score separates a calibration's candidates from its controls."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmem.results.groups import Group, Selection, by_label
from jaxmem.results.summary import TPR_NAMES, Measure, RocHeadline
from jaxmem.stats.curves import FALSE_POSITIVE_RATES, Roc, controls_for_rate
from jaxmem.stats.rates import Estimate
from jaxmem.stats.samples import Sample


@dataclass(frozen=True, eq=False)
class Separation:
    """The ROC curve of a score, over every row that was not removed.

    It gives no verdict, and is read beside published tables. So under either rules it takes the
    scores as they are, and pools all suffix lengths.
    """

    measure: Measure
    metric: str
    groups: tuple[Group, Group]
    lengths: range | None = None  # to take one stratum alone

    def __str__(self) -> str:
        return self.measure.label(self.metric)

    @functools.cached_property
    def rows(self) -> tuple[Selection, Selection]:
        return self._rows(self.groups[0]), self._rows(self.groups[1])

    def _rows(self, group: Group) -> Selection:
        rows = group.select(self.measure, self.metric, as_scored=True)
        return rows.where(np.isin(rows["suffix"], self.lengths)) if self.lengths else rows

    @functools.cached_property
    def roc(self) -> Roc | None:
        """None if a group has no rows."""
        return roc_of(*self.rows)

    @functools.cached_property
    def group_rows(self) -> dict[str, tuple[Selection, Selection]]:
        return by_label(*self.rows)

    @functools.cached_property
    def by_group(self) -> dict[str, Roc]:
        found = {label: roc_of(*rows) for label, rows in self.group_rows.items()}
        return {label: roc for label, roc in found.items() if roc}

    @functools.cached_property
    def true_positive_rates(self) -> dict[float, Estimate | None]:
        """By false-positive rate. None where the controls are too few."""
        roc = self.roc
        return {
            rate: roc.true_positive_rate(rate) if roc and roc.has_rate(rate) else None
            for rate in FALSE_POSITIVE_RATES
        }

    def headline_figures(self, is_below: bool = False) -> dict[str | None, dict[str, Any]]:
        """What it adds to the headline of all the candidates (None), and to that of each group."""
        if self.roc is None:
            return {}
        whole: dict[str, Any] = {TPR_NAMES[r]: each for r, each in self.true_positive_rates.items()}
        whole |= {"auc": self.roc.auc, "is_below_controls": is_below}
        return {None: whole, **{group: {"auc": roc.auc} for group, roc in self.by_group.items()}}

    def headlines(self, is_below: bool = False) -> list[RocHeadline]:
        """Those figures as headlines of their own."""
        figures = self.headline_figures(is_below)
        return [
            RocHeadline(
                measure=self.measure,
                metric=self.metric,
                label=str(self),
                part=None if group is None else ("group", group),
                sequences=len(roc.tested),
                controls=len(roc.against),
                **figures[group],
            )
            for group, roc in [(None, self.roc), *self.by_group.items()]
            if roc
        ]

    @property
    def figures(self) -> dict[str, Any]:
        figures = {
            **self.measure.described(self.metric),
            "candidates": len(self.rows[0].places),
            "controls": len(self.rows[1].places),
            "auc": self.roc.auc.to_dict() if self.roc else None,
            "true_positive_rates": [
                {"false_positive_rate": rate, "controls_needed": controls_for_rate(rate)}
                | ({"rate": None} if found is None else found.to_dict())
                for rate, found in self.true_positive_rates.items()
            ],
        }
        if self.by_group:
            by_group = self.by_group.items()
            figures["by_group"] = [{"group": g, "auc": roc.auc.to_dict()} for g, roc in by_group]
        return figures


def roc_of(candidates: Selection, controls: Selection) -> Roc | None:
    if not (len(candidates.places) and len(controls.places)):
        return None
    return Roc(*(Sample(rows.log_q, rows.clusters) for rows in (candidates, controls)))
