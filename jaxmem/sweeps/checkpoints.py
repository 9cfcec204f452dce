"""A model as a sweep names it, and what its name says about its size and training step."""

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from jaxmem.core.errors import JaxmemError
from jaxmem.core.storage import is_remote

if TYPE_CHECKING:
    from jaxmem.models.pretrained import Pretrained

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

    def open(self, model_shards: int | None) -> "Pretrained":
        """Without its weights, which load when they are first used."""
        from jaxmem.models.opening import as_model

        return cast("Pretrained", as_model(self.name, self.revision, model_shards))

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


def abbreviated(count: float) -> str:
    """A number of parameters, as in 70.4M or 6.86B."""
    units = ((1e9, "B"), (1e6, "M"), (1e3, "K"))
    size, unit = next(((size, unit) for size, unit in units if count >= 0.9995 * size), (1, ""))
    return f"{count / size:.3g}{unit}"
