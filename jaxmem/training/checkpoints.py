"""The latest state of a training run, which may be restored on another mesh."""

import functools
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import jax
import orbax.checkpoint as ocp

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.core.storage import remove_if_empty, writing_to
from jaxmem.training.update import State

_STEP = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?")  # as Orbax names its folder


class History(NamedTuple):
    losses: list[float]  # of each update
    curve: list[dict[str, float]]


class Checkpoints:
    """The folder is made at the first save, so a run that fails before then leaves nothing."""

    def __init__(self, folder: Path):
        self._folder = folder.absolute()

    def restore(self, fresh: State) -> tuple[State, History]:
        """The state, and the history so far. Consumes `fresh` if there is any."""
        if not hosts.on_first(self._folder.exists) or (step := self._manager.latest_step()) is None:
            return fresh, History([], [])
        shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, fresh)
        jax.tree.map(lambda x: x.delete(), fresh)
        # Not strict: how far the vocabulary is padded depends on the mesh.
        state = ocp.args.StandardRestore(shapes, strict=False)
        parts = {"state": state, "losses": ocp.args.JsonRestore()}
        if hosts.on_first((self._folder / str(step) / "curve").exists):  # earlier versions had none
            parts["curve"] = ocp.args.JsonRestore()
        try:
            saved = self._manager.restore(step, args=ocp.args.Composite(**parts))
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise JaxmemError(
                f"{self._folder} is damaged; delete it to train afresh ({first_line(error)[:200]})"
            ) from error
        return saved.state, History(saved.losses, saved.get("curve", []))

    def save(self, state: State, history: History) -> None:
        parts = {name: ocp.args.JsonSave(values) for name, values in history._asdict().items()}
        parts["state"] = ocp.args.StandardSave(state)
        with writing_to(self._folder):
            self._manager.save(len(history.losses), args=ocp.args.Composite(**parts))

    def remove(self) -> None:
        """In one process only."""
        for step in list(self._folder.glob("*")):
            if _STEP.fullmatch(step.name):
                shutil.rmtree(step)
        remove_if_empty(self._folder)

    @functools.cached_property
    def _manager(self) -> ocp.CheckpointManager:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        return ocp.CheckpointManager(self._folder, options=options)
