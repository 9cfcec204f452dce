"""Loading a model by its name, and saving one."""

import os
from collections.abc import Sequence
from typing import get_args

import jax

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import SaveFormat
from jaxmem.core.storage import is_remote, locate, scratch_folder, upload, writing_to
from jaxmem.models.model import Model
from jaxmem.models.pretrained import Pretrained
from jaxmem.models.repository import CONFIG
from jaxmem.models.shards import MODEL


def load(
    name: str | os.PathLike,
    revision: str | None = None,
    *,
    devices: Sequence[jax.Device] | None = None,
    model_shards: int | None = None,
) -> Pretrained:
    """Loads a model from a folder, object storage or the Hugging Face hub.

    Args:
        name: a folder, a URL such as `gs://bucket/model`, or a name on the hub.
        revision: a branch, tag or commit on the hub.
        devices: by default all, of every host.
        model_shards: devices over which one copy is split. By default, the fewest that fit.

    Example:
        >>> jaxmem.load("EleutherAI/pythia-70m").context
        2048
    """
    model = Pretrained(os.fspath(name), revision, devices, model_shards)
    _ = model.decoder
    return model


def save(model: Model, folder: str | os.PathLike, *, format: SaveFormat = "orbax") -> None:
    """Writes a model with its present weights, its config and its tokenizer, for `load` to read.

    Args:
        model: one from `load`.
        folder: a new or empty folder, here or in object storage.
        format: of the weights. With `safetensors`, transformers loads the folder too.

    Example:
        >>> jaxmem.save(jaxmem.load("EleutherAI/pythia-70m"), "saved-model")
    """
    if not isinstance(model, Pretrained):
        raise JaxmemError("only a model from jaxmem.load can be saved")
    if format not in (formats := get_args(SaveFormat)):
        raise JaxmemError(f"format must be one of {', '.join(formats)}, not {format!r}")
    path = locate(folder)
    if hosts.on_first(lambda: path.exists() and (path.is_file() or any(path.iterdir()))):
        raise JaxmemError(f"{path} already exists; save to a new folder")
    if not is_remote(path):
        with writing_to(path):
            return model.write(path, format)
    if hosts.count() > 1:
        raise JaxmemError("several hosts save a model to a shared folder, not to object storage")
    with scratch_folder() as scratch:
        model.write(scratch, format)
        with writing_to(path):
            return upload(scratch, path, last=CONFIG)


def as_model(
    model: Model | str | os.PathLike, revision: str | None, model_shards: int | None = None
) -> Model:
    """A name is opened without its weights, so that bad data is reported before any download."""
    if isinstance(model, str | os.PathLike):
        return Pretrained(os.fspath(model), revision, None, model_shards)
    if not isinstance(model, Model):
        raise JaxmemError(
            f"a model is a name, or comes from jaxmem.load; for this {type(model).__name__}, "
            "use jaxmem.wrap(function, params, tokenizer, context=...)"
        )
    if revision:
        raise JaxmemError("the model is already loaded; give the revision to jaxmem.load")
    if model_shards not in (None, model.mesh.shape[MODEL]):
        raise JaxmemError("the model is already loaded; give model_shards to jaxmem.load")
    return model
