"""What a sweep would do, and the memory that it would need. No weights are fetched."""

import shlex
from dataclasses import dataclass

from jaxmem.errors import JaxmemError
from jaxmem.models.decoder import Decoder
from jaxmem.models.pretrained import Pretrained
from jaxmem.report import terminal, words
from jaxmem.runs.folder import PROGRESS, SUMMARY
from jaxmem.sweeps.checkpoints import Checkpoint, abbreviated
from jaxmem.sweeps.config import listed
from jaxmem.sweeps.grid import Cell, Grid, Task


def parameters(model: Pretrained) -> int:
    return sum(weight.size for weight in Decoder(model.architecture).weights().values())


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
        return cls(grid, {str(model): _needs(model, grid) for model in grid.models}, states)

    def __repr__(self) -> str:
        grid = self.grid
        needs = terminal.side_by_side(self.needs)
        needs[0][0] = "model"
        cells = [["model", "data", "procedure", "state"]] + [
            [str(model), cell.task.data, cell.task.procedure, self.states[str(cell)]]
            for model in grid.models
            for cell in grid.cells(model)
        ]
        tasks = [[f"{task}:", task.command, _flags(task)] for task in grid.tasks]
        heading = f"{words.counted(len(self.states), 'cell')}, in {grid.out}"
        return "\n\n".join([heading, *map(terminal.aligned, (cells, tasks, needs))])


def _lacks(task: Task) -> str | None:
    if task.missing:
        return f"needs {task.missing_flags}"
    try:
        task.check_files()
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


def _needs(checkpoint: Checkpoint, grid: Grid) -> dict[str, str]:
    try:
        model = checkpoint.open(None)
    except (JaxmemError, OSError) as error:
        return {"note": f"unknown: {str(error).removeprefix(f'{checkpoint.name}: ')}"}
    return {"parameters": abbreviated(parameters(model))}
