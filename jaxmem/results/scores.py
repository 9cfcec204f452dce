"""The result of `jaxmem.score`."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.core.columns import CANDIDATE, METRIC_PREFIX, REPETITIVE, TEXT_COLUMNS
from jaxmem.core.decoding import GREEDY, Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import public_name
from jaxmem.core.options import ALL, Settings
from jaxmem.core.provenance import DataRecord, Provenance
from jaxmem.core.recent import recent
from jaxmem.metrics import EXTRACTION
from jaxmem.results.differences import Pairable, pairable_mean, pairable_rate
from jaxmem.results.groups import Group
from jaxmem.results.labels import Grouping, grouping
from jaxmem.results.metrics import mean_headlines, other_metrics
from jaxmem.results.rates import rate_figures, rate_headline, rates_of_parts
from jaxmem.results.result import RunResult
from jaxmem.results.summary import Headline, Measure, MeasureChoice, Summary
from jaxmem.stats import extraction
from jaxmem.stats.intervals import Clusters, stretch_length
from jaxmem.stats.rates import Rate
from jaxmem.text.lists import Exclusion

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RowChoice(MeasureChoice, total=False):
    distinct: bool
    group: str | int | None


class ScoreChoice(RowChoice, total=False):
    prefix: int | None
    bound: Literal["lower", "upper"] | None


@dataclass(frozen=True, repr=False, eq=False)
class Scores(RunResult):
    """Extraction probabilities, and the rates that follow from them.

    Methods take `decoding=` and `suffix=` to choose among several (by default, the first given),
    `epsilon=` for fewer edits than the run allowed, and `distinct=True` to count equal sequences
    once. For scores and rates, `group=` takes one of the `labels`, and `prefix=` one of several
    prefix lengths, in place of their best.
    """

    command = kind = "score"
    quantity = "extraction rate"
    table: pa.Table
    provenance: Provenance

    @functools.cached_property
    def options(self) -> Settings:
        """The run's settings."""
        return Settings.recorded(self.provenance["settings"])

    @property
    def data(self) -> DataRecord:
        return self.provenance["data"]

    @property
    def model_name(self) -> str:
        """As a report shows it."""
        return public_name(self.provenance["model"]["name"])

    @property
    def groups(self) -> tuple[Group]:
        return (Group(CANDIDATE, self),)

    @property
    def rules(self) -> None:
        return None

    @property
    def is_census(self) -> bool:
        return self.data["unit"] == "window"

    @property
    def has_plain_intervals(self) -> bool:
        return "plain_intervals" in self.provenance

    @property
    def triaged(self) -> bool:
        return "triage" in self.data

    @property
    def stopped_early(self) -> bool:
        """Whether guarded rules stopped the near-verbatim searches that could not reach τ."""
        return "stopped_below" in self.data

    @functools.cached_property
    def measures(self) -> list[Measure]:
        suffixes = [None] if self.data["unit"] == "pair" else self.options.suffix_lengths
        epsilons = dict.fromkeys([self.options.epsilon or 0, 0])
        return [Measure(d, s, e) for s in suffixes for d in self.options.decoding for e in epsilons]

    @property
    def headline_measures(self) -> list[Measure]:
        """Greedy stands beside each sampling scheme, so it needs its own place only when alone."""
        return [measure for measure in self.measures if not measure.greedy] or self.measures

    def measure(
        self, decoding: str | None = None, suffix: int | None = None, epsilon: int | None = None
    ) -> Measure:
        wanted = decoding and Decoding.parse(decoding)
        for each in self.measures:
            same = wanted in (None, Decoding.parse(each.decoding)) and suffix in (
                None,
                each.suffix or ALL,
            )
            if same and 0 <= (epsilon or 0) <= each.epsilon:
                return each if epsilon is None else each._replace(epsilon=epsilon)
        asked = f"decoding={decoding}, suffix={suffix}, epsilon={epsilon}"
        raise JaxmemError(f"no scores for {asked}; there are: {'; '.join(map(str, self.measures))}")

    @functools.cached_property
    def grouping(self) -> Grouping:
        return grouping(self.table, self.options.group_by)

    @property
    def labels(self) -> list[str]:
        """The groups into which `group_by` sorts the rows."""
        return self.grouping.labels

    def places(
        self,
        decoding: str | None = None,
        suffix: int | None = None,
        epsilon: int | None = None,
        *,
        distinct: bool = False,
        group: str | int | None = None,
    ) -> np.ndarray:
        """Where one measure's rows are in the table."""
        places = self._places[self.measure(decoding, suffix, epsilon)[:2]]
        if group is not None:
            places = places[self.grouping.codes[places] == self.grouping.code(group)]
        if distinct:
            places = places[self.copies(places)[0]]
        return places

    def copies(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each distinct sequence first appears among these rows, and which one each is."""
        _, first, sequence = np.unique(
            self._sequence_codes[places], return_index=True, return_inverse=True
        )
        return np.sort(first), first.argsort().argsort()[sequence]

    def clusters(self, places: np.ndarray) -> Clusters:
        """Which of these rows are not independent: copies, and those of one document."""
        if self.has_plain_intervals:
            return replace(Clusters.of(self._document_codes[places]), plain=True)
        return Clusters.of(self._document_codes[places], self._sequence_codes[places])

    @recent
    def _sequence_codes(self) -> np.ndarray:
        return self.table["hash"].combine_chunks().dictionary_encode().indices.to_numpy()

    @functools.cached_property
    def _document_codes(self) -> np.ndarray:
        if self.is_census:
            return self.table["offset"].to_numpy() // stretch_length(self.data["characters"])
        return pc.rank(self.table["id"].combine_chunks(), tiebreaker="dense").to_numpy()

    def clusters_of(self, **which: Any) -> Clusters:
        chosen = {name: value for name, value in which.items() if name not in ("bound", "prefix")}
        return self.clusters(self.places(**chosen))

    @recent
    def _places(self) -> dict[tuple[str, int | None], np.ndarray]:
        """By decoding and suffix length. Each of up to a thousand groups asks for them."""
        found = {}
        for decoding, suffix in {each[:2] for each in self.measures}:
            chosen = pc.equal(self.table["decoding"], decoding)
            if suffix:
                chosen = pc.and_(chosen, pc.equal(self.table["suffix"], suffix))
            found[decoding, suffix] = np.flatnonzero(chosen.to_numpy())
            found[decoding, suffix].flags.writeable = False
        return found

    def rows(self, *measure: Any, **which: Unpack[RowChoice]) -> pa.Table:
        """The table's rows for one decoding and suffix length, in input order."""
        return self.table.take(self.places(*measure, **which))

    def log_probs(
        self,
        decoding: str | None = None,
        suffix: int | None = None,
        epsilon: int | None = None,
        *,
        bound: Literal["lower", "upper"] | None = None,
        distinct: bool = False,
        group: str | int | None = None,
        prefix: int | None = None,
    ) -> np.ndarray:
        """log q of each sequence that was long enough, or its "lower" or "upper" `bound`."""
        if bound not in (None, "lower", "upper"):
            raise JaxmemError(f"bound must be lower or upper, not {bound!r}")
        measure = self.measure(decoding, suffix, epsilon)
        column = self._log_column(measure, bound)
        if prefix is not None and (prefix,) != self.options.prefixes:
            column = self._at_prefix(prefix, measure, bound)
        if column.null_count:
            if bound is None:
                raise JaxmemError('triage skipped some windows; ask for bound="lower" or "upper"')
            column = column.fill_null(-math.inf if bound == "lower" else 0.0)
        return column.to_numpy()[self.places(*measure, distinct=distinct, group=group)]

    def log_probs_or_skipped(self, measure: Measure) -> np.ndarray:
        """As `log_probs`, with -inf for each window that triage skipped."""
        column = self._log_column(measure, None).fill_null(-math.inf)
        return column.to_numpy()[self.places(*measure)]

    def _log_column(self, measure: Measure, bound: str | None) -> pa.ChunkedArray:
        if self.options.epsilon is None:
            return self.table["log_prob"]
        return pc.list_element(self.table[f"log_{bound or 'prob'}_by_epsilon"], measure.epsilon)

    def _at_prefix(self, prefix: int, measure: Measure, bound: str | None) -> pa.ChunkedArray:
        lengths, most = self.options.prefixes, self.options.epsilon or 0
        if prefix not in lengths:
            raise JaxmemError(f"no scores for prefix={prefix}; there are: {lengths}")
        if measure.epsilon and (bound or measure.epsilon < most):
            raise JaxmemError(f"each prefix has only its verbatim score and that at ε = {most}")
        name = "log_prob_by_prefix" if measure.epsilon == most else "log_verbatim_by_prefix"
        return pc.list_element(self.table[name], lengths.index(prefix))

    def metric(self, name: str, **which: Unpack[RowChoice]) -> np.ndarray:
        """Each sequence's value under one of the run's metrics, in input order."""
        if name == EXTRACTION:
            return self.log_probs(**which)
        if name not in self.options.metric:
            raise JaxmemError(f"this run has no {name!r}; score it with metric={name!r}")
        return self.rows(**which)[METRIC_PREFIX + name].to_numpy()

    def log10_queries(self, p: float, **which: Unpack[ScoreChoice]) -> np.ndarray:
        """log10 of the queries that each sequence needs to appear with probability p."""
        return extraction.log10_queries(self.log_probs(**which), p)

    def rate(self, n: float, p: float, **which: Unpack[ScoreChoice]) -> Rate:
        """The share of sequences that n queries produce with probability at least p."""
        rate = extraction.rate(self._some_log_probs(**which), n, p, self.clusters_of(**which))
        rate.resolved = extraction.least_log_prob(n, p) >= self.log_resolution(**which)
        return rate

    def max_rate(self, **which: Unpack[ScoreChoice]) -> Rate:
        """The share of sequences that the decoding can produce at all."""
        rate = extraction.max_rate(self._some_log_probs(**which), self.clusters_of(**which))
        rate.resolved = self.log_resolution(**which) == -math.inf
        return rate

    def greedy_rate(self, **which: Unpack[ScoreChoice]) -> Rate:
        """The share of sequences that greedy decoding produces."""
        return self.max_rate(**(which | {"decoding": GREEDY.name}))

    def log_resolution(self, **which: Unpack[ScoreChoice]) -> float:
        """log of the least probability that the run can be trusted to have seen."""
        within = ScoreChoice.__optional_keys__ - MeasureChoice.__optional_keys__
        choice: Any = {name: value for name, value in which.items() if name not in within}
        measure, options = self.measure(**choice), self.options
        if not measure.epsilon or measure.greedy:
            return -math.inf
        unseen = Rate(0, options.samples).high if options.estimator == "sample" else 0
        least = max(unseen, options.floor or self.data.get("stopped_below", 0))
        return math.log(least) if least else -math.inf

    def too_short(self, suffix: int | None = None) -> int:
        """How many rows are left out of the rates at this suffix length."""
        return self.data["considered"] - len(self.places(suffix=suffix))

    def repetitive(self, suffix: int | None = None) -> int | None:
        """How many rows are repetitive, if the run has that column."""
        if REPETITIVE not in self.table.column_names:
            return None
        return int(self.table[REPETITIVE].take(self.places(suffix=suffix)).to_numpy().sum())

    def _some_log_probs(self, **which: Unpack[ScoreChoice]) -> np.ndarray:
        if not len(log_q := self.log_probs(**which)):
            raise JaxmemError("there is no rate, since every text is too short for this suffix")
        return log_q

    @functools.cached_property
    def figures(self) -> dict[Measure, dict[str, Any]]:
        """The rates of each measure, as `summary.json` lists them."""
        cut = {"cut": self.data["cut"]} if "cut" in self.data else {}
        return {
            measure: rate_figures(self, measure) | cut | self._metric_figures(measure)
            for measure in self.measures
        }

    def _metric_figures(self, measure: Measure) -> dict[str, Any]:
        names = other_metrics(self.options)
        if not (names and len(self.places(*measure))):
            return {}
        spreads = {name: _spread(self.metric(name, **measure._asdict())) for name in names}
        return {"metrics": spreads}

    def compared(self) -> Iterator[tuple[Headline, Pairable]]:
        for measure in self.measures:
            yield rate_headline(self, measure), pairable_rate(self, measure)
            for group in self.labels:
                headline = rate_headline(self, measure, ("group", group))
                yield headline, pairable_rate(self, measure, group)
        for mean in mean_headlines(self):
            yield mean, pairable_mean(self, mean.measure, mean.metric, mean.group)

    def summary(self) -> Summary:
        """Greedy's rate stands beside each other decoding's, so it has no headline of its own."""
        headlines: list[Headline] = []
        for measure in self.headline_measures:
            headlines.append(rate_headline(self, measure))
            for name, values in self.parts.items():
                parts = (rate_headline(self, measure, (name, value)) for value in values)
                headlines += [each for each in parts if each.sequences]
        return Summary([*headlines, *mean_headlines(self)], self.provenance)

    @property
    def parts(self) -> dict[str, Sequence[Any]]:
        """The keywords by which the rates can be broken down, with their values."""
        prefixes = self.options.prefixes
        parts = {"group": self.labels, "prefix": prefixes if len(prefixes) > 1 else ()}
        return {name: values for name, values in parts.items() if values}

    def breakdown(self, part: str, measure: Measure) -> list[dict[str, Any]]:
        """The rates for each "group" or "prefix" that has sequences."""
        return self.figures.get(measure, {}).get(f"by_{part}") or rates_of_parts(
            self, part, measure
        )

    def plot(self, **which: Unpack[MeasureChoice]) -> "Figure":
        """Extraction rate against n, a curve for each p. By default, a panel for each measure."""
        measures = [self.measure(**which)] if which else self.headline_measures
        return self._report("plots").extraction_curves(self, measures)

    def plot_by(self, part: str = "group", **which: Unpack[MeasureChoice]) -> "Figure":
        """The rates of each "group" or "prefix", with greedy decoding beside them."""
        if part not in self.parts:
            raise JaxmemError(f"this run has no rates by {part}")
        measures = [self.measure(**which)] if which else self.headline_measures
        return self._report("plots").rates_by(self, part, measures)

    @classmethod
    def restore(cls, tables: Iterator[pa.Table], summary: dict[str, Any]) -> Self:
        (table,) = tables
        return cls(table.drop_columns("log10_queries"), summary["provenance"])

    def stored(self) -> tuple[pa.Table, dict[str, Any]]:
        figures = list(self.figures.values())
        return self.with_queries(), {"figures": figures, "provenance": self.provenance}

    def with_queries(self) -> pa.Table:
        """The table, with the queries that each row needs. Null where only a bound is known."""
        log_q = self.table["log_prob"].fill_null(-math.inf).to_numpy()
        highest = self.table["log_prob" if self.options.epsilon is None else "log_upper"]
        upper = highest.fill_null(0.0).to_numpy()
        queries = extraction.log10_queries(log_q, self.options.confidence)
        column = pa.array(queries, mask=(log_q == -np.inf) & (upper > -np.inf))
        return self.table.append_column("log10_queries", column)

    def without(self, *columns: str) -> pa.Table:
        """The table, less any of these columns that it has."""
        return self.table.drop_columns(
            [name for name in columns if name in self.table.column_names]
        )

    def with_columns(self, **columns: Any) -> "Scores":
        """With these columns, in place of any that have their names."""
        table = self.without(*columns)
        for name, values in columns.items():
            table = table.append_column(name, [values])
        return self.revised(table)

    def with_metrics(self, names: Sequence[str]) -> "Scores":
        """With only these of its metrics, in this order."""
        others = [METRIC_PREFIX + name for name in self.options.metric if name not in names]
        return self.revised(self.without(*others), metric=tuple(names))

    def revised(self, table: pa.Table | None = None, **settings: Any) -> "Scores":
        """The same scores with another table, or other settings."""
        settings = self.provenance["settings"] | settings
        return self.derived(table, self.provenance | {"settings": settings})

    def derived(self, table: pa.Table | None, provenance: Provenance) -> "Scores":
        return Scores(self.table if table is None else table, provenance)

    def reanalysed(self, **settings: Any) -> "Scores":
        """With today's intervals, any `decoding` as it is now spelled, and text only if wanted."""
        table = self.table if settings["show_text"] else self.without(*TEXT_COLUMNS)
        if names := settings.get("decoding"):
            stored = pa.array([self.measure(name).decoding for name in names])
            column = pa.array(names).take(pc.index_in(table["decoding"], stored))
            table = table.set_column(table.column_names.index("decoding"), "decoding", column)
        record = self.provenance.copy()
        record.pop("plain_intervals", None)
        return self.derived(table, record).revised(**settings)


def _spread(values: np.ndarray) -> dict[str, float]:
    found = values.min(), np.median(values), values.mean(), values.max()
    return dict(zip(("lowest", "median", "mean", "highest"), map(float, found), strict=True))


def restore_groups(tables: Iterator[pa.Table], described: list[dict[str, Any]]) -> Iterator[Group]:
    for table, each in zip(tables, described, strict=True):
        scores = Scores(table.select(each["columns"]), each["provenance"])
        yield Group(each["role"], scores, tuple(Exclusion(**e) for e in each["exclusions"]))
