"""All partitioning: every device holds the weights, and its own share of the rows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmem.models.widening import float32_copy

ROWS = P("data")
Tree = TypeVar("Tree")


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    return Mesh(np.array(devices or jax.local_devices()), ("data",))


def platform(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, P()))


def place_weight(weight: np.ndarray, mesh: Mesh) -> jax.Array:
    # A CPU has no 16-bit products, so it would convert the weights again at every step.
    held = float32_copy(weight) if platform(mesh) == "cpu" else np.asarray(weight)
    return jax.block_until_ready(replicate(held, mesh))


def new_pool(cells: int, shape: tuple[int, ...], dtype: Any, mesh: Mesh) -> jax.Array:
    """Zeros for `cells` cells of the cache on each device."""
    return jnp.zeros((mesh.size * cells, *shape), dtype, device=NamedSharding(mesh, ROWS))


def place_rows(tree: Tree, mesh: Mesh) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, ROWS))


def over_rows(
    function: Callable[..., Tree], mesh: Mesh, weights: Any, *rows: Any, check_vma: bool = True
) -> Tree:
    """Calls `function(weights, *rows)` on each device's rows."""
    specs = (P(), *[ROWS] * len(rows))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=ROWS, check_vma=check_vma)
    return mapped(weights, *rows)
