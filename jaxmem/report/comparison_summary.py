"""A comparison as a table and its notes, for the terminal and for the page."""

from typing import TYPE_CHECKING

from jaxmem.report import statements
from jaxmem.report.formatting import TextTable, aligned, probability, wrapped
from jaxmem.stats.rates import Estimate, percent

if TYPE_CHECKING:
    from jaxmem.results.comparison import Comparison


def rows(comparison: "Comparison") -> TextTable:
    table = [["run", "measure", comparison.quantity, "paired difference from the first run"]]
    for each in comparison.entries:
        value = repr(each.value) if isinstance(each.value, Estimate) else percent(each.value)
        if each.lower_bound:
            value = f"at least {value} (triaged, so not paired)"
        if each.verdict:
            value += f", {each.verdict}"
        difference = "" if each.difference is None else repr(each.difference)
        if each.log_common_threshold is not None:
            difference += f" at τ = {probability(each.log_common_threshold)}"
        table.append([comparison.titles[each.run], each.measure, value, difference])
    return table


def notes(comparison: "Comparison") -> list[str]:
    scores = next(iter(comparison.scores.values()))
    listed = [statements.extractable_means(scores.options)]
    if comparison.rules and scores.data["unit"] == "window":
        listed.append(statements.rules_of_a_census(comparison.rules))
    elif comparison.rules:
        listed.append(statements.rules_of_a_test(comparison.rules))
    return listed


def summary(comparison: "Comparison") -> str:
    return f"{aligned(rows(comparison))}\n\n{wrapped(' '.join(notes(comparison)))}"
