"""Reads a run folder back."""

import os

from jaxmem.results.scores import Scores
from jaxmem.runs.folder import read_run


def open_run(folder: str | os.PathLike) -> Scores:
    """The result that a run folder holds. Needs neither the model nor JAX."""
    table, summary = read_run(folder)
    return Scores(table, summary["provenance"])
