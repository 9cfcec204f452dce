"""Runs a researcher's function on params that are split over a mesh of their own.

XLA partitions the function and its head around the params, as it does for the training step. The
axes that split no param take the rows. The others count as the model's shards.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxmem.core.errors import JaxmemError
from jaxmem.models.cache import Step
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import ROWS, make_mesh
from jaxmem.models.own.forward import OwnForward, OwnHead
from jaxmem.models.placement import on_mesh, splitting_axes
from jaxmem.models.shards import MODEL


@functools.partial(jax.jit, static_argnames=("run", "rows", "keep", "sharding"))
def _logits(
    run: Callable[..., tuple[Array, list[Array]]],
    function: Partial,
    readout: Readout,
    step: Step,
    rows: int,
    keep: int,
    sharding: NamedSharding,
) -> Float[Array, "rows*keep vocabulary"]:
    def constrained(x: Array) -> Array:
        is_explicit = sharding.mesh.explicit_axes
        return (jax.reshard if is_explicit else jax.lax.with_sharding_constraint)(x, sharding)

    x = run(function, step, None)[0][:, -keep:]
    logits = constrained(readout.logits(x.reshape(-1, x.shape[-1])))
    return constrained(logits[: rows * keep])


@dataclass(frozen=True)
class SplitForward(Forward):
    """Its features are the logits, and it has no cache."""

    own: OwnForward
    home: Mesh  # the researcher's
    row_axes: tuple[str, ...]

    @classmethod
    def of(cls, own: OwnForward, arrays: list[Any], home: Mesh) -> "SplitForward":
        arrays = [on_mesh(each, home) for each in arrays]
        used = splitting_axes(arrays, home)
        free = [axis for axis in home.axis_names if axis not in used]
        devices = home.devices.transpose([home.axis_names.index(axis) for axis in free + used])
        mesh = make_mesh(list(devices.flat), math.prod(home.shape[axis] for axis in used))
        return cls(mesh, own.precision, own.vocabulary, own.with_arrays(arrays), home, tuple(free))

    @property
    def slot_bytes(self) -> int:
        return 0

    @property
    def token_flops(self) -> int:
        return max(self.own.token_flops // self.mesh.shape[MODEL], 1)

    @property
    def readout(self) -> Readout:
        return Readout(OwnHead(None), self.precision, is_identity=True)

    def new_cache(self, slots: int) -> list[Any]:
        raise JaxmemError("a function has no cache while its params are split")

    def features(self, step: Step, cache: list[Any] | None, keep: int) -> Array:
        return self._run(step, cache, keep)  # which places the rows itself

    def _run(self, step: Step, cache: list[Any] | None, keep: int) -> Array:
        own, home, rows = self.own, self.home, len(np.asarray(step.tokens))
        sharding = NamedSharding(home, P(self.row_axes))

        def placed(x: np.ndarray) -> Array:
            # The function may split its rows along any axis, so every axis must divide them.
            x = np.pad(x, [(0, -rows % home.size), (0, 0)], "edge")
            return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

        step = jax.tree.map(placed, step)
        with jax.set_mesh(home):
            logits = _logits(own.runner, own.function, own.readout, step, rows, keep, sharding)
        parts = [shard.data for shard in logits.addressable_shards]
        ours = NamedSharding(self.mesh, ROWS)
        return jax.make_array_from_single_device_arrays(logits.shape, ours, parts)
