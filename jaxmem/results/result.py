"""What all results have in common."""

import abc
import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import pyarrow as pa

from jaxmem.results.differences import Pairable
from jaxmem.results.groups import Group
from jaxmem.results.summary import Headline, Summary
from jaxmem.runs.folder import StoredRows, read_run, reserve, write_run
from jaxmem.runs.outputs import publishing


class Shown:
    """Hands `repr`, plots and pages to the package of its `kind` in `jaxmem.report`.

    That is the only way up from this layer. It is taken late, since matplotlib is slow to load.
    """

    kind: ClassVar[str]

    def _report(self, module: Literal["text", "table", "plots", "page"]) -> Any:
        return importlib.import_module(f"jaxmem.report.{self.kind}.{module}")

    def __repr__(self) -> str:
        return self._report("text").text(self)


class Result(Shown, abc.ABC):
    command: ClassVar[str]

    @abc.abstractmethod
    def stored(self) -> tuple[StoredRows | None, dict[str, Any]]:
        """The contents of `scores.parquet` and `summary.json`."""

    def page(self) -> Any:
        """The contents of `report.html`."""
        return self._report("page").page(self)

    def save(self, out: str | os.PathLike) -> None:
        """Writes a run folder, which `jaxmem.open_run` reads. Never replaces a file."""
        with reserve(out) as path:
            self.write(path)

    def write(self, path: Path) -> None:
        table, summary = self.stored()
        with publishing(path, self.command) as scratch:
            write_run(scratch, table, {"command": self.command, **summary})
            self.page().write(scratch)


class RunResult(Result):
    """The result of a command that scores: groups of rows, their provenance, and a summary."""

    quantity: ClassVar[str]  # what its main figure is called

    if TYPE_CHECKING:  # each kind has it as a field or as a property

        @property
        def groups(self) -> Sequence[Group]: ...

    @property
    def rules(self) -> str | None:
        """Those of its verdicts, if it gives any."""
        return self.groups[0].scores.options.rules

    @abc.abstractmethod
    def summary(self) -> Summary:
        """Its headline figures under each measure."""

    @abc.abstractmethod
    def compared(self) -> Iterator[tuple[Headline, Pairable]]:
        """Each measure's headline, with what pairs it with another run's."""

    @classmethod
    @abc.abstractmethod
    def restore(cls, tables: Iterator[pa.Table], summary: dict[str, Any]) -> Self:
        """The inverse of `stored`, from each group's rows."""

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls.restore(*read_run(folder))
