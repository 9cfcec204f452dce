"""A run's headline figures. Its report, a comparison and a sweep's table all read these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np

from jaxmem.core.decoding import GREEDY
from jaxmem.core.provenance import Provenance
from jaxmem.metrics import EXTRACTION
from jaxmem.stats.rates import Estimate, Rate, Statistic

LOG10_N = np.linspace(0, 10, 101)
TPR_NAMES = {0.001: "tpr_at_0_1_percent", 0.01: "tpr_at_1_percent", 0.05: "tpr_at_5_percent"}
_ROC_FIGURES = ("auc", *TPR_NAMES.values())


class Measure(NamedTuple):
    """One way of scoring. Scores of different measures are never compared."""

    decoding: str
    suffix: int | None  # None where each row came with its own suffix
    epsilon: int  # edits allowed: 0 is verbatim

    @property
    def greedy(self) -> bool:
        return self.decoding == GREEDY.name

    def __str__(self) -> str:
        return self.label(EXTRACTION)

    def label(self, metric: str) -> str:
        """Of a metric on this measure's rows. Only q depends on the decoding and on ε."""
        if metric != EXTRACTION:
            return f"{metric}, {self.suffix_name}"
        return f"{self.decoding}, {self.suffix_name}{self._edits}"

    def score_name(self, metric: str) -> str:
        """The label without the suffix."""
        return f"{self.decoding}{self._edits}" if metric == EXTRACTION else metric

    @property
    def suffix_name(self) -> str:
        return f"{self.suffix}-token suffix" if self.suffix else "whole suffix"

    @property
    def _edits(self) -> str:
        return f", ε = {self.epsilon}" if self.epsilon else ""

    def described(self, metric: str) -> dict[str, Any]:
        """The same, as `summary.json` has it."""
        unused = {} if metric == EXTRACTION else {"decoding": None, "epsilon": None}
        return {"metric": metric, **self._asdict(), **unused}


class MeasureChoice(TypedDict, total=False):
    """The keywords that choose a measure. Each is by default the run's first."""

    decoding: str | None
    suffix: int | None
    epsilon: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Headline:
    """The figures under one measure. `shares` and `details` name a sweep's columns."""

    shares: ClassVar[tuple[str, ...]]  # the first is the main one
    details: ClassVar[tuple[str, ...]]

    measure: Measure
    metric: str = EXTRACTION
    label: str
    part: tuple[str, Any] | None = None  # if it is for one "group" or "prefix" alone
    rules: str | None = None
    verdict: str | None = None
    alpha: float | None = None
    gives_away: bool = False  # whether some prompts contain their targets
    triaged: bool = False
    is_lower_bound: bool = False

    def figures(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of these that it has."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def group(self) -> str | None:
        return self.part[1] if self.part and self.part[0] == "group" else None

    @property
    def value(self) -> float | None:
        return getattr(self, self.shares[0]) if self.shares else None


@dataclass(frozen=True, kw_only=True, eq=False)
class RateHeadline(Headline):
    """It has no figures if every text is too short."""

    shares = ("rate", "greedy", "maximum")
    details = (
        *(f"distinct_{name}" for name in shares),
        "sequences",
        "distinct_sequences",
        "too_short",
    )

    rate: Rate | None = None
    greedy: Rate | None = None
    maximum: Rate | None = None
    distinct_rate: Rate | None = None
    distinct_greedy: Rate | None = None
    distinct_maximum: Rate | None = None
    sequences: int | None = None
    distinct_sequences: int | None = None
    too_short: int | None = None
    curve: np.ndarray | None = None  # the rate at each of LOG10_N


@dataclass(frozen=True, kw_only=True, eq=False)
class MeanHeadline(Headline):
    """A metric without controls, which has no rate."""

    shares = ()
    details = ("metric", "mean", "sequences")

    mean: Statistic
    sequences: int


@dataclass(frozen=True, kw_only=True, eq=False)
class RocHeadline(Headline):
    """A score against controls. It has no rate for which they are too few."""

    shares: ClassVar[tuple[str, ...]] = ()
    details: ClassVar[tuple[str, ...]] = ("metric", "sequences", "controls", *_ROC_FIGURES)

    sequences: int
    controls: int
    auc: Statistic | None = None
    tpr_at_0_1_percent: Estimate | None = None
    tpr_at_1_percent: Estimate | None = None
    tpr_at_5_percent: Estimate | None = None
    is_below_controls: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class CalibrationHeadline(RocHeadline):
    """It has no rates if there are too few controls."""

    shares = ("calibrated_rate", "raw_rate")
    details = (
        "rules",
        "verdict",
        "sequences",
        "controls",
        "alpha",
        "attained_level",
        "memorized",
        "expected_by_chance",
        "discoveries",
        "untested",
        "metric",
        *_ROC_FIGURES,
    )

    controls_needed: int | None  # if there are too few for any claim
    is_certified: bool
    untested: int | None = None  # candidates in strata of length with too few controls
    is_unmatched: bool = False
    calibrated_rate: Estimate | None = None
    raw_rate: Rate | None = None
    attained_level: float | None = None
    memorized: int | None = None
    expected_by_chance: float | None = None
    discoveries: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class CensusHeadline(Headline):
    """It has no figures without a control, and no p-value under published rules."""

    shares = ("coverage", "extractable")
    details = (
        "rules",
        "verdict",
        "alpha",
        "basis",
        "p_value",
        "q_value",
        "log10_threshold",
        "characters",
        "control_characters",
        "passages",
    )

    coverage: float | None = None
    extractable: float | None = None
    basis: str | None = None  # of the p-value: certified or conditional
    p_value: float | None = None
    q_value: float | None = None
    documents_tested: int = 0
    log10_threshold: float | None = None
    characters: int | None = None
    control_characters: int | None = None
    passages: int | None = None


class Summary(NamedTuple):
    """It holds no scores, so a sweep can keep one for each of its cells."""

    headlines: list[Headline]
    provenance: Provenance
