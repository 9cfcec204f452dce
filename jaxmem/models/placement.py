"""Where a training run's arrays lie, and how they are used there without a copy."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmem.models.mesh import make_mesh
from jaxmem.models.shards import MODEL


def split_over(arrays: Sequence[Any]) -> Mesh | None:
    """The mesh of the first array that is split among devices."""
    return next((x.sharding.mesh for x in arrays if _is_split(x)), None)


def splitting_axes(arrays: Sequence[Any], mesh: Mesh) -> list[str]:
    """Those of the mesh along which any of the arrays is split."""
    used = jax.tree.leaves([tuple(x.sharding.spec) for x in arrays if _is_split(x)])
    return [axis for axis in mesh.axis_names if axis in used]


def mesh_under(arrays: Sequence[Any], usual: Mesh) -> Mesh:
    """A mesh with the shards of `usual`, on the arrays' own devices if those can make one."""
    shardings = [x.sharding for x in arrays if isinstance(x, jax.Array)]
    if not shardings:
        return usual
    widest, shards = max(shardings, key=lambda each: each.num_devices), usual.shape[MODEL]
    if isinstance(widest, NamedSharding):
        devices = list(widest.mesh.devices.flat)
    else:
        devices = sorted(widest.device_set, key=lambda device: device.id)
    return usual if len(devices) % shards else make_mesh(devices, shards)


def as_placed(array: Any, sharding: NamedSharding) -> jax.Array:
    """With this sharding, and no weak type: a change in either would be compiled again.

    An array that lies that way already shares its buffers with the result.
    """
    if getattr(array, "weak_type", False):
        array = jax.lax.convert_element_type(array, array.dtype)
    return jax.device_put(array, sharding)


def on_mesh(array: Any, mesh: Mesh, spec: P | None = None) -> jax.Array:
    """Split as it is, if that is over the mesh's devices. Otherwise by `spec`, or not at all."""
    wanted = NamedSharding(mesh, spec or P())
    if _is_split(array) and not array.sharding.is_equivalent_to(wanted, array.ndim):
        own = array.sharding.mesh
        if list(own.devices.flat) == list(mesh.devices.flat):
            # One program cannot mix a mesh of explicit axes with another mesh.
            like = mesh if own == mesh else Mesh(own.devices, own.axis_names)
            wanted = NamedSharding(like, array.sharding.spec)
    return as_placed(array, wanted)


def _is_split(array: Any) -> bool:
    sharding = getattr(array, "sharding", None)
    return isinstance(sharding, NamedSharding) and not sharding.is_fully_replicated
