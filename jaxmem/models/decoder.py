"""The one decoder. A new module holds only the shapes of its weights, which a loader fills.

Modules are called inside `shard_map`, so they see only one shard of a weight with a `Partition`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from jaxmem.models import shards
from jaxmem.models.architecture import Architecture, Layer, Normalisation, Rotary
from jaxmem.models.attention import attend_in_order, attend_to_slots, capped
from jaxmem.models.cache import Step, store
from jaxmem.models.precision import Precision
from jaxmem.models.shards import Partition

Stream = Float[Array, "rows time width"]
Pools = tuple[Array, Array] | None  # one layer's cached keys and values

# By the names that transformers gives them.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": jax.nn.gelu,
    "gelu_fast": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


_OUTPUTS, _INPUTS = Partition(0), Partition(1)


def _weight(*shape: int, split: Partition | None = None) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32), split=split)


def _own(weight: nnx.Param) -> Array:
    return shards.own_part(weight[...], weight.split)


def _float32(weight: nnx.Param) -> Array:
    return _own(weight).astype(jnp.float32)


class Linear(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, split: Partition | None = None, *, bias: bool = True
    ):
        self.weight = _weight(outputs, inputs, split=split)
        self.bias = _weight(outputs, split=None if split == _INPUTS else split) if bias else None

    def __call__(self, x: Array, precision: Precision, stored: Any = jnp.float32) -> Array:
        y = precision.project(x, _own(self.weight), stored)
        if self.weight.split == _INPUTS:
            y = shards.total(y)
        return y if self.bias is None else y + _float32(self.bias)


class Table(nnx.Module):
    def __init__(self, entries: int, width: int, split: Partition | None = None):
        self.weight = _weight(entries, width, split=split)

    def __call__(self, index: Int[ArrayLike, "rows time"]) -> Stream:
        if self.weight.split:
            return shards.rows_of(self.weight[...], index)
        return self.weight[...][index].astype(jnp.float32)


class Norm(nnx.Module):
    def __init__(self, kind: Normalisation, size: int, split: Partition | None = None):
        self.kind, self.spans_shards = kind, split is not None
        self.weight = _weight(size, split=split) if kind.learned else None
        self.bias = _weight(size, split=split) if kind.learned and kind.centred else None

    def __call__(self, x: Array) -> Array:
        if self.kind.centred:
            x = x - self._mean(x)
        x = x * jax.lax.rsqrt(self._mean(jnp.square(x)) + self.kind.epsilon)
        if self.weight is not None:
            x = x * (_float32(self.weight) + self.kind.weight_offset)
        return x if self.bias is None else x + _float32(self.bias)

    def _mean(self, x: Array) -> Array:
        mean = x.mean(-1, keepdims=True)
        return shards.total(mean) / shards.count() if self.spans_shards else mean


def _normed(norm: Norm | None, x: Array) -> Array:
    return x if norm is None else norm(x)


def rotate(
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
        queries, keys = layer.heads * layer.head_size, layer.key_heads * layer.head_size
        by_key = Partition(0, layer.key_heads)
        self.query = Linear(layer.width, queries, _OUTPUTS, bias=layer.qkv_bias)
        self.key = Linear(layer.width, keys, by_key, bias=layer.qkv_bias)
        self.value = Linear(layer.width, keys, by_key, bias=layer.qkv_bias)
        self.output = Linear(queries, layer.width, _INPUTS, bias=layer.output_bias)

        def norm(size: int, split: Partition) -> Norm | None:
            if layer.query_key_norm == "projection":
                return Norm(layer.norm, size, split)
            return Norm(layer.norm, layer.head_size) if layer.query_key_norm else None

        self.query_norm, self.key_norm = norm(queries, _OUTPUTS), norm(keys, by_key)

    def __call__(
        self, x: Stream, pools: Pools, step: Step, keep: int, precision: Precision
    ) -> tuple[Stream, Pools]:
        layer, positions = self.layer, jnp.asarray(step.positions)

        def heads(projection: Linear, x: Stream, norm: Norm | None = None) -> Array:
            y = projection(x, precision, precision.dtype)
            shape = (*x.shape[:2], -1, layer.head_size)
            if layer.query_key_norm == "head":
                y = y.reshape(shape)
            return _normed(norm, y).reshape(shape)

        query = heads(self.query, x[:, -keep:], self.query_norm)
        query = rotate(query, positions[:, -keep:], layer.rotary)
        key = rotate(heads(self.key, x, self.key_norm), positions, layer.rotary)
        query, key, value = (y.astype(precision.dtype) for y in (query, key, heads(self.value, x)))
        visible = step.visible(layer.window)[:, -keep:]
        if pools:
            pools = store(pools[0], key, step), store(pools[1], value, step)
        if pools and step.read is not None:
            mixed = attend_to_slots(query, *pools, jnp.asarray(step.read), visible, layer)
        else:
            mixed = attend_in_order(query, key, value, visible, layer)
        return self.output(mixed.reshape(len(x), keep, -1), precision), pools


class MLP(nnx.Module):
    def __init__(self, layer: Layer):
        self.activation = layer.activation
        linear = functools.partial(Linear, bias=layer.mlp_bias)
        self.gate = linear(layer.width, layer.mlp_width, _OUTPUTS) if layer.gated_mlp else None
        self.up = linear(layer.width, layer.mlp_width, _OUTPUTS)
        self.down = linear(layer.mlp_width, layer.width, _INPUTS)

    def __call__(self, x: Stream, precision: Precision) -> Stream:
        activate, up = ACTIVATIONS[self.activation], self.up(x, precision, precision.dtype)
        if self.gate is None:
            return self.down(activate(up), precision)
        return self.down(activate(self.gate(x, precision, precision.dtype)) * up, precision)


class Block(nnx.Module):
    def __init__(self, layer: Layer):
        def norm(*places: str) -> Norm | None:
            return Norm(layer.norm, layer.width) if layer.norm_place in places else None

        self.layer = layer
        self.attention_norm = norm("input", "both", "sum")
        self.attention = Attention(layer)
        self.attention_output_norm = norm("output", "both")
        self.mlp_norm = norm("input", "both", "sum")
        self.mlp = MLP(layer)
        self.mlp_output_norm = norm("output", "both")

    def __call__(
        self, x: Stream, pools: Pools, step: Step, keep: int, precision: Precision
    ) -> tuple[Stream, Pools]:
        """Returns the last `keep` positions. The others only contribute keys and values."""
        if self.layer.norm_place == "sum":
            attended, pools = self.attention(x, pools, step, keep, precision)
            x = _normed(self.attention_norm, x[:, -keep:] + attended)
            return _normed(self.mlp_norm, x + self.mlp(x, precision)), pools

        attention_input = _normed(self.attention_norm, x)
        attended, pools = self.attention(attention_input, pools, step, keep, precision)
        before = x[:, -keep:]
        x = before + _normed(self.attention_output_norm, attended)
        mlp_input = _normed(self.mlp_norm, before if self.layer.parallel_residual else x)
        # In this order, a GPU adds the stream within the product.
        return _normed(self.mlp_output_norm, self.mlp(mlp_input, precision)) + x, pools


def _projection(inputs: int, outputs: int) -> Linear | None:
    return None if inputs == outputs else Linear(inputs, outputs, bias=False)


class Embedding(nnx.Module):
    def __init__(self, architecture: Architecture):
        width = architecture.layers[0].width
        self.scale, self.offset = architecture.embedding_scale, architecture.position_offset
        self.tokens = Table(architecture.vocabulary, architecture.token_width, _OUTPUTS)
        self.projection = _projection(architecture.token_width, width)
        learned = architecture.learned_positions
        self.positions = Table(architecture.context + self.offset, width) if learned else None

    def __call__(self, step: Step) -> Stream:
        x = self.tokens(step.tokens) * self.scale
        if self.projection is not None:
            x = self.projection(x, Precision.FLOAT32)
        if self.positions is not None:
            x += self.positions(jnp.add(step.positions, self.offset))
        return x


class Head(nnx.Module):
    def __init__(self, architecture: Architecture):
        last = architecture.layers[-1]
        self.cap, self.vocabulary = architecture.logit_cap, architecture.vocabulary
        self.norm = Norm(last.norm, last.width) if architecture.final_norm else None
        self.projection = _projection(last.width, architecture.token_width)
        self.output = Linear(architecture.token_width, self.vocabulary, _OUTPUTS, bias=False)

    def __call__(
        self, x: Float[Array, "... width"], precision: Precision
    ) -> Float[Array, "... shard"]:
        """The logits of this shard's tokens. Rows added to make the shards equal get -inf."""
        logits = capped(self.output(self._prepared(x), precision), self.cap)
        if self.vocabulary % shards.count():
            return jnp.where(shards.token_ids(logits.shape[-1]) < self.vocabulary, logits, -jnp.inf)
        return logits

    def difference(
        self,
        x: Float[Array, "positions width"],
        a: Int[Array, "positions n"],
        b: Int[Array, "positions n"],
    ) -> Float[Array, "positions n"]:
        """The logits of `a` less those of `b`, without rounding or capping either."""
        table = self.output.weight[...]
        apart = shards.rows_of(table, a) - shards.rows_of(table, b)
        return (self._prepared(x)[:, None] * apart).sum(-1)

    def _prepared(self, x: Float[Array, "... width"]) -> Float[Array, "... token_width"]:
        x = _normed(self.norm, x)
        return x if self.projection is None else self.projection(x, Precision.FLOAT32)


class Decoder(nnx.Module):
    """An embedding, blocks and a head. `jaxmem.models.forward` runs them in turn."""

    def __init__(self, architecture: Architecture):
        self.architecture = architecture
        self.embedding = Embedding(architecture)
        self.blocks = nnx.List(Block(layer) for layer in architecture.layers)
        self.head = Head(architecture)
        if architecture.tied_head:
            self.head.output.weight = self.embedding.tokens.weight

    def weights(self) -> dict[str, nnx.Param]:
        """By names such as `blocks.0.mlp.up.weight`. A tied head is listed as the embedding."""
        nodes = nnx.iter_graph(self)
        return {".".join(map(str, path)): x for path, x in nodes if isinstance(x, nnx.Param)}

    def arrays(self) -> dict[str, Array]:
        """The present value of each of `weights`."""
        return {name: weight.get_value() for name, weight in self.weights().items()}
