"""`jaxmem sweep`."""

import gc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from jaxmem.commands import calibrate, census, score
from jaxmem.commands.command import Command, described_fields, show, takes
from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.core.fields import Options, argument, option
from jaxmem.core.names import escaped
from jaxmem.core.run_files import SWEEP
from jaxmem.results.cells import Cell
from jaxmem.results.result import RunResult
from jaxmem.results.sweep import Outcome, Sweep
from jaxmem.runs.outputs import check_free
from jaxmem.study.arguments import PROGRESS_BAR, Folder
from jaxmem.study.notices import say
from jaxmem.sweeps.config import SweepConfig, parse_overrides, read_config
from jaxmem.sweeps.dry_run import DryRun
from jaxmem.sweeps.grid import Grid, check_files, open_pretrained

if TYPE_CHECKING:
    from jaxmem.models.pretrained import Pretrained

CALLS = {
    "score": score.ScoreCall,
    "calibrate": calibrate.CalibrateCall,
    "census": census.CensusCall,
}
_FUNCTIONS: dict[str, Callable[..., RunResult]] = {
    "score": score.score,
    "calibrate": calibrate.calibrate,
    "census": census.census,
}


@dataclass
class SweepCall(Options):
    subject = "sweep"
    config: SweepConfig = argument(
        "A file with get_config(); in Python, also a ConfigDict or a dict. By default, three "
        "small Pythias."
    )
    overrides: Mapping[str, Any] | None = argument(
        "Values by dotted name, such as data.enron.", flag=None
    )
    _: KW_ONLY
    out: Folder | None = argument("The folder to write, in place of the config's.")
    progress: bool = argument(PROGRESS_BAR, False, flag=None)
    rules: Literal["guarded", "published"] | None = option(
        None, "Those of every calibrate and census cell, whatever the config says."
    )
    dry_run: bool = option(False, "Give the plan and its memory needs. No weights are fetched.")


@takes(SweepCall)
def sweep(call: SweepCall) -> Sweep | DryRun:
    """Runs every model on every data set under every procedure, each in its own run folder.

    Finished cells are only read. A cell that fails is listed in the result's `failures`, and the
    others still run.

    Example:
        >>> config = {"models": "EleutherAI/pythia-70m", "data": {"licence": "candidates.jsonl"}}
        >>> result = jaxmem.sweep(config, {"options.prefix": 16, "options.suffix": 8}, out="grid")
        >>> result.rows[0]["measure"]
        'top_k=40, 8-token suffix'
    """
    overrides = dict(call.overrides or {})
    for name, value in (("out", call.out), ("options.rules", call.rules)):
        if value and name in overrides:
            raise JaxmemError(f"{name} is given twice: by itself, and as an override")
    if call.out:
        overrides["out"] = call.out
    grid = Grid.of(read_config(call.config, overrides), CALLS, call.rules)
    if call.dry_run:
        return DryRun.of(grid)
    ready, left_out = grid.with_paths()
    hosts.on_first(lambda: check_free(grid.out, SWEEP))
    outcomes = [
        each for model in ready.models for each in _run_model(ready.cells(model), call.progress)
    ]
    result = Sweep(grid.out, outcomes, left_out)
    hosts.on_first(result.write)
    return result


def _run_model(cells: list[Cell], progress: bool) -> Iterator[Outcome]:
    """The weights load when a cell first needs them, and go before the next model's come."""
    models: dict[int | None, Pretrained] = {}
    for cell in cells:
        say(str(cell), progress)
        outcome = _run_cell(cell, models, progress)
        if outcome.error:
            say(f"Failed: {outcome.error}", progress)
        yield outcome
    models.clear()
    gc.collect()


def _run_cell(cell: Cell, models: dict[int | None, "Pretrained"], progress: bool) -> Outcome:
    from jaxmem.models.sizing import parameters

    task, shards, fault = cell.task, cell.task.options.model_shards, None
    try:
        check_files(task)
        # A reference model is loaded first, and must not find the last cell's weights.
        if shards not in models or "reference" in task.keywords:
            models.clear()
            gc.collect()
            models[shards] = open_pretrained(cell.model, shards)
    except (JaxmemError, OSError) as error:
        fault = _message(error)
    # One host may lack a file that the others have.
    if fault := next(filter(None, hosts.gather(fault, "readiness")), None):
        return Outcome(cell, error=fault)

    try:
        run = _FUNCTIONS[task.command](
            models[shards], **task.inputs, out=cell.folder, progress=progress, **task.keywords
        )
        headlines, provenance = run.summary()
        return Outcome(cell, headlines, parameters(models[shards].architecture), provenance)
    except Exception as error:
        if hosts.count() > 1 and not _is_refusal(error):
            raise  # the others may be in the middle of a step, and cannot be told to leave it
        return Outcome(cell, error=_message(error))


def _is_refusal(error: BaseException) -> bool:
    """Whether jaxmem itself turned the input down, as it then did on every host."""
    return isinstance(error, JaxmemError) and (not error.__cause__ or _is_refusal(error.__cause__))


def _message(error: Exception) -> str:
    if isinstance(error, JaxmemError):
        return escaped(str(error).strip())
    return f"{type(error).__name__}: {first_line(error)}"


def _sweep(*arguments: str, config: str | None = None, **given: Any) -> None:
    result = sweep(config, parse_overrides(arguments), progress=True, **given)
    if isinstance(result, DryRun):
        show(result)
        return
    show(result, str(result.out))
    if result.failures:
        raise JaxmemError(f"{len(result.failures)} of {len(result.outcomes)} cells failed")


COMMAND = Command(
    _sweep,
    "Run a grid of models, data sets and procedures. A flag such as --config.data.NAME=PATH, "
    "--config.models=M or --config.options.sample=N overrides a field of the config.",
    described_fields(SweepCall),
    passed_on=("--config.", "--noconfig."),
)
