"""`jaxmem.sweep`."""

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jaxmem
from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.core.names import escaped
from jaxmem.core.run_files import SWEEP
from jaxmem.models.pretrained import Pretrained
from jaxmem.models.sizing import parameters
from jaxmem.results.sweep import Outcome, Sweep
from jaxmem.runs.outputs import check_free
from jaxmem.sweeps.config import SweepConfig, read_config
from jaxmem.sweeps.dry_run import DryRun
from jaxmem.sweeps.grid import Cell, Grid


def sweep(
    config: SweepConfig = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike | None = None,
    rules: str | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> Sweep | DryRun:
    """Runs every model on every data set under every procedure, each in its own run folder.

    Finished cells are only read. A cell that fails is listed in the result's `failures`, and the
    others still run.

    Args:
        config: a file with `get_config()`, a `ConfigDict` or a dict. By default, a small sweep.
        overrides: values by dotted name, such as `{"data.enron": "emails.jsonl"}`.
        out: takes the place of the config's own.
        rules: "guarded" or "published", for every calibrate and census cell.
        dry_run: returns the plan, for which only the models' configs are fetched.
        progress: whether to name each cell, and show its progress bar.
    """
    overrides = dict(overrides or {})
    for name, value in (("out", out), ("options.rules", rules)):
        if value and name in overrides:
            raise JaxmemError(f"{name} is given twice: by itself, and as an override")
    if out:
        overrides["out"] = out
    grid = Grid.of(read_config(config, overrides), rules)
    if dry_run:
        return DryRun.of(grid)
    ready, left_out = grid.with_paths()
    hosts.on_first(lambda: check_free(grid.out, SWEEP))
    outcomes = [
        outcome
        for model in ready.models
        for outcome in _run_model(ready.cells(model), progress and hosts.is_first())
    ]
    result = Sweep(grid.out, outcomes, left_out)
    hosts.on_first(result.write)
    return result


def _run_model(cells: list[Cell], progress: bool) -> Iterator[Outcome]:
    """The weights load when a cell first needs them, and go before the next model's come."""
    models: dict[int | None, Pretrained] = {}
    for cell in cells:
        if progress:
            print(escaped(str(cell)), file=sys.stderr)
        outcome = _run_cell(cell, models, progress)
        if progress and outcome.error:
            print(f"Failed: {outcome.error}", file=sys.stderr)
        yield outcome
    models.clear()
    gc.collect()


def _run_cell(cell: Cell, models: dict[int | None, Pretrained], progress: bool) -> Outcome:
    task, shards, fault = cell.task, cell.task.options.model_shards, None
    try:
        task.check_files()
        if shards not in models:
            models.clear()
            models[shards] = cell.model.open(shards)
    except (JaxmemError, OSError) as error:
        fault = _message(error)
    # One host may lack a file that the others have.
    if fault := next(filter(None, hosts.gather(fault, "readiness")), None):
        return Outcome.failure(cell, fault)

    try:
        run = getattr(jaxmem, task.command)(
            models[shards], **task.inputs, out=cell.folder, progress=progress, **task.keywords
        )
        return Outcome.of(cell, run, parameters(models[shards].architecture))
    except Exception as error:
        if hosts.count() > 1 and not _is_refusal(error):
            raise  # the others may be in the middle of a step, and cannot be told to leave it
        return Outcome.failure(cell, _message(error))


def _is_refusal(error: BaseException) -> bool:
    """Whether jaxmem itself turned the input down, as it then did on every host."""
    return isinstance(error, JaxmemError) and (not error.__cause__ or _is_refusal(error.__cause__))


def _message(error: Exception) -> str:
    if isinstance(error, JaxmemError):
        return escaped(str(error).strip())
    return f"{type(error).__name__}: {first_line(error)}"
