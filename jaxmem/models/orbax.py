"""Orbax checkpoints. Its import is slow, so it waits until one is met."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.models.formats import Tensors, from_flax

FOLDER = "params"


def open_orbax(folder: Path) -> Tensors:
    import orbax.checkpoint as ocp

    checkpointer, folder = ocp.PyTreeCheckpointer(), folder.absolute()

    def read(path: tuple[str, ...]) -> np.ndarray:
        # As NumPy, since the devices that saved it may not be here.
        item = unflatten_dict({path: ocp.RestoreArgs(restore_type=np.ndarray)})
        with _reading(folder):
            tree = checkpointer.restore(folder, item, restore_args=item, partial_restore=True)
        return jax.tree.leaves(tree)[0]

    with _reading(folder):
        stored = checkpointer.metadata(folder).item_metadata.tree
    tensors = {}
    for keys, _ in jax.tree.leaves_with_path(stored):
        path = tuple(jax.tree_util.keystr((key,), simple=True) for key in keys)
        # Linen keeps its weights under "params", and NNX each under "value".
        name = ".".join(path).removeprefix("params.").removesuffix(".value")
        tensors[name] = functools.partial(read, path)
    return from_flax(tensors)


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise JaxmemError(
            f"{folder} is cut off, or is not one pytree from Orbax's StandardCheckpointer; "
            f"copy or save it again ({first_line(error)})"
        ) from error


def write_orbax(folder: Path, weights: Mapping[str, jax.Array]) -> None:
    import orbax.checkpoint as ocp

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder.absolute(), unflatten_dict(dict(weights), sep="."))
