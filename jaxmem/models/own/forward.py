"""Runs a researcher's function for the scorers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxmem.core.errors import JaxmemError
from jaxmem.models import shards
from jaxmem.models.cache import NOWHERE, Step
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import new_pools, over_rows
from jaxmem.models.own.past import Past
from jaxmem.models.params import is_array
from jaxmem.models.precision import Precision


def bind(function: Callable[..., Any], params: Any) -> Partial:
    """`function` with its params, as a pytree of their arrays. Other leaves stay constants."""
    leaves, tree = jax.tree.flatten(params)
    constants = [None if is_array(leaf) else leaf for leaf in leaves]

    def call(arrays: list[Array | None], *inputs: Any) -> Any:
        leaves = [c if array is None else array for array, c in zip(arrays, constants, strict=True)]
        # Left to itself, a float32 product is TF32 on a GPU and one bfloat16 pass on a TPU.
        with jax.default_matmul_precision("highest"):
            return function(jax.tree.unflatten(tree, leaves), *inputs)

    return Partial(call, [leaf if is_array(leaf) else None for leaf in leaves])


def run_plain(function: Partial, step: Step, pools: None) -> tuple[Array, list[Array]]:
    """Rows come padded at the left. A function that takes no mask must get them at the right."""
    padding = jnp.equal(step.key_positions, NOWHERE).sum(-1)
    roll = jax.vmap(functools.partial(jnp.roll, axis=0))
    return roll(function(roll(jnp.asarray(step.tokens), -padding)), padding), []


def run_cached(function: Partial, step: Step, pools: list | None) -> tuple[Array, list[Array]]:
    past = Past(step, pools)
    return function(jnp.asarray(step.tokens), past), past.stored


@functools.partial(jax.jit, static_argnames=("run", "keep", "mesh"), donate_argnames="pools")
def apply_function(
    run: Callable[..., tuple[Array, list[Array]]],
    function: Partial,
    step: Step,
    pools: list[Array] | None,
    keep: int,
    mesh: Mesh,
) -> tuple[Array, list[Array]]:
    def on_device(function: Partial, step: Step, pools: list[Array] | None) -> Any:
        x, stored = run(function, step, pools)
        return x[:, -keep:].reshape(-1, x.shape[-1]), stored if pools else []

    # The check would reject ordinary code, such as a scan whose state starts at zero.
    return over_rows(on_device, mesh, function, step, pools, check_vma=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OwnHead:
    function: Partial | None  # None: the features are the logits

    def __call__(self, x: Array, precision: Precision) -> Float[Array, "positions shard"]:
        logits = x if self.function is None else self.function(x)
        return shards.own_logits(logits.astype(jnp.float32))

    def difference(self, x: Array, a: Array, b: Array) -> Array:
        return jnp.zeros_like(a)  # nothing is known of its logits before they are rounded


@dataclass(frozen=True)
class OwnForward(Forward):
    function: Partial
    head: OwnHead
    slot: tuple[jax.ShapeDtypeStruct, ...]  # the arrays in one cache slot; none without a cache

    @property
    def slot_bytes(self) -> int:
        return sum(part.size * part.dtype.itemsize for part in self.slot)

    @property
    def token_flops(self) -> int:
        return 2 * sum(array.size for array in jax.tree.leaves(self.function)) or 1

    @property
    def readout(self) -> Readout:
        return Readout(self.head, self.precision, is_identity=self.head.function is None)

    @property
    def runner(self) -> Callable[..., tuple[Array, list[Array]]]:
        return run_cached if self.slot else run_plain

    def with_arrays(self, arrays: list[Any]) -> "OwnForward":
        """The same function and head, with other values for their params."""

        def refilled(tree: Any) -> Any:
            return jax.tree.unflatten(jax.tree.structure(tree), arrays)

        head = self.head if self.head.function is None else refilled(self.head)
        return replace(self, function=refilled(self.function), head=head)

    def new_cache(self, slots: int) -> list[Array]:
        if not self.slot:
            raise JaxmemError("this needs a model with a cache: see `cached` in jaxmem.wrap")
        return new_pools(slots, self.slot, self.mesh)

    def _run(self, step: Step, cache: list[Array] | None, keep: int) -> Array:
        features, pools = apply_function(self.runner, self.function, step, cache, keep, self.mesh)
        if cache:
            cache[:] = pools
        return features
