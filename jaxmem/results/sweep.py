"""The result of `jaxmem.sweep`: the figures of all its cells, without their scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxmem.core.names import escaped, public_names, without_folders
from jaxmem.core.provenance import Provenance
from jaxmem.core.run_files import SWEEP, TABLE
from jaxmem.results.cells import Cell
from jaxmem.results.result import Shown
from jaxmem.results.summary import Headline
from jaxmem.runs.folder import locked
from jaxmem.runs.outputs import publishing

_PATIENCE = 120  # seconds: sweeps of other models may share the folder, and end together
_WITHHELD = "Not recorded, since it may quote the data. Repeat the command to see it."


@dataclass(frozen=True, eq=False)
class Outcome:
    cell: Cell
    lines: Sequence[Headline] = ()
    parameters: int | None = None
    provenance: Provenance | None = None
    error: str | None = None

    @property
    def fingerprint(self) -> str | None:
        return self.provenance["model"]["fingerprint"] if self.provenance else None

    def public(self, model: str, data: str) -> "Outcome":
        """Under these names, and with only an error that is about the model."""
        cell, error = self.cell, self.error
        if error and error.startswith(about := escaped(f"{cell.model.name}: ")):
            error = f"{model}: {without_folders(error.removeprefix(about))}"
        elif error:
            error = _WITHHELD
        cell = replace(
            cell, model=replace(cell.model, alias=model), task=replace(cell.task, data=data)
        )
        return replace(self, cell=cell, error=error)


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Shown):
    """Each cell is a run folder, which `jaxmem.open_run` reads."""

    kind = "sweep"
    out: Path
    outcomes: list[Outcome]
    left_out: Sequence[str] = ()  # the data sets that had no path

    @property
    def failures(self) -> dict[str, str]:
        """What went wrong, by the name of the cell."""
        return {str(each.cell): each.error for each in self.outcomes if each.error}

    @property
    def same_weights(self) -> list[list[str]]:
        """The groups of models or revisions that have one fingerprint."""
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for each in self.outcomes:
            if each.fingerprint:
                names[each.fingerprint][str(each.cell.model)] = None
        return [list(group) for group in names.values() if len(group) > 1]

    @property
    def warnings(self) -> list[str]:
        twins = (" and ".join(group) for group in self.same_weights)
        warnings = [f"{each} have the same weights. Is one mislabelled?" for each in twins]
        if self.left_out:
            warnings.append(f"Left out for want of a path: {', '.join(self.left_out)}.")
        return warnings

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `table.csv`, but with whole paths and errors. None fills the gaps."""
        return self._report("table").table_rows(self)

    def public(self) -> "Sweep":
        """As the page and the table show it, which are made to be shared."""
        models = public_names(each.cell.model.name for each in self.outcomes)
        data = public_names(each.cell.task.data for each in self.outcomes)
        outcomes = list(map(Outcome.public, self.outcomes, models, data))
        return Sweep(self.out, outcomes, public_names(self.left_out))

    def page(self) -> Any:
        return self._report("page").page(self.public())

    def write(self) -> None:
        with locked(self.out, _PATIENCE), publishing(self.out, SWEEP) as scratch:
            self._report("table").write_table(self.public(), scratch / TABLE)
            self.page().write(scratch)
