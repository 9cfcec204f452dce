"""The cells of a sweep: each a model, as the sweep names it, and a task."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import Settings
from jaxmem.core.storage import is_remote

_STEP = re.compile(r"(?:step|checkpoint)[-_]?(\d+)[^/@]*$", re.I)
_SIZE = re.compile(r"(?<![a-z0-9.])\d+(?:\.\d+)?[mb](?![a-z0-9])", re.I)


@dataclass(frozen=True)
class ModelName:
    name: str
    revision: str | None = None
    alias: str | None = None  # what a report calls it, in place of its name

    @classmethod
    def each(cls, model: Any, revisions: list[Any]) -> list["ModelName"]:
        """A folder, `NAME@REVISION`, or a name at each of the revisions."""
        if not isinstance(model, str | os.PathLike) or not (name := os.fspath(model).rstrip("/")):
            raise JaxmemError(f"a sweep's models are names or folders, not {model!r}")
        if is_remote(name) or os.path.isdir(name):  # noqa: PTH112
            return [cls(name)]
        if "@" in name:
            return [cls(*name.rsplit("@", 1))]
        return [cls(name, str(revision)) for revision in revisions] or [cls(name)]

    def __str__(self) -> str:
        return self._at_revision(self.alias or self.name)

    def _at_revision(self, name: str) -> str:
        return f"{name}@{self.revision}" if self.revision else name

    @property
    def step(self) -> int | None:
        """From a revision or a folder such as `step1000` or `checkpoint-500`."""
        return int(found[1]) if (found := _STEP.search(self._at_revision(self.name))) else None

    @property
    def lineage(self) -> str:
        """What the steps of one training run have in common."""
        return _STEP.sub("", self._at_revision(self.name)).rstrip("@/-_") or "checkpoints"

    @property
    def series(self) -> str:
        """What the sizes of one model have in common, such as `EleutherAI/pythia-*`."""
        return _SIZE.sub("*", self._at_revision(self.name))


@dataclass(frozen=True, eq=False)
class Task:
    """One data set under one procedure: what is asked of every model."""

    data: str
    procedure: str
    command: str
    inputs: dict[str, Any]
    keywords: dict[str, Any]
    options: Settings
    missing: tuple[str, ...]  # the config's fields that still wait for a path

    def __str__(self) -> str:
        return f"{self.data}, {self.procedure}"

    @property
    def missing_flags(self) -> str:
        return " ".join(f"--config.{field}=PATH" for field in self.missing)


@dataclass(frozen=True, eq=False)
class Cell:
    model: ModelName
    task: Task
    folder: Path
    public_folder: str  # as the table gives it

    def __str__(self) -> str:
        return f"{self.model}: {self.task}"
