"""What a sweep would do, and the memory that it would need. No weights are fetched."""

import shlex
from dataclasses import dataclass

from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import listed
from jaxmem.core.run_files import PROGRESS, SUMMARY
from jaxmem.report.formatting import abbreviated, aligned, counted, fact_table
from jaxmem.results.cells import Cell, ModelName, Task
from jaxmem.sweeps.grid import Grid, check_files, open_pretrained

_CARD = 80 * 10**9  # bytes on an A100 or an H100
_MOST_CARDS = 64


@dataclass(frozen=True, repr=False, eq=False)
class DryRun:
    grid: Grid
    needs: dict[str, dict[str, str]]  # by model
    states: dict[str, str]  # by cell: finished, begun, to do, or what it lacks

    @classmethod
    def of(cls, grid: Grid) -> "DryRun":
        lacks = {task: _lacks(task) for task in grid.tasks}
        cells = (cell for model in grid.models for cell in grid.cells(model))
        states = {str(cell): lacks[cell.task] or _state(cell) for cell in cells}
        shards = grid.tasks[0].options.model_shards
        return cls(grid, {str(model): _needs(model, shards) for model in grid.models}, states)

    def __repr__(self) -> str:
        grid = self.grid
        needs = fact_table(self.needs)
        needs[0][0] = "model"
        cells = [["model", "data", "procedure", "state"]] + [
            [str(model), cell.task.data, cell.task.procedure, self.states[str(cell)]]
            for model in grid.models
            for cell in grid.cells(model)
        ]
        tasks = [[f"{task}:", task.command, _flags(task)] for task in grid.tasks]
        heading = f"{counted(len(self.states), 'cell')}, in {grid.out}"
        return "\n\n".join([heading, *map(aligned, (cells, tasks, needs))])


def _lacks(task: Task) -> str | None:
    if task.missing:
        return f"needs {task.missing_flags}"
    try:
        check_files(task)
    except (JaxmemError, OSError) as error:
        return str(error)
    return None


def _state(cell: Cell) -> str:
    if (cell.folder / SUMMARY).exists():
        return "finished"
    return "begun" if (cell.folder / PROGRESS).exists() else "to do"


def _flags(task: Task) -> str:
    given = ((name, each) for name, value in task.keywords.items() for each in listed(value))
    return shlex.join(f"--{name}={value}" for name, value in given)


def _needs(checkpoint: ModelName, shards: int | None) -> dict[str, str]:
    from jaxmem.models import sizing
    from jaxmem.models.shards import MODEL

    def reason(error: Exception) -> str:
        return str(error).removeprefix(f"{checkpoint.name}: ")

    try:
        model = open_pretrained(checkpoint, shards)
    except (JaxmemError, OSError) as error:
        return {"here": f"unknown: {reason(error)}"}
    architecture, width = model.architecture, model.weight_bytes
    count = sizing.parameters(architecture)
    try:
        cards = sizing.choose_shards(architecture, width, _MOST_CARDS, _CARD, None)
        on_cards = f"{cards} × {_gigabytes(sizing.needs(architecture, cards, width).total)}"
    except JaxmemError:
        on_cards = "does not fit"
    try:
        here = f"fits, in {counted(model.mesh.shape[MODEL], 'shard')}"
    except JaxmemError as error:
        here = reason(error)
    return {
        "parameters": abbreviated(count),
        "weights": _gigabytes(width * count),
        "on a CPU": _gigabytes(4 * count),
        "on 80 GB devices": on_cards,
        "here": here,
    }


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
