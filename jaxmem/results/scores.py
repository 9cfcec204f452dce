"""The result of `jaxmem.score`."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.errors import JaxmemError
from jaxmem.options import ScoreOptions
from jaxmem.report import terminal
from jaxmem.runs import folder
from jaxmem.scoring.decoding import GREEDY, Decoding
from jaxmem.stats import extraction
from jaxmem.stats.rates import Rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHANCES = (0.1, 0.5, 0.9, 0.99)
BUDGETS = (1, 10, 100, 1_000, 10_000, 100_000)


class Measure(NamedTuple):
    """One way of scoring. Scores of different measures are never compared."""

    decoding: str
    suffix: int | None  # None where each row came with its own suffix

    def __str__(self) -> str:
        return f"{self.decoding}, " + (
            f"{self.suffix}-token suffix" if self.suffix else "whole suffix"
        )


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """Extraction probabilities, and the rates that follow from them.

    Methods take `decoding=` and `suffix=` to choose among several (by default, the first given),
    and `distinct=True` to count equal sequences once.
    """

    table: pa.Table
    provenance: dict[str, Any]

    @functools.cached_property
    def options(self) -> ScoreOptions:
        return ScoreOptions.of(self.provenance["settings"])

    @property
    def measures(self) -> list[Measure]:
        suffixes = [None] if self.provenance["data"]["pairs"] else self.options.suffix
        return [Measure(d, suffix) for suffix in suffixes for d in self.options.decoding]

    def measure(self, decoding: str | None = None, suffix: int | None = None) -> Measure:
        wanted = decoding and Decoding.parse(decoding)
        for measure in self.measures:
            if wanted in (None, Decoding.parse(measure.decoding)) and suffix in (
                None,
                measure.suffix,
            ):
                return measure
        known = "; ".join(map(str, self.measures))
        raise JaxmemError(f"no scores for decoding={decoding}, suffix={suffix}; there are: {known}")

    def rows(
        self, decoding: str | None = None, suffix: int | None = None, *, distinct: bool = False
    ) -> pa.Table:
        """The table's rows for one measure, in input order."""
        measure = self.measure(decoding, suffix)
        chosen = pc.field("decoding") == measure.decoding
        if measure.suffix:
            chosen &= pc.field("suffix") == measure.suffix
        rows = self.table.filter(chosen)
        if distinct:
            codes = rows["hash"].combine_chunks().dictionary_encode().indices.to_numpy()
            rows = rows.take(np.unique(codes, return_index=True)[1])
        return rows

    def log_probs(self, **which: Any) -> np.ndarray:
        """log q for each sequence that was long enough, in input order."""
        return self.rows(**which)["log_prob"].to_numpy()

    def log10_queries(self, p: float, **which: Any) -> np.ndarray:
        """log10 of the queries that each sequence needs to appear with probability p."""
        return extraction.log10_queries(self.log_probs(**which), p)

    def rate(self, n: float, p: float, **which: Any) -> Rate:
        """The share of sequences that n queries produce with probability at least p."""
        return extraction.rate(self._some_log_probs(**which), n, p)

    def max_rate(self, **which: Any) -> Rate:
        """The share of sequences that the decoding can produce at all."""
        return extraction.max_rate(self._some_log_probs(**which))

    def greedy_rate(self, **which: Any) -> Rate:
        return self.max_rate(**which | {"decoding": GREEDY.name})

    def too_short(self, suffix: int | None = None) -> int:
        """How many rows are left out of the rates at this suffix length."""
        return self.provenance["data"]["considered"] - len(self.rows(suffix=suffix))

    def _some_log_probs(self, **which: Any) -> np.ndarray:
        if not len(log_q := self.log_probs(**which)):
            raise JaxmemError("there is no rate, since every text is too short for this suffix")
        return log_q

    @functools.cached_property
    def figures(self) -> list[dict[str, Any]]:
        """The rates of each measure, as `summary.json` holds them."""
        return [
            {
                **measure._asdict(),
                "too_short": self.too_short(measure.suffix),
                "rows": self._rates(measure, distinct=False),
                "distinct": self._rates(measure, distinct=True),
            }
            for measure in self.measures
        ]

    def _rates(self, measure: Measure, *, distinct: bool) -> dict[str, Any] | None:
        if not len(log_q := self.log_probs(**measure._asdict(), distinct=distinct)):
            return None
        greedy = self.greedy_rate(suffix=measure.suffix, distinct=distinct)
        passes = {p: extraction.log10_queries_to_pass(log_q, greedy.count, p) for p in CHANCES}
        return {
            "greedy": greedy.to_dict(),
            "maximum": extraction.max_rate(log_q).to_dict(),
            "extraction": [
                {"n": n, "p": p, **extraction.rate(log_q, n, p).to_dict()}
                for p in CHANCES
                for n in BUDGETS
            ],
            "passes_greedy": [
                {"p": p, "log10_n": n if n < np.inf else None} for p, n in passes.items()
            ],
        }

    def plot(self, decoding: str | None = None, suffix: int | None = None) -> "Figure":
        """Extraction rate against n, a curve for each p. By default, a panel for each measure."""
        from jaxmem.report import plots  # matplotlib is slow to import

        measures = [self.measure(decoding, suffix)] if decoding or suffix else self._headline
        panels = {
            str(m): (self._some_log_probs(**m._asdict()), self.greedy_rate(suffix=m.suffix))
            for m in measures
            if len(self.rows(*m)) or len(measures) == 1
        }
        return plots.extraction_curves(panels, CHANCES, self.provenance["model"]["name"])

    @property
    def _headline(self) -> list[Measure]:
        """Greedy stands beside each sampling scheme, so it needs its own place only when alone."""
        return [m for m in self.measures if m.decoding != GREEDY.name] or self.measures

    def save(self, out: str | os.PathLike) -> None:
        """Writes a run folder, which `jaxmem.open_run` reads. Never overwrites a run."""
        with folder.reserve(out) as path:
            self.write(path)

    def write(self, path: Path) -> None:
        summary = {"command": "score", "figures": self.figures, "provenance": self.provenance}
        folder.write_run(path, self.table, summary)
        self.plot().savefig(path / "extraction.png")

    def __repr__(self) -> str:
        figures = dict(zip(self.measures, self.figures, strict=True))
        return "\n\n".join(terminal.extraction_table(str(m), figures[m]) for m in self._headline)
