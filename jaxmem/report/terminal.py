"""The short tables that the launcher prints."""

from collections.abc import Sequence
from typing import Any

from jaxmem.stats.rates import percent

_SHOWN = {(n, p) for n in (1, 100, 10_000) for p in (0.1, 0.9)}


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(f"  {line}" for line in lines)


def with_interval(rate: dict[str, float]) -> str:
    return f"{percent(rate['rate']):>7} ({percent(rate['low'])} to {percent(rate['high'])})"


def power_of_ten(log10: float) -> str:
    """A number that may be outside the range of floats."""
    if 0 <= log10 < 6:
        return f"{10**log10:,.{1 if log10 < 1 else 0}f}".removesuffix(".0")
    exponent, fraction = divmod(log10, 1)
    mantissa, carry = f"{10**fraction:.1e}".split("e")
    return f"{mantissa.removesuffix('.0')}e{int(exponent) + int(carry)}"


def extraction_table(title: str, figures: dict[str, Any]) -> str:
    both = figures["rows"], figures["distinct"]
    if figures["rows"] is None:
        return f"{title}: all {figures['too_short']:,} texts are too short"
    rows, distinct = (each["greedy"]["total"] for each in both)
    table = [
        ["", "rows (95% interval)", "distinct sequences"],
        ["greedy", *(with_interval(each["greedy"]) for each in both)],
    ]
    for rates in zip(*(each["extraction"] for each in both), strict=True):
        if (point := (rates[0]["n"], rates[0]["p"])) in _SHOWN:
            table.append(["p = {1}, n = {0:,}".format(*point), *map(with_interval, rates)])
    table.append(["maximum", *(with_interval(each["maximum"]) for each in both)])
    for passes in zip(*(each["passes_greedy"] for each in both), strict=True):
        if passes[0]["p"] == 0.9:
            ns = ("never" if e["log10_n"] is None else power_of_ten(e["log10_n"]) for e in passes)
            table.append(["p = 0.9 passes greedy at n =", *(f"{n:>7}" for n in ns)])
    counts = f"{rows:,} scored, {distinct:,} distinct, {figures['too_short']:,} too short"
    return f"{title}: {counts}\n{aligned(table)}"
