"""Operations on arrays that are split among the model's shards. They run inside `shard_map`.

A shard holds some of the heads, some of the MLP, and one run of the vocabulary. Where the model
is not split, each function is its plain counterpart, and nothing moves between devices.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

DATA, MODEL = "data", "model"  # the axes of the mesh


class Partition(NamedTuple):
    """How a weight is divided among the shards."""

    axis: int
    key_heads: int | None = None  # if shards outnumber these, each holds all and uses one

    def is_divided(self, shards: int) -> bool:
        return 1 < shards <= (self.key_heads or shards)


def count() -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[MODEL] if MODEL in mesh.manual_axes else 1


def index() -> Array | int:
    return jax.lax.axis_index(MODEL) if count() > 1 else 0


def total(x: Any) -> Any:
    return jax.lax.psum(x, MODEL) if count() > 1 else x


def own_part(weight: Array, split: Partition | None) -> Array:
    """What this shard uses of a weight as it is held."""
    if split is None or split.key_heads is None or count() <= split.key_heads:
        return weight
    size, head = weight.shape[split.axis] // split.key_heads, index() * split.key_heads // count()
    return jax.lax.dynamic_slice_in_dim(weight, head * size, size, split.axis)


def side_by_side(x: Shaped[Array, "positions n"]) -> Shaped[Array, "positions shards*n"]:
    """Gathers every shard's columns. It uses a sum, whose result JAX knows to be replicated."""
    mine = jnp.arange(count())[None, :, None] == index()
    return total(jnp.where(mine, x[:, None], 0)).reshape(len(x), -1)


def token_ids(size: int) -> Int[Array, " size"]:
    """The tokens of this shard, if it has `size` of them."""
    return index() * size + jnp.arange(size)


def own_logits(logits: Float[Array, "positions vocabulary"]) -> Float[Array, "positions shard"]:
    """This shard's part. Tokens added to make the shards equal get -inf."""
    if count() == 1:
        return logits
    padded = jnp.pad(logits, [(0, 0), (0, -logits.shape[1] % count())], constant_values=-jnp.inf)
    size = padded.shape[1] // count()
    return jax.lax.dynamic_slice_in_dim(padded, index() * size, size, axis=1)


def take(
    values: Float[Array, "positions shard"], tokens: Int[Array, "positions n"]
) -> Float[Array, "positions n"]:
    places = _places(tokens, values.shape[-1])
    return total(jnp.take_along_axis(values, places, -1, mode="fill", fill_value=0))


def put(
    values: Float[Array, "positions shard"], tokens: Int[Array, "positions n"], new: ArrayLike
) -> Float[Array, "positions shard"]:
    rows = jnp.arange(len(values))[:, None]
    return values.at[rows, _places(tokens, values.shape[-1])].set(new, mode="drop")


def rows_of(
    table: Float[Array, "shard width"], tokens: Int[ArrayLike, "..."]
) -> Float[Array, "... width"]:
    rows = jnp.take(table, _places(tokens, len(table)), 0, mode="fill", fill_value=0)
    return total(rows.astype(jnp.float32))


def peak(values: Float[Array, "positions shard"]) -> Float[Array, "positions 1"]:
    return side_by_side(values.max(-1, keepdims=True)).max(-1, keepdims=True)


def logsumexp(values: Float[Array, "positions shard"]) -> Float[Array, "positions 1"]:
    shift = peak(jax.lax.stop_gradient(values))
    shift = jnp.where(jnp.isinf(shift), 0, shift)
    return shift + jnp.log(total(jnp.exp(values - shift).sum(-1, keepdims=True)))


def _places(tokens: ArrayLike, size: int) -> Array:
    """Where tokens are in this shard. Those of another are out of bounds, and never negative."""
    places = jnp.subtract(tokens, index() * size)
    return jnp.where(places < 0, size, places)
