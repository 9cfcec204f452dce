"""Whether a table of format version 1, whose summary has no checksum, is that summary's own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmem.stats import extraction
from jaxmem.stats.census import LOG_10, HeatMap

Checks = Iterator[bool]


def agrees_with_summary(table: pa.Table, summary: dict[str, Any]) -> bool:
    """Works out again the figures that follow from the scores alone."""
    try:
        table.validate(full=True)
        return all(_checks(table, summary))
    except (LookupError, TypeError, ValueError, pa.ArrowException):  # such as a missing column
        return False


def _checks(table: pa.Table, summary: dict[str, Any]) -> Checks:
    settings = summary["provenance"]["settings"]
    epsilon = settings.get("epsilon") or 0  # that of the column log_prob
    yield _queries_follow(table, settings["confidence"])
    yield ("group" in table.column_names) == ("groups" in summary)
    if "groups" not in summary:
        yield from _rates(table, summary["figures"], epsilon)
        return

    kept, start = [], 0
    for group in summary["groups"]:
        rows = table.slice(start, group["rows"])
        start += group["rows"]
        yield set(group["columns"]) <= set(table.column_names)
        yield pc.unique(rows["group"]).to_pylist() == [group["role"]]
        kept.append(rows.filter(rows["removed"].is_null()))
    yield start == len(table)

    if "pairs" in summary:
        measures = len(summary["figures"]) // len(summary["pairs"])
        for place, figures in enumerate(summary["figures"]):
            if figures["epsilon"] == epsilon:
                yield from _coverage(kept[summary["pairs"][place // measures][0]], figures)
        return
    yield from _rates(kept[0], summary["extraction"], epsilon)
    for figures in (each for each in summary["figures"] if each["epsilon"] == epsilon):
        best = [row["log_prob"] for row in figures["top_controls"]]
        yield bool(np.isin(best, _measured(kept[1], figures)["log_prob"]).all())


def _queries_follow(table: pa.Table, confidence: float) -> bool:
    """Each score is stored twice, once as the queries that it needs."""
    log_q = table["log_prob"].fill_null(-np.inf).to_numpy()
    stored = table["log10_queries"].fill_null(np.inf).to_numpy()
    return np.allclose(extraction.log10_queries(log_q, confidence), stored, rtol=1e-12, atol=1e-12)


def _measured(table: pa.Table, figures: dict[str, Any]) -> pa.Table:
    rows = table.filter(pc.field("decoding") == figures["decoding"])
    return rows.filter(pc.field("suffix") == figures["suffix"]) if figures["suffix"] else rows


def _rates(table: pa.Table, listed: list[dict[str, Any]], epsilon: int) -> Checks:
    for figures in (each for each in listed if each["epsilon"] == epsilon):
        rows, rates = _measured(table, figures), figures["rows"]
        if rates is None:
            yield len(rows) == 0
            continue
        log_q = rows["log_prob"].to_numpy()
        yield len(rows) == rates["maximum"]["total"]
        yield len(pc.unique(rows["hash"])) == figures["distinct"]["maximum"]["total"]
        yield extraction.max_rate(log_q).count == rates["maximum"]["count"]
        for point in rates["extraction"]:
            yield extraction.is_extractable(log_q, point["n"], point["p"]).sum() == point["count"]
        for point in rates["passes_greedy"]:
            found = extraction.log10_queries_to_pass(log_q, rates["greedy"]["count"], point["p"])
            yield bool(np.isclose(found, np.inf if point["log10_n"] is None else point["log10_n"]))


def _coverage(table: pa.Table, figures: dict[str, Any]) -> Checks:
    rows = _measured(table, figures)
    yield len(rows) == figures["windows"]
    yield set(pc.unique(rows["id"]).to_pylist()) <= {figures["document"]}
    rows = rows.filter(rows["log_prob"].is_valid())
    start, end, log_q = (rows[name].to_numpy() for name in ("start", "end", "log_prob"))
    curve, heat = figures["coverage_curve"], HeatMap.paint(start, end, log_q, figures["characters"])
    yield np.allclose(
        heat.coverage(np.multiply(curve["log10_threshold"], LOG_10)), curve["coverage"]
    )
    yield bool(np.isin([each["log_prob"] for each in figures.get("passages", ())], log_q).all())
