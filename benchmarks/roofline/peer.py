"""The peer: a plain 16-bit forward pass over all tokens, with fused attention.

Attention, and the reduction of the suffix's logits, each count as one kernel that reads its inputs
once. The rest is compiled, with one product for queries, keys and values, and one for gate and up.
"""

import functools

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from benchmarks.roofline.card import Card
from benchmarks.roofline.prices import kernel_seconds
from jaxmem.models.decoder import ACTIVATIONS, rotate

_ROWS, _INPUTS, _TARGETS = 256, 99, 50


def seconds_per_row(architecture):
    card, layer = Card(), architecture.layers[0]
    tokens, width, logits = _ROWS * _INPUTS, layer.width, _ROWS * _TARGETS * architecture.vocabulary
    queries, keys = layer.heads * layer.head_size, layer.key_heads * layer.head_size

    def array(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float16, sharding=NamedSharding(card.mesh, P()))

    x, inner = array(_ROWS, _INPUTS, width), layer.mlp_width
    card.run(_before_attention.lower(layer, x, array(width), array(queries + 2 * keys, width)))
    up = array(2 * inner if layer.gated_mlp else inner, width)
    weights = array(width, queries), up, array(width, inner)
    mixed = array(_ROWS, _INPUTS, queries)
    card.run(_after_attention.lower(layer, x, mixed, array(width), *weights))
    attention = kernel_seconds(2 * tokens * 2 * (queries + keys), 2 * tokens * _INPUTS * queries)

    head = kernel_seconds(2 * logits, 2 * logits * width) + kernel_seconds(2 * logits)
    return (len(architecture.layers) * (card.seconds.total() + attention) + head) / _ROWS


def _normed(layer, x, scale):
    wide = x.astype(jnp.float32)
    wide = wide - wide.mean(-1, keepdims=True) if layer.norm.centred else wide
    return (wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True))).astype(x.dtype) * scale


@functools.partial(jax.jit, static_argnums=0)
def _before_attention(layer, x, scale, weight):
    """Fused attention reads the values where the product left them."""
    heads = (_normed(layer, x, scale) @ weight.T).reshape(*x.shape[:2], -1, layer.head_size)
    positions = jnp.arange(x.shape[1])[None]
    rotated = rotate(heads[:, :, : layer.heads + layer.key_heads], positions, layer.rotary)
    return rotated.astype(x.dtype), heads


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _after_attention(layer, x, mixed, scale, output, up, down):
    x = x + mixed @ output.T
    hidden, activate = _normed(layer, x, scale) @ up.T, ACTIVATIONS[layer.activation]
    if layer.gated_mlp:
        gate, hidden = jnp.split(hidden, 2, axis=-1)
        return x + (activate(gate) * hidden) @ down.T
    return x + activate(hidden) @ down.T
