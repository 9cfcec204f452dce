"""All partitioning, on a mesh of replicas × shards.

A replica is one copy of the model, with its own rows of each step. Its shards split the weights.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmem.models.shards import DATA, MODEL, Partition
from jaxmem.models.widening import float32_copy

ROWS = P(DATA)
Tree = TypeVar("Tree")


def make_mesh(devices: Sequence[Any] | None = None, shards: int = 1) -> Mesh:
    """Devices come host by host, so a replica spans as few hosts as it can."""
    return Mesh(np.array(devices or jax.devices()).reshape(-1, shards), (DATA, MODEL))


def platform(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def rows_and_shards(mesh: Mesh) -> P:
    """Splits the first axis among replicas, and the second (heads or vocabulary) among shards."""
    return P(DATA, MODEL) if mesh.shape[MODEL] > 1 else ROWS


def weight_specs(weights: Any, mesh: Mesh) -> Any:
    """A decoder's weights say how they are split. Any other array is held whole."""

    def spec(leaf: Any) -> P:
        return _spec(leaf.split if isinstance(leaf, nnx.Param) else None, mesh)

    return jax.tree.map(spec, weights, is_leaf=lambda leaf: isinstance(leaf, nnx.Param))


def _spec(split: Partition | None, mesh: Mesh) -> P:
    return P(*[None] * split.axis, MODEL) if split and split.is_divided(mesh.shape[MODEL]) else P()


def held(weight: nnx.Param, dtype: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """A weight as devices hold it: a vocabulary that does not divide evenly gets more rows."""
    shape, spec = list(weight.shape), _spec(weight.split, mesh)
    if spec:
        shape[weight.split.axis] += -shape[weight.split.axis] % mesh.shape[MODEL]
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))


def place_weight(
    weight: nnx.Param, read: Callable[[int, int, int], np.ndarray], mesh: Mesh
) -> None:
    """Fills a weight. `read(axis, start, stop)` is asked only for what this host's devices hold."""
    target, axis = held(weight, np.float32, mesh), weight.split.axis if weight.split else 0

    @functools.cache
    def part(start: int, stop: int) -> np.ndarray:
        values = read(axis, start, stop)
        if missing := stop - start - values.shape[axis]:
            padding = [(0, missing if each == axis else 0) for each in range(values.ndim)]
            values = np.pad(values, padding)
        # A CPU has no 16-bit products, so it would convert the weights again at every step.
        return float32_copy(values) if platform(mesh) == "cpu" else np.asarray(values)

    def on_device(index: Any) -> np.ndarray:
        return part(*index[axis].indices(target.shape[axis])[:2])

    array = jax.make_array_from_callback(target.shape, target.sharding, on_device)
    weight.set_value(jax.block_until_ready(array))


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, P()))


def pool_of(slots: int, part: jax.ShapeDtypeStruct, mesh: Mesh) -> jax.ShapeDtypeStruct:
    """So many cache slots in each replica. Shards split the first axis of a slot's `part`."""
    sharding = NamedSharding(mesh, rows_and_shards(mesh))
    return jax.ShapeDtypeStruct(
        (mesh.shape[DATA] * slots, *part.shape), part.dtype, sharding=sharding
    )


def new_pools(slots: int, slot: Sequence[jax.ShapeDtypeStruct], mesh: Mesh) -> list[jax.Array]:
    """Zeros, copied on the devices, for which no program need be compiled."""

    @functools.cache
    def zeros(pool: jax.ShapeDtypeStruct) -> jax.Array:
        shard = np.zeros(pool.sharding.shard_shape(pool.shape), pool.dtype)
        return jax.make_array_from_callback(pool.shape, pool.sharding, lambda _: shard)

    def copy(pool: jax.Array) -> jax.Array:
        parts = [jax.device_put(each.data, may_alias=False) for each in pool.addressable_shards]
        return jax.make_array_from_single_device_arrays(pool.shape, pool.sharding, parts)

    return [copy(zeros(pool_of(slots, part, mesh))) for part in slot]


def place_rows(tree: Tree, mesh: Mesh) -> Tree:
    """Splits the rows among the replicas. Every host must pass all of them."""
    sharding = NamedSharding(mesh, ROWS)
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    # device_put would first have the hosts compare their arrays.
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__),
        tree,
    )


def for_hosts(array: jax.Array) -> jax.Array:
    """The array, such that NumPy can read it on every host. This does not wait for it."""
    sharding: Any = array.sharding
    return array if sharding.is_fully_addressable else _replicator(sharding.mesh)(array)


@functools.cache
def _replicator(mesh: Mesh) -> Callable[[jax.Array], jax.Array]:
    return jax.jit(lambda x: x, out_shardings=NamedSharding(mesh, P()))


def over_rows(
    function: Callable[..., Tree],
    mesh: Mesh,
    weights: Any,
    *rows: Any,
    specs: Sequence[P] = (),
    out_specs: Any = ROWS,
    check_vma: bool = True,
) -> Tree:
    """Calls `function(weights, *rows)` on each device, with its shard and its replica's rows."""
    in_specs = (weight_specs(weights, mesh), *(specs or [ROWS] * len(rows)))
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_vma
    )
    return mapped(weights, *rows)
