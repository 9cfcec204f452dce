"""Reads a run folder back."""

import os
from typing import Any

from jaxmem.results.calibration import Calibration
from jaxmem.results.census import Census
from jaxmem.results.result import RunResult
from jaxmem.results.scores import Scores
from jaxmem.runs.folder import is_run, read_run

_KINDS: dict[str, type[Scores | Calibration | Census]] = {
    kind.command: kind for kind in (Scores, Calibration, Census)
}


def open_run(folder: str | os.PathLike) -> Scores | Calibration | Census:
    """The `Scores`, `Calibration` or `Census` that a run folder holds. Needs no model, and no JAX.

    Args:
        folder: the `out` of a finished run, on this machine or in a bucket.

    Example:
        >>> texts = ["Permission is hereby granted, free of charge, to any person obtaining a copy"]
        >>> _ = jaxmem.score("EleutherAI/pythia-70m", texts, prefix=8, suffix=6, out="run")
        >>> jaxmem.open_run("run").max_rate().count
        1
    """
    tables, summary = read_run(folder)
    return _KINDS[summary["command"]].restore(tables, summary)


def as_run(data: Any) -> RunResult | None:
    """The finished run that `data` is or names, or None if it is data to be scored."""
    if isinstance(data, RunResult):
        return data
    return open_run(data) if isinstance(data, str | os.PathLike) and is_run(data) else None
