"""The arithmetic of attention, over a step's own keys or over slots of the cache."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmem.models.architecture import Layer
from jaxmem.models.cache import fetch

_CPU_ROWS = 4  # whose keys and values fit a processor's own caches
_CPU_TIME, _CPU_BANDS = 256, 4  # more queries go in bands, which skip most of the masked keys

_exact_einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)


def capped(x: Array, cap: float | None) -> Array:
    # tanh would turn an overflow into a plausible number.
    return x if cap is None else jnp.where(jnp.isinf(x), jnp.nan, cap * jnp.tanh(x / cap))


def attend(
    query: Float[Array, "rows time heads size"],
    key: Float[Array, "rows keys key_heads size"],
    value: Float[Array, "rows keys key_heads size"],
    visible: Bool[Array, "rows time keys"],
    layer: Layer,
) -> Float[Array, "rows time heads size"]:
    rows, time, _, size = query.shape
    # The query heads that share a key head are laid end to end along the time axis.
    grouped = query.swapaxes(1, 2).reshape(rows, key.shape[2], -1, size)
    visible = jnp.tile(visible[:, None], (1, 1, grouped.shape[2] // time, 1))
    # Left to choose, XLA's CPU backend transposes keys element by element, which is slow.
    by_head = key.swapaxes(1, 2), value.swapaxes(1, 2)
    key, value = jax.lax.platform_dependent(
        by_head, cpu=jax.lax.optimization_barrier, default=lambda unchanged: unchanged
    )

    affinity = _exact_einsum("bhtd,bhsd->bhts", grouped, key, preferred_element_type=jnp.float32)
    affinity = capped(affinity * layer.attention_scale, layer.attention_cap)
    # Not -inf: padding may see no key at all, and must stay finite.
    weights = jax.nn.softmax(jnp.where(visible, affinity, jnp.finfo(jnp.float32).min))
    mixed = _exact_einsum("bhts,bhsd->bhtd", weights.astype(value.dtype), value)
    return mixed.reshape(rows, -1, time, size).swapaxes(1, 2)


def attend_in_order(
    query: Float[Array, "rows time heads size"],
    key: Float[Array, "rows keys key_heads size"],
    value: Float[Array, "rows keys key_heads size"],
    visible: Bool[Array, "rows time keys"],
    layer: Layer,
) -> Float[Array, "rows time heads size"]:
    """For the last columns of a step's own tokens, of which none sees a later one."""
    time, keys = visible.shape[1:]

    def in_bands(query: Array, key: Array, value: Array, visible: Array) -> Array:
        size, bands = math.ceil(time / _CPU_BANDS), []
        for start in range(0, time, size):
            own, seen = slice(start, start + size), slice(keys - time + start + size)
            parts = query[:, own], key[:, seen], value[:, seen], visible[:, own, seen]
            bands.append(attend(*parts, layer))
        return jnp.concatenate(bands, axis=1)

    at_once = functools.partial(attend, layer=layer)
    if time <= _CPU_TIME:
        return at_once(query, key, value, visible)
    return jax.lax.platform_dependent(query, key, value, visible, cpu=in_bands, default=at_once)


def attend_to_slots(
    query: Float[Array, "rows time heads size"],
    key_pool: Float[Array, "slots key_heads size"],
    value_pool: Float[Array, "slots key_heads size"],
    slots: Int[Array, "rows keys"],
    visible: Bool[Array, "rows time keys"],
    layer: Layer,
) -> Float[Array, "rows time heads size"]:
    def at_once(query: Array, slots: Array, visible: Array) -> Array:
        return attend(query, fetch(key_pool, slots), fetch(value_pool, slots), visible, layer)

    def in_tiles(*arguments: Array) -> Array:
        tile = math.gcd(len(query), _CPU_ROWS)
        tiles = [x.reshape(-1, tile, *x.shape[1:]) for x in arguments]
        return jax.lax.map(lambda each: at_once(*each), tiles).reshape(query.shape)

    return jax.lax.platform_dependent(query, slots, visible, cpu=in_tiles, default=at_once)
