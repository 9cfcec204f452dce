"""Reads a run folder back."""

import os
from typing import Any

from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.groups import restore_groups
from jaxmem.results.scores import PLAIN_INTERVALS, Scores
from jaxmem.runs.folder import is_run, read_run

RunResult = Scores | Calibration | Census


def open_run(folder: str | os.PathLike) -> RunResult:
    """The result that a run folder holds. Needs neither the model nor JAX."""
    table, summary = read_run(folder)
    if summary["format_version"] == 1:  # its figures may have been cited, so they stay as they were
        for each in summary.get("groups", [summary]):
            each["provenance"][PLAIN_INTERVALS] = True
    if summary["command"] == Scores.command:
        return Scores(table.drop_columns("log10_queries"), summary["provenance"])
    groups = restore_groups(table, summary["groups"])
    if summary["command"] == Census.command:
        return Census(tuple(groups), tuple(map(tuple, summary["pairs"])))
    return Calibration(groups[0], groups[1], summary["alpha"], summary["blind_baseline"])


def as_run(data: Any) -> RunResult | None:
    """The finished run that `data` is or names, or None if it is data to be scored."""
    if isinstance(data, RunResult):
        return data
    return open_run(data) if isinstance(data, str | os.PathLike) and is_run(data) else None
