"""The one decoder. A new module holds only the shapes of its weights, which a loader fills."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from jaxmem.models.architecture import Architecture, Layer, Rotary
from jaxmem.models.cache import Step, recall
from jaxmem.models.precision import Precision

Stream = Float[Array, "rows time width"]
Pools = tuple[Array | None, Array | None]  # one layer's keys and values

# By the names that transformers gives them.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": jax.nn.gelu,
    "gelu_fast": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}

_exact_einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)


def _weight(*shape: int) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


def _float32(weight: nnx.Param) -> Array:
    return weight[...].astype(jnp.float32)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = True):
        self.weight = _weight(outputs, inputs)
        self.bias = _weight(outputs) if bias else None

    def __call__(self, x: Array, precision: Precision) -> Array:
        y = precision.project(x, self.weight[...])
        return y if self.bias is None else y + _float32(self.bias)


class Table(nnx.Module):
    def __init__(self, entries: int, width: int):
        self.weight = _weight(entries, width)

    def __call__(self, index: Int[ArrayLike, "rows time"]) -> Stream:
        return self.weight[...][index].astype(jnp.float32)


class Norm(nnx.Module):
    def __init__(self, layer: Layer):
        self.epsilon = layer.norm_epsilon
        self.weight = _weight(layer.width)
        self.bias = _weight(layer.width)

    def __call__(self, x: Array) -> Array:
        x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.epsilon)
        return x * _float32(self.weight) + _float32(self.bias)


def _rotate(
    x: Float[Array, "rows time heads size"],
    positions: Int[Array, "rows time"],
    rotary: Rotary | None,
) -> Float[Array, "rows time heads size"]:
    if rotary is None:
        return x
    half = len(rotary.frequencies)
    angle = positions[..., None, None].astype(jnp.float32) * jnp.array(rotary.frequencies)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    a, b, rest = jnp.split(x, [half, 2 * half], axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)


class Attention(nnx.Module):
    def __init__(self, layer: Layer):
        self.layer = layer
        inner = layer.heads * layer.head_size
        self.query = Linear(layer.width, inner, bias=layer.qkv_bias)
        self.key = Linear(layer.width, inner, bias=layer.qkv_bias)
        self.value = Linear(layer.width, inner, bias=layer.qkv_bias)
        self.output = Linear(inner, layer.width, bias=layer.output_bias)

    def __call__(
        self, x: Stream, pools: Pools, step: Step, keep: int, precision: Precision
    ) -> tuple[Stream, Pools]:
        layer, positions = self.layer, jnp.asarray(step.positions)

        def heads(projection: Linear, x: Stream) -> Array:
            return projection(x, precision).reshape(*x.shape[:2], -1, layer.head_size)

        query = _rotate(heads(self.query, x[:, -keep:]), positions[:, -keep:], layer.rotary)
        key_pool, key = recall(pools[0], _rotate(heads(self.key, x), positions, layer.rotary), step)
        value_pool, value = recall(pools[1], heads(self.value, x), step)

        affinity = _exact_einsum("bthd,bshd->bhts", query, key) * layer.attention_scale
        visible = step.visible(layer.window)[:, None, -keep:]
        # Not -inf: padding may see no key at all, and must stay finite.
        weights = jax.nn.softmax(jnp.where(visible, affinity, jnp.finfo(jnp.float32).min))
        mixed = _exact_einsum("bhts,bshd->bthd", weights, value)
        return self.output(mixed.reshape(len(x), keep, -1), precision), (key_pool, value_pool)


class MLP(nnx.Module):
    def __init__(self, layer: Layer):
        self.activation = layer.activation
        self.up = Linear(layer.width, layer.mlp_width)
        self.down = Linear(layer.mlp_width, layer.width)

    def __call__(self, x: Stream, precision: Precision) -> Stream:
        return self.down(ACTIVATIONS[self.activation](self.up(x, precision)), precision)


class Block(nnx.Module):
    def __init__(self, layer: Layer):
        self.layer = layer
        self.attention_norm = Norm(layer)
        self.attention = Attention(layer)
        self.mlp_norm = Norm(layer)
        self.mlp = MLP(layer)

    def __call__(
        self, x: Stream, pools: Pools, step: Step, keep: int, precision: Precision
    ) -> tuple[Stream, Pools]:
        """Returns the last `keep` positions. The others only contribute keys and values."""
        attended, pools = self.attention(self.attention_norm(x), pools, step, keep, precision)
        x = x[:, -keep:]
        mlp_input = x if self.layer.parallel_residual else x + attended
        return x + attended + self.mlp(self.mlp_norm(mlp_input), precision), pools


class Embedding(nnx.Module):
    def __init__(self, architecture: Architecture):
        width = architecture.layers[0].width
        self.tokens = Table(architecture.vocabulary, width)
        learned = architecture.learned_positions
        self.positions = Table(architecture.context, width) if learned else None

    def __call__(self, step: Step) -> Stream:
        x = self.tokens(step.tokens)
        return x if self.positions is None else x + self.positions(step.positions)


class Head(nnx.Module):
    def __init__(self, architecture: Architecture):
        last = architecture.layers[-1]
        self.norm = Norm(last)
        self.output = Linear(last.width, architecture.vocabulary, bias=False)

    def __call__(
        self, x: Float[Array, "... width"], precision: Precision
    ) -> Float[Array, "... vocabulary"]:
        return self.output(self.norm(x), precision)

    def difference(
        self,
        x: Float[Array, "positions width"],
        a: Int[Array, "positions n"],
        b: Int[Array, "positions n"],
    ) -> Float[Array, "positions n"]:
        """The logits of `a` less those of `b`, without rounding either."""
        rows = self.output.weight[...]
        apart = rows[a].astype(jnp.float32) - rows[b].astype(jnp.float32)
        return (self.norm(x)[:, None] * apart).sum(-1)


class Decoder(nnx.Module):
    """An embedding, blocks and a head. `jaxmem.models.forward` runs them in turn."""

    def __init__(self, architecture: Architecture):
        self.architecture = architecture
        self.embedding = Embedding(architecture)
        self.blocks = nnx.List(Block(layer) for layer in architecture.layers)
        self.head = Head(architecture)
        if architecture.tied_head:
            self.head.output.weight = self.embedding.tokens.weight
