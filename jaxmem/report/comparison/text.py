"""A comparison as a table and its notes, for the terminal and for the page."""

from jaxmem.report.formatting import TextTable, aligned, probability, wrapped
from jaxmem.report.statements import RULES, extractable_means
from jaxmem.results.comparison import Comparison
from jaxmem.stats.rates import Estimate, percent


def comparison_rows(comparison: Comparison) -> TextTable:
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


def comparison_notes(comparison: Comparison) -> list[str]:
    first = next(iter(comparison.runs.values()))
    notes = [extractable_means(first.groups[0].scores.options)]
    return [*notes, RULES[first.command][first.rules]] if first.rules else notes


def text(comparison: Comparison) -> str:
    notes = " ".join(comparison_notes(comparison))
    return f"{aligned(comparison_rows(comparison))}\n\n{wrapped(notes)}"
