"""The short tables that the launcher prints. The page shows some of them too."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxmem.options import ScoreOptions
from jaxmem.report.words import (
    blind_verdict,
    label,
    power_of_ten,
    probability,
    prompting,
    within_budget,
)
from jaxmem.stats.conformal import controls_needed
from jaxmem.stats.rates import Estimate, percent

if TYPE_CHECKING:
    from jaxmem.results.calibration import Calibration, Stratum
    from jaxmem.results.comparison import Comparison
    from jaxmem.results.scores import Measure, Scores

Rows = list[list[str]]

_SHOWN = {(n, p) for n in (1, 100, 10_000) for p in (0.1, 0.9)}
_MOST_GROUPS = 30


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(f"  {line}" for line in lines)


def side_by_side(facts: dict[str, dict[str, str]]) -> Rows:
    """A row for each measure, and a column for each fact that any of them has."""
    names = list(
        dict.fromkeys(n for each in sorted(facts.values(), key=len, reverse=True) for n in each)
    )
    rows = ([measure, *(each.get(name, "") for name in names)] for measure, each in facts.items())
    return [["measure", *names], *rows]


def _rate(rate: dict[str, Any]) -> str:
    shown = f"{percent(rate['rate']):>7} ({percent(rate['low'])} to {percent(rate['high'])})"
    return shown if rate.get("resolved", True) else f"{shown} or more: unresolved"


def point(n: float, p: float) -> str:
    return f"p = {p:g}, n = {power_of_ten(math.log10(n))}"


def extraction_rows(figures: dict[str, Any]) -> Rows:
    both = figures["rows"], figures["distinct"]
    table = [
        ["", "rows (95% interval)", "distinct sequences"],
        ["greedy", *(_rate(each["greedy"]) for each in both)],
    ]
    for rates in zip(*(each["extraction"] for each in both), strict=True):
        if (at := (rates[0]["n"], rates[0]["p"])) in _SHOWN:
            table.append([point(*at), *map(_rate, rates)])
    table.append(["maximum", *(_rate(each["maximum"]) for each in both)])
    for passes in zip(*(each["passes_greedy"] for each in both), strict=True):
        if passes[0]["p"] == 0.9:
            queries = (f"{power_of_ten(each['log10_n']):>7}" for each in passes)
            table.append(["p = 0.9 passes greedy at n =", *queries])
    return table


def extraction_counts(figures: dict[str, Any]) -> str:
    if figures["rows"] is None:
        return f"all {figures['too_short']:,} texts are too short"
    rows, distinct = (figures[kind]["greedy"]["total"] for kind in ("rows", "distinct"))
    return f"{rows:,} scored, {distinct:,} distinct, {figures['too_short']:,} too short"


def extraction_table(title: str, figures: dict[str, Any]) -> str:
    table = f"\n{aligned(extraction_rows(figures))}" if figures["rows"] else ""
    return f"{title}: {extraction_counts(figures)}{table}"


def part_name(part: str, options: ScoreOptions) -> str:
    return label(options.group_by or "") if part == "group" else "prefix length"


def breakdown_rows(scores: "Scores", part: str, measure: "Measure") -> Rows:
    options = scores.options
    budget = point(options.budget, options.confidence)
    rows = [[part_name(part, options), "scored", "greedy", budget, "maximum"]]
    for each in scores.breakdown(part, measure):
        rates = (_rate(each[name]) for name in ("greedy", "within_budget"))
        scored, most = f"{each['greedy']['total']:,}", percent(each["maximum"]["rate"])
        rows.append([label(str(each[part])), scored, *rates, most])
    return rows


def _first_groups(rows: Rows) -> str:
    more = len(rows) - 1 - _MOST_GROUPS
    return aligned(rows[: _MOST_GROUPS + 1]) + f"\n  {more:,} more are in summary.json" * (more > 0)


def _breakdowns(scores: "Scores", measure: "Measure") -> list[str]:
    parts = scores.parts if scores.parts and len(scores.places(*measure)) else ()
    return [_first_groups(breakdown_rows(scores, part, measure)) for part in parts]


def score_summary(scores: "Scores") -> str:
    parts = []
    for measure in scores.headline_measures:
        figures = scores.figures[measure]
        parts += [extraction_table(str(measure), figures), *_breakdowns(scores, measure)]
        parts += [textwrap.fill(each, 96) for each in prompting(figures)]
    return "\n\n".join(parts)


def stratum_facts(stratum: "Stratum") -> dict[str, str]:
    test, before = stratum.test, stratum.before_removals
    facts = {"candidates / controls": f"{len(test.candidates):,} / {len(test.controls):,}"}
    if test.has_rates:
        threshold = probability(test.log_threshold)
        if len(before.controls) > len(test.controls) and not test.greedy:
            threshold += f" ({probability(before.log_threshold)} before removals)"
        certified = "none" if test.certified_level is None else percent(test.certified_level)
        facts |= {
            "threshold τ": threshold,
            "level certified / attained": f"{certified} / {percent(test.attained_level)}",
            "raw rate": Estimate.__repr__(test.raw_rate),
            "calibrated rate": repr(test.calibrated_rate),
        }
    claims = f"{test.memorized.sum():,} ({stratum.extractable:,} extractable)"
    unmet = f"no claim: α = {test.alpha:g} needs {controls_needed(test.alpha):,} controls"
    return facts | {"memorized": claims if test.rank else unmet}


def group_test_rows(stratum: "Stratum", name: str) -> Rows:
    rows = [[name, "candidates", "controls", "raw rate", "calibrated rate", "memorized"]]
    for group, test in stratum.by_group.items():
        sizes = (f"{len(each):,}" for each in (test.candidates, test.controls))
        rates = [percent(test.raw_rate), repr(test.calibrated_rate)] if test.has_rates else ["", ""]
        claims = f"{test.memorized.sum():,}" if test.rank else "too few controls"
        rows.append([label(group), *sizes, *rates, claims])
    return rows


def prompt_notes(calibration: "Calibration", measure: "Measure") -> list[str]:
    figures = calibration.prompting(measure.suffix)
    notes = [
        sentence
        for name, by_role in figures.items()
        for role, value in by_role.items()
        for sentence in prompting({name: value}, role)
    ]
    # Such prompts draw out unseen text too, and these two rates show how much.
    if notes and (rates := calibration.within_budget(measure)):
        shares = " and ".join(f"{percent(rate)} of the {role}s" for role, rate in rates.items())
        budget = within_budget(calibration.candidates.scores.options)
        notes.append(f"Before calibration, {shares} come out {budget} ({measure}).")
    return notes


def calibration_summary(calibration: "Calibration") -> str:
    scores, parts = calibration.candidates.scores, []
    for each in calibration.strata:
        parts.append(f"{each}\n{aligned(list(stratum_facts(each).items()))}")
        if each.has_group_rates:
            parts.append(_first_groups(group_test_rows(each, part_name("group", scores.options))))
    for measure in scores.headline_measures if scores.parts else ():
        tables = _breakdowns(calibration.candidates.kept, measure)
        parts += [f"{measure}: candidates, not calibrated\n{table}" for table in tables]
    for suffix in dict.fromkeys(each.suffix for each in scores.measures):
        leading = next(each for each in scores.headline_measures if each.suffix == suffix)
        if said := prompt_notes(calibration, leading):
            parts.append(textwrap.fill(" ".join(said), 96))
    short = (f"{g.scores.too_short():,} {g.role}s" for g in calibration.groups)
    notes = f"Too short: {', '.join(short)}. Removed: {len(calibration.removals):,}."
    return "\n\n".join(
        [*parts, notes, textwrap.fill(blind_verdict(calibration.blind_baseline), 96)]
    )


def comparison_rows(comparison: "Comparison") -> Rows:
    rows = [["run", "measure", comparison.quantity, "paired difference from the first run"]]
    for run, measure, value, difference, lower_bound in comparison.entries:
        shown = repr(value) if isinstance(value, Estimate) else percent(value)
        shown = f"at least {shown} (triaged, so not paired)" if lower_bound else shown
        rows.append([run, measure, shown, "" if difference is None else repr(difference)])
    return rows
