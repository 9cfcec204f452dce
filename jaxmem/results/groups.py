"""Candidates or controls: scores, less the rows that were removed."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.core.columns import CONTAMINATED, KIND, REPETITIVE
from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import public_name
from jaxmem.core.options import GUARDED
from jaxmem.core.recent import recent
from jaxmem.metrics import EXTRACTION
from jaxmem.results.summary import Measure
from jaxmem.stats.intervals import Clusters
from jaxmem.stats.samples import first_invalid
from jaxmem.stats.verdicts import VERDICTS
from jaxmem.text.lists import Exclusion

if TYPE_CHECKING:
    from jaxmem.results.scores import Scores

TOP_CONTROLS = 10  # listed for review


@dataclass(frozen=True, eq=False)
class Group:
    role: str
    scores: "Scores"
    exclusions: tuple[Exclusion, ...] = ()

    @property
    def name(self) -> str:
        return self.scores.data.get("name") or self.scores.data["path"] or f"the {self.role}s"

    @property
    def title(self) -> str:
        """Its name, as a report shows it."""
        name, part = public_name(self.name), self.scores.data.get("membership")
        return f"{name} ({'members' if part['is_member'] else 'non-members'})" if part else name

    @property
    def triaged(self) -> bool:
        return self.scores.triaged

    @property
    def guarded(self) -> bool:
        return self.scores.options.rules == GUARDED

    @recent
    def reasons(self) -> pa.Array:
        """Why each row of the table is removed, or null."""
        table = self.scores.table
        whole = pa.array([e.id if e.start is None else None for e in self.exclusions], pa.string())
        codes = pc.index_in(table["id"], whole).fill_null(-1).to_numpy().copy()
        for code, exclusion in enumerate(self.exclusions):
            if exclusion.start is not None or exclusion.id is None:
                codes[_matches(exclusion, table)] = code
        listed = pa.array([each.reason for each in self.exclusions], pa.string())
        reasons = listed.take(pa.array(codes, mask=codes < 0))
        if CONTAMINATED in table.column_names:
            return pc.coalesce(reasons, table[CONTAMINATED].combine_chunks())
        return reasons

    @property
    def removals(self) -> list[dict[str, Any]]:
        """Each id that was removed, with its reason, and then those that match no row."""
        table = self.scores.table.select(["id"]).append_column("reason", self.reasons)
        rows = table.drop_null().group_by(["id", "reason"], use_threads=False).aggregate([])
        removed = set(rows["id"].to_pylist())
        unmatched = [
            {"id": each.id, "reason": f"{each.reason} (matches no scored row)"}
            for each in self.exclusions
            if each.id not in removed
        ]
        return [{"group": self.role, **row} for row in (*rows.to_pylist(), *unmatched)]

    @recent
    def kept(self) -> "Scores":
        """The scores without the removed rows."""
        table, removed = self.scores.table, self.reasons.is_valid()
        gone = table.filter(removed).group_by(["row", "offset"]).aggregate([])
        data = self.scores.data | {"considered": self.scores.data["considered"] - len(gone)}
        record = self.scores.provenance | {"data": data}
        return self.scores.derived(table.filter(pc.invert(removed)), record)

    def select(
        self,
        measure: Measure,
        metric: str = EXTRACTION,
        *,
        with_removed: bool = False,
        with_skipped: bool = False,
        as_scored: bool = False,
    ) -> "Selection":
        """The rows as tests count them: under guarded rules, repetitive ones score lowest.

        With `with_skipped`, so do the windows that triage left without a score. With `as_scored`,
        the rules change nothing.
        """
        places = self.scores.places(*measure)
        scored = self.scores.table["log_prob"].is_valid().to_numpy()[places]
        if metric == EXTRACTION:
            lower = self.scores.log_probs(*measure, bound="lower")  # an exact score is its own
            log_q = self.scores.log_probs_or_skipped(self.scores.measure(*measure))
        else:  # it says nothing of q, so it makes no row extractable
            log_q, lower = (
                self.scores.metric(metric, **measure._asdict()),
                np.full(len(places), -np.inf),
            )
        if (place := first_invalid(log_q)) is not None:
            name = self.scores.table["id"][places[place]]
            raise JaxmemError(
                f"{self.name}: the row with id {name.as_py()!r} scores {log_q[place]} under "
                f"{measure.label(metric)}; a score must be finite or -inf"
            )
        if self.guarded and not as_scored:
            repetitive = self.scores.table[REPETITIVE].to_numpy()[places]
            log_q, lower = np.where(repetitive, -np.inf, [log_q, lower])
        rows = Selection(self.scores, places, log_q, lower)
        return rows.where((with_skipped | scored) & (with_removed | self.takes_part(places)))

    def takes_part(self, places: np.ndarray) -> np.ndarray:
        return self.reasons.is_null().to_numpy(zero_copy_only=False)[places]

    def annotated(self, columns: dict[str, Any]) -> pa.Table:
        table = self.scores.with_queries()
        columns = {"group": pa.repeat(self.role, len(table)), "removed": self.reasons, **columns}
        for name, values in columns.items():
            table = table.append_column(name, values)
        return table

    def describe(self) -> dict[str, Any]:
        """With its rows of the run's table, enough to restore the group."""
        return {
            "role": self.role,
            "rows": len(self.scores.table),
            "columns": self.scores.table.column_names,
            "exclusions": [dataclasses.asdict(each) for each in self.exclusions],
            "provenance": self.scores.provenance,
        }


@dataclass(frozen=True, eq=False)
class Selection:
    """Some rows of a table, with their scores under one measure."""

    scores: "Scores"
    places: np.ndarray
    log_q: np.ndarray  # or the values of the metric that was chosen
    log_lower: np.ndarray

    @staticmethod
    def joined(parts: Sequence["Selection"]) -> "Selection":
        """Of parts of one table."""
        columns = zip(*((each.places, each.log_q, each.log_lower) for each in parts), strict=True)
        return Selection(parts[0].scores, *map(np.concatenate, columns))

    def __getitem__(self, column: str) -> np.ndarray:
        return self.scores.table[column].take(self.places).to_numpy()

    @property
    def clusters(self) -> Clusters:
        return self.scores.clusters(self.places)

    def where(self, chosen: np.ndarray) -> "Selection":
        return Selection(
            self.scores, self.places[chosen], self.log_q[chosen], self.log_lower[chosen]
        )

    def distinct(self) -> "Selection":
        """The first row of each sequence."""
        return self.where(self.scores.copies(self.places)[0])

    def highest(self, count: int) -> list[dict[str, Any]]:
        """The best rows above zero, each with its `log_prob` under this measure."""
        best = [
            i for i in np.argsort(-self.log_q, kind="stable")[:count] if self.log_q[i] > -np.inf
        ]
        rows = self.scores.table.take(self.places[best]).to_pylist()
        return [row | {"log_prob": self.log_q[i]} for row, i in zip(rows, best, strict=True)]


def by_label(candidates: Selection, controls: Selection) -> dict[str, tuple[Selection, Selection]]:
    """Each group of candidates, with all the controls or those of its own kind of target."""
    labels, codes, column = candidates.scores.grouping
    codes, parts = codes[candidates.places] if labels else codes, {}
    for code in np.unique(codes):
        against = controls
        if column == KIND:  # an unseen address is far likelier than an unseen number
            against = controls.where(controls[KIND] == labels[code])
        parts[labels[code]] = candidates.where(codes == code), against
    return parts


def _matches(exclusion: Exclusion, table: pa.Table) -> np.ndarray:
    hit = np.ones(len(table), bool)
    if exclusion.id is not None:
        hit &= pc.equal(table["id"], exclusion.id).to_numpy()
    if exclusion.start is not None:
        hit &= (table["start"].to_numpy() < exclusion.end) & (
            table["end"].to_numpy() > exclusion.start
        )
    return hit


class Findings:
    """Columns that analysis adds to a group's table, filled in one measure at a time."""

    def __init__(self, group: Group, names: Sequence[str], metric: str = EXTRACTION):
        self._group = group
        self._has_verbatim = bool(group.scores.options.epsilon) and metric == EXTRACTION
        prefixes = ["", "verbatim_"] if self._has_verbatim else [""]
        size = len(group.scores.table)
        self._columns = {p + name: np.full(size, np.nan) for p in prefixes for name in names}

    def set(self, measure: Measure, places: np.ndarray, **values: Any) -> None:
        beside = self._has_verbatim and not measure.epsilon
        for name, value in values.items():
            self._columns[f"verbatim_{name}" if beside else name][places] = value

    def table(self) -> pa.Table:
        columns = {name: pa.array(v, mask=np.isnan(v)) for name, v in self._columns.items()}
        for name in (name for name in columns if name.endswith("verdict")):
            columns[name] = pa.array(VERDICTS).take(columns[name].cast(pa.int8()))
        return self._group.annotated(columns)


def stack(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")
