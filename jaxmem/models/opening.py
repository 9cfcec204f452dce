"""The ways in which users name a model, and save one."""

import os
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxmem.errors import JaxmemError
from jaxmem.models.mesh import make_mesh
from jaxmem.models.model import Model
from jaxmem.models.pretrained import Pretrained


def load(
    name: str | os.PathLike,
    revision: str | None = None,
    *,
    devices: Sequence[jax.Device] | None = None,
) -> Pretrained:
    """Loads a model from a folder or the Hugging Face hub, by default onto all local devices."""
    model = Pretrained(os.fspath(name), revision, make_mesh(devices))
    _ = model.decoder
    return model


def save(model: Model, folder: str | os.PathLike) -> None:
    """Writes a loaded model to a new folder, with its present weights as an Orbax checkpoint."""
    if not isinstance(model, Pretrained):
        raise JaxmemError("only a model from jaxmem.load can be saved")
    path = Path(folder)
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise JaxmemError(f"{path} already exists; save to a new folder")
    model.write(path)


def as_model(
    model: Model | str | os.PathLike, revision: str | None, model_shards: int | None = None
) -> Model:
    """A name is opened without its weights, so that bad data is reported before any download."""
    if isinstance(model, str | os.PathLike):
        return Pretrained(os.fspath(model), revision, make_mesh())
    if not isinstance(model, Model):
        raise JaxmemError(
            f"a model is a name, or comes from jaxmem.load; for this {type(model).__name__}, "
            "use jaxmem.wrap(function, params, tokenizer, context=...)"
        )
    if revision:
        raise JaxmemError("the model is already loaded; give the revision to jaxmem.load")
    return model
