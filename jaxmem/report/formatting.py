"""Numbers, names and tables as text."""

import math
import textwrap
from collections.abc import Sequence

from jaxmem.core.names import escaped
from jaxmem.metrics import EXTRACTION
from jaxmem.stats.census import LOG_10
from jaxmem.stats.rates import Estimate, Statistic, number, percent

TextTable = list[list[str]]  # the first row is the header


def wrapped(text: str) -> str:
    return textwrap.fill(text, 96, break_on_hyphens=False, break_long_words=False)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def power_of_ten(log10: float) -> str:
    """A number that may be outside the range of floats."""
    if math.isinf(log10):
        return "0" if log10 < 0 else "never"
    if -2 <= log10 < 6:
        return f"{10**log10:.2g}" if log10 < 1 else f"{10**log10:,.0f}"
    exponent, fraction = divmod(log10, 1)
    mantissa, carry = f"{10**fraction:.1e}".split("e")
    return f"{mantissa.removesuffix('.0')}e{int(exponent) + int(carry)}"


def probability(log_q: float) -> str:
    return power_of_ten(log_q / LOG_10)


def shown_score(value: float, metric: str) -> str:
    """q as a probability, from its logarithm. Any other metric as it is."""
    return probability(value) if metric == EXTRACTION else f"{value:.4g}"


def shown_p(p: float) -> str:
    """Two digits, rounded up, so that it never looks smaller than it is."""
    unit = 10.0 ** (math.floor(math.log10(p)) - 1)
    shown = math.ceil(p / unit - 1e-9) * unit
    return f"{shown:.2g}" if shown >= 1e-4 else power_of_ten(math.log10(shown))


def rounded_up(count: int) -> int:
    """To two digits."""
    unit = 10 ** max(len(str(count)) - 2, 0)
    return -(-count // unit) * unit


def shown_count(count: float) -> str:
    return f"{count:.2g}" if count < 10 else f"{count:,.0f}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shown_label(text: str, most: int = 40) -> str:
    """A user's value, on one line and with nothing that a terminal would obey."""
    text = escaped(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def with_interval(estimate: Estimate) -> str:
    shown = number if isinstance(estimate, Statistic) else percent
    return f"{shown(estimate)} (95% interval {shown(estimate.low)} to {shown(estimate.high)})"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(f"  {line}" for line in lines)


def fact_table(facts: dict[str, dict[str, str]]) -> TextTable:
    """A row for each measure, and a column for each fact that any of them has."""
    fullest_first = sorted(facts.values(), key=len, reverse=True)
    names = list(dict.fromkeys(name for each in fullest_first for name in each))
    rows = ([measure, *(each.get(name, "") for name in names)] for measure, each in facts.items())
    return [["measure", *names], *rows]


def abbreviated(count: float) -> str:
    """A number of parameters, as in 70.4M or 6.86B."""
    units = ((1e9, "B"), (1e6, "M"), (1e3, "K"))
    size, unit = next(((size, unit) for size, unit in units if count >= 0.9995 * size), (1, ""))
    return f"{count / size:.3g}{unit}"


def stacked(tables: dict[str, TextTable]) -> TextTable:
    """One table from several with the same header."""
    first, *others = tables.values()
    if not others:
        return first
    rows = ([measure, *row] for measure, table in tables.items() for row in table[1:])
    return [["measure", *first[0]], *rows]
