"""The result of `jaxmem.score`."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.core.decoding import GREEDY, Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.core.names import public_name
from jaxmem.core.options import PUBLISHED, ScoreOptions
from jaxmem.report import terminal
from jaxmem.results.labels import Grouping, grouping
from jaxmem.results.result import Result
from jaxmem.runs.table import COMPRESSION, CONTAINS_TARGET, REPETITIVE
from jaxmem.stats import extraction
from jaxmem.stats.audit import TRIAGE
from jaxmem.stats.intervals import Clusters, stretch_length
from jaxmem.stats.rates import Rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxmem.report.page import Page

CHANCES = (0.1, 0.5, 0.9, 0.99)
BUDGETS = (1, 10, 100, 1_000, 10_000, 100_000)
# In the provenance of a run that keeps the intervals of format 1, until it is analysed again.
PLAIN_INTERVALS = "plain_intervals"

_SELECTORS = ("bound", "distinct", "group", "prefix")  # these choose within a measure


class Measure(NamedTuple):
    """One way of scoring. Scores of different measures are never compared."""

    decoding: str
    suffix: int | None  # None where each row came with its own suffix
    epsilon: int  # edits allowed: 0 is verbatim

    @property
    def greedy(self) -> bool:
        return self.decoding == GREEDY.name

    def __str__(self) -> str:
        suffix = f"{self.suffix}-token suffix" if self.suffix else "whole suffix"
        return f"{self.decoding}, {suffix}" + f", ε = {self.epsilon}" * bool(self.epsilon)


@dataclass(frozen=True, repr=False, eq=False)
class Scores(Result):
    """Extraction probabilities, and the rates that follow from them.

    Methods take `decoding=` and `suffix=` to choose among several (by default, the first given),
    `epsilon=` for fewer edits than the run allowed, and `distinct=True` to count equal sequences
    once. For scores and rates, `group=` takes one of the `labels`, and `prefix=` one of several
    prefix lengths, in place of their best.
    """

    command = "score"
    table: pa.Table
    provenance: dict[str, Any]

    @functools.cached_property
    def options(self) -> ScoreOptions:
        return ScoreOptions.of({}, recorded=self.provenance["settings"])

    @property
    def data(self) -> dict[str, Any]:
        return self.provenance["data"]

    @property
    def model_name(self) -> str:
        """As a report shows it."""
        return public_name(self.provenance["model"]["name"])

    @property
    def rules(self) -> str:
        """Those by which a calibration or a census judges these scores."""
        return self.provenance["settings"].get("rules", PUBLISHED)

    @property
    def has_plain_intervals(self) -> bool:
        return PLAIN_INTERVALS in self.provenance

    @property
    def triaged(self) -> bool:
        return TRIAGE in self.data

    @functools.cached_property
    def measures(self) -> list[Measure]:
        suffixes = [None] if self.data["unit"] == "pair" else self.options.suffix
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
            same = wanted in (None, Decoding.parse(each.decoding)) and suffix in (None, each.suffix)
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
        self, *which: Any, distinct: bool = False, group: Any = None, **named: Any
    ) -> np.ndarray:
        """Where one measure's rows are in the table."""
        places = self._places[self.measure(*which, **named)[:2]]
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

    @functools.cached_property
    def _sequence_codes(self) -> np.ndarray:
        return self.table["hash"].combine_chunks().dictionary_encode().indices.to_numpy()

    @functools.cached_property
    def _document_codes(self) -> np.ndarray:
        if self.data["unit"] == "window":
            return self.table["offset"].to_numpy() // stretch_length(self.data["characters"])
        return pc.rank(self.table["id"].combine_chunks(), tiebreaker="dense").to_numpy()

    def _clusters_of(self, **which: Any) -> Clusters:
        chosen = {name: value for name, value in which.items() if name not in ("bound", "prefix")}
        return self.clusters(self.places(**chosen))

    @functools.cached_property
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

    def rows(self, *which: Any, **named: Any) -> pa.Table:
        """The table's rows for one decoding and suffix length, in input order."""
        return self.table.take(self.places(*which, **named))

    def log_probs(
        self,
        *which: Any,
        bound: str | None = None,
        distinct: bool = False,
        group: Any = None,
        prefix: int | None = None,
        **named: Any,
    ) -> np.ndarray:
        """log q of each sequence that was long enough, or its "lower" or "upper" `bound`."""
        if bound not in (None, "lower", "upper"):
            raise JaxmemError(f"bound must be lower or upper, not {bound!r}")
        measure, column = self.measure(*which, **named), self.table["log_prob"]
        if self.options.epsilon is not None:
            column = pc.list_element(
                self.table[f"log_{bound or 'prob'}_by_epsilon"], measure.epsilon
            )
        if prefix is not None and (prefix,) != self.options.prefixes:
            column = self._at_prefix(prefix, measure, bound)
        if column.null_count:
            if bound is None:
                raise JaxmemError('triage skipped some windows; ask for bound="lower" or "upper"')
            column = column.fill_null(-math.inf if bound == "lower" else 0.0)
        return column.to_numpy()[self.places(*measure, distinct=distinct, group=group)]

    def _at_prefix(self, prefix: int, measure: Measure, bound: str | None) -> pa.ChunkedArray:
        lengths, most = self.options.prefixes, self.options.epsilon or 0
        if prefix not in lengths:
            raise JaxmemError(f"no scores for prefix={prefix}; there are: {lengths}")
        if measure.epsilon and (bound or measure.epsilon < most):
            raise JaxmemError(f"each prefix has only its verbatim score and that at ε = {most}")
        name = "log_prob_by_prefix" if measure.epsilon == most else "log_verbatim_by_prefix"
        return pc.list_element(self.table[name], lengths.index(prefix))

    def log10_queries(self, p: float, **which: Any) -> np.ndarray:
        """log10 of the queries that each sequence needs to appear with probability p."""
        return extraction.log10_queries(self.log_probs(**which), p)

    def rate(self, n: float, p: float, **which: Any) -> Rate:
        """The share of sequences that n queries produce with probability at least p."""
        rate = extraction.rate(self._some_log_probs(**which), n, p, self._clusters_of(**which))
        rate.resolved = extraction.least_log_prob(n, p) >= self.log_resolution(**which)
        return rate

    def max_rate(self, **which: Any) -> Rate:
        """The share of sequences that the decoding can produce at all."""
        rate = extraction.max_rate(self._some_log_probs(**which), self._clusters_of(**which))
        rate.resolved = self.log_resolution(**which) == -math.inf
        return rate

    def greedy_rate(self, **which: Any) -> Rate:
        return self.max_rate(**which | {"decoding": GREEDY.name})

    def log_resolution(self, **which: Any) -> float:
        """log of the least probability that the run can be trusted to have seen."""
        which = {name: value for name, value in which.items() if name not in _SELECTORS}
        measure, options = self.measure(**which), self.options
        if not measure.epsilon or measure.greedy:
            return -math.inf
        unseen = Rate(0, options.samples).high if options.estimator == "sample" else 0
        return math.log(least) if (least := max(unseen, options.floor or 0)) else -math.inf

    def too_short(self, suffix: int | None = None) -> int:
        """How many rows are left out of the rates at this suffix length."""
        return self.data["considered"] - len(self.places(suffix=suffix))

    def repetitive(self, suffix: int | None = None) -> int | None:
        """How many rows are repetitive, if the run has that column."""
        if REPETITIVE not in self.table.column_names:
            return None
        return int(self.table[REPETITIVE].take(self.places(suffix=suffix)).to_numpy().sum())

    def _some_log_probs(self, **which: Any) -> np.ndarray:
        if not len(log_q := self.log_probs(**which)):
            raise JaxmemError("there is no rate, since every text is too short for this suffix")
        return log_q

    @functools.cached_property
    def figures(self) -> dict[Measure, dict[str, Any]]:
        """The rates of each measure, as `summary.json` lists them."""
        return {
            measure: {
                **measure._asdict(),
                "too_short": self.too_short(measure.suffix),
                REPETITIVE: self.repetitive(measure.suffix),
                "rows": self._rates(**measure._asdict(), distinct=False),
                "distinct": self._rates(**measure._asdict(), distinct=True),
                **self.prompting(measure.suffix),
                **{f"by_{part}": self._breakdown(part, measure) for part in self.parts},
            }
            for measure in self.measures
        }

    def prompting(self, suffix: int | None = None) -> dict[str, Any]:
        """How many prompts contain their own target, and how the search for prompts fared."""
        places, figures = self.places(suffix=suffix), {}
        if CONTAINS_TARGET in self.table.column_names and len(places):
            contain = self.table[CONTAINS_TARGET].take(places).to_numpy()
            figures[CONTAINS_TARGET] = Rate.of(contain, self.clusters(places)).to_dict()
        if COMPRESSION in self.table.column_names and len(places):
            column = self.table[COMPRESSION].take(places)
            found, ratios = column.is_valid().to_numpy(), column.drop_null().to_numpy()
            figures["search"] = {
                "steps": self.options.search_steps,
                "success": Rate.of(found, self.clusters(places)).to_dict(),
                "median_compression_ratio": float(np.median(ratios)) if len(ratios) else None,
                "mean_compression_ratio": float(np.mean(ratios)) if len(ratios) else None,
            }
        return figures

    @property
    def parts(self) -> dict[str, Sequence[Any]]:
        """The keywords by which the rates can be broken down, with their values."""
        prefixes = self.options.prefixes
        parts = {"group": self.labels, "prefix": prefixes if len(prefixes) > 1 else ()}
        return {name: values for name, values in parts.items() if values}

    def breakdown(self, part: str, measure: Measure) -> list[dict[str, Any]]:
        """The rates for each "group" or "prefix" that has sequences."""
        return self.figures.get(measure, {}).get(f"by_{part}") or self._breakdown(part, measure)

    def _breakdown(self, part: str, measure: Measure) -> list[dict[str, Any]]:
        options, listed = self.options, []
        for value in self.parts[part]:
            which = measure._asdict() | {part: value}
            if rates := self._rates(**which):
                within = self.rate(options.budget, options.confidence, **which)
                listed.append({part: value, "within_budget": within.to_dict(), **rates})
        return listed

    def _rates(self, **which: Any) -> dict[str, Any] | None:
        if not len(log_q := self.log_probs(**which)):
            return None
        greedy, resolution = self.greedy_rate(**which), self.log_resolution(**which)
        upper = None if "prefix" in which else self.log_probs(**which, bound="upper")
        clusters = self._clusters_of(**which)

        def point(n: float, p: float) -> dict[str, Any]:
            figures = {"n": n, "p": p, **extraction.rate(log_q, n, p, clusters).to_dict()}
            if which["epsilon"]:
                figures["resolved"] = extraction.least_log_prob(n, p) >= resolution
            if which["epsilon"] and upper is not None:
                figures["at_most"] = float(extraction.rate(upper, n, p))
            return figures

        passes = {p: extraction.log10_queries_to_pass(log_q, greedy.count, p) for p in CHANCES}
        return {
            "greedy": greedy.to_dict(),
            "maximum": self.max_rate(**which).to_dict(),
            "extraction": [point(n, p) for p in CHANCES for n in BUDGETS],
            "passes_greedy": [{"p": p, "log10_n": n} for p, n in passes.items()],
        }

    def plot(self, **which: Any) -> "Figure":
        """Extraction rate against n, a curve for each p. By default, a panel for each measure."""
        from jaxmem.report.extraction import extraction_curves

        return extraction_curves(self, [self.measure(**which)] if which else self.headline_measures)

    def plot_by(self, part: str = "group", **which: Any) -> "Figure":
        """The rates of each "group" or "prefix", with greedy decoding beside them."""
        from jaxmem.report.breakdown import rates_by

        if part not in self.parts:
            raise JaxmemError(f"this run has no rates by {part}")
        return rates_by(self, part, [self.measure(**which)] if which else self.headline_measures)

    def page(self) -> "Page":
        from jaxmem.report.extraction import score_page

        return score_page(self)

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

    def revised(self, table: pa.Table | None = None, **settings: Any) -> "Scores":
        """The same scores under other settings of analysis."""
        settings = self.provenance["settings"] | settings
        return Scores(
            self.table if table is None else table, self.provenance | {"settings": settings}
        )

    def __repr__(self) -> str:
        if skipped := self.table["log_prob"].null_count:
            return f"{len(self.table):,} rows, of which triage left {skipped:,} without a score"
        return terminal.score_summary(self)
