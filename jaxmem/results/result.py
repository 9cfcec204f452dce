"""What all results have in common."""

import abc
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from jaxmem.runs import folder
from jaxmem.runs.outputs import publishing

if TYPE_CHECKING:
    from jaxmem.report.page import Page


class Result(abc.ABC):
    """Plots and pages are imported when first asked for, since matplotlib is slow to load."""

    command: ClassVar[str]

    @abc.abstractmethod
    def stored(self) -> tuple[pa.Table | None, dict[str, Any]]:
        """The contents of `scores.parquet` and `summary.json`."""

    @abc.abstractmethod
    def page(self) -> "Page":
        """The contents of `report.html`."""

    def save(self, out: str | os.PathLike) -> None:
        """Writes a run folder, which `jaxmem.open_run` reads. Never replaces a file."""
        with folder.reserve(out) as path:
            self.write(path)

    def write(self, path: Path) -> None:
        table, summary = self.stored()
        with publishing(path, self.command) as scratch:
            folder.write_run(scratch, table, {"command": self.command, **summary})
            self.page().write(scratch)
