"""All partitioning: every device holds the weights, and its own share of the rows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

ROWS = P("data")
Tree = TypeVar("Tree")


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    return Mesh(np.array(devices or jax.local_devices()), ("data",))


def platform(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def place_weight(weight: np.ndarray, mesh: Mesh) -> jax.Array:
    # A CPU has no 16-bit products, so it would convert the weights again at every step.
    held = weight.astype(np.float32, copy=False) if platform(mesh) == "cpu" else weight
    return jax.device_put(held, NamedSharding(mesh, P()))


def place_rows(tree: Tree, mesh: Mesh) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, ROWS))


def over_rows(function: Callable[..., Tree], mesh: Mesh, weights: Any, *rows: Any) -> Tree:
    """Calls `function(weights, *rows)` on each device's rows."""
    in_specs = (P(), *[ROWS] * len(rows))
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=ROWS)(weights, *rows)
