"""The ways in which users name a model."""

import os
from collections.abc import Sequence

import jax

from jaxmem.errors import JaxmemError
from jaxmem.models.mesh import make_mesh
from jaxmem.models.model import Model


def load(
    name: str | os.PathLike,
    revision: str | None = None,
    *,
    devices: Sequence[jax.Device] | None = None,
) -> Model:
    """Loads a model from a folder or the Hugging Face hub, by default onto all local devices."""
    model = Model(os.fspath(name), revision, make_mesh(devices))
    _ = model.decoder
    return model


def as_model(model: Model | str | os.PathLike, revision: str | None) -> Model:
    """A name is opened without its weights, so that bad data is reported before any download."""
    if not isinstance(model, Model):
        return Model(os.fspath(model), revision, make_mesh())
    if revision:
        raise JaxmemError("the model is already loaded; give the revision to jaxmem.load")
    return model
