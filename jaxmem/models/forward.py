"""All that the scorers know of a model, and how the decoder provides it."""

import abc
import functools
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from jaxmem.models.cache import Step
from jaxmem.models.decoder import Block, Decoder, Embedding, Pools
from jaxmem.models.mesh import (
    ROWS,
    Tree,
    new_pools,
    over_rows,
    place_rows,
    platform,
    rows_and_shards,
)
from jaxmem.models.precision import Precision
from jaxmem.models.shards import DATA, MODEL
from jaxmem.models.sizing import free_bytes, logits_bytes, slot_bytes, step_bytes

_WORTH_SPARING = 0.2  # of the blocks' arithmetic


class AnyHead(Protocol):
    """A pytree that acts as the decoder's `Head` does."""

    def __call__(self, x: Array, precision: Precision) -> Array: ...
    def difference(self, x: Array, a: Array, b: Array) -> Array: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Readout:
    """Features to logits, as a pytree, so that a scorer can fuse it into its own program."""

    head: AnyHead
    precision: Precision = field(metadata={"static": True})
    is_identity: bool = field(default=False, metadata={"static": True})  # the features are logits

    def logits(self, features: Array) -> Float[Array, "positions shard"]:
        return self.head(features, self.precision)

    def differ(self, features: Array, a: Array, b: Array) -> Bool[Array, "positions n"]:
        """Whether the logits of tokens `a` and `b` differ, even by less than they are rounded."""
        return self.head.difference(features, a, b) != 0


@dataclass
class Screen:
    """A quicker arithmetic, which may declare a zero where a token misses the cut by a margin."""

    precision: Precision
    margin: float  # in logits; it grows if a run finds it too small


@dataclass(frozen=True)
class Forward(abc.ABC):
    mesh: Mesh
    precision: Precision
    vocabulary: int
    halvings: int = field(default=0, kw_only=True)  # of each step's size, for lack of memory
    screen: Screen | None = field(default=None, kw_only=True)
    # If set, the rows alone decide the steps' shapes: so much counts as free, and none exits early.
    fixed_bytes: int | None = field(default=None, kw_only=True)
    trims: bool = field(default=True, kw_only=True)  # whether the last block skips what is not kept
    can_pack: ClassVar[bool] = False  # whether the order of a step's columns is sure not to matter

    @property
    def replicas(self) -> int:
        """Copies of the model. Each has its own rows of a step, and its own cache."""
        return self.mesh.shape[DATA]

    @property
    @abc.abstractmethod
    def slot_bytes(self) -> int:
        """What one token takes in the cache, on one device; 0 if the model has none."""

    @property
    @abc.abstractmethod
    def token_flops(self) -> int:
        """About what one token costs a device, without its logits."""

    @property
    def last_block_flops(self) -> int:
        """About what `trims` saves for each token."""
        return 0

    @property
    def step_bytes(self) -> int:
        """About what a device needs for a full-sized step, beyond the weights and the cache."""
        return logits_bytes(self.vocabulary) + (1 << 30)

    @property
    def free_bytes(self) -> int:
        return self.fixed_bytes or free_bytes(self.mesh.devices.flat)

    @property
    @abc.abstractmethod
    def readout(self) -> Readout: ...

    def readout_among(self, tokens: np.ndarray) -> Readout | None:
        """One that has only these tokens, if that would spare much of the arithmetic."""
        return None

    def prepared(self) -> Self:
        """The same, made ready for many steps, at a cost in memory."""
        return self

    def call(self, program: Any, *arguments: Any) -> Any:
        """Every jitted program of the scorer is called through this, so that it can be outlined."""
        return program(*arguments)

    def place(self, rows: Tree) -> Tree:
        return place_rows(rows, self.mesh)

    @abc.abstractmethod
    def new_cache(self, slots: int) -> list[Any]:
        """An empty cache with `slots` slots in each replica."""

    def features(
        self, step: Step, cache: list[Any] | None, keep: int
    ) -> Float[Array, "rows*keep width"]:
        """The head's input at the last `keep` positions of each row. Updates `cache` in place."""
        return self._run(self.place(step), cache, keep)

    @abc.abstractmethod
    def _run(self, step: Step, cache: list[Any] | None, keep: int) -> Array: ...


# Between programs the residual stream is flat, as the head takes it, so no program just reshapes.
FlatStream = Float[Array, "rows*time width"]


@functools.partial(jax.jit, static_argnames="mesh")
def embed(embedding: Embedding, step: Step, mesh: Mesh) -> FlatStream:
    return jax.lax.collapse(over_rows(Embedding.__call__, mesh, embedding, step), 0, 2)


def _block(
    block: Block,
    x: FlatStream,
    pools: Pools,
    step: Step,
    keep: int,
    precision: Precision,
    mesh: Mesh,
) -> tuple[FlatStream, Pools]:
    call = functools.partial(Block.__call__, keep=keep, precision=precision)
    pool_spec = rows_and_shards(mesh)
    specs, out_specs = (ROWS, pool_spec, ROWS), (ROWS, pool_spec)
    x = x.reshape(*jnp.shape(step.tokens), -1)
    x, pools = over_rows(call, mesh, block, x, pools, step, specs=specs, out_specs=out_specs)
    return jax.lax.collapse(x, 0, 2), pools


# A block adds to the stream in place, unless it keeps only the last positions.
_jit_block = functools.partial(jax.jit, _block, static_argnames=("keep", "precision", "mesh"))
apply_block = _jit_block(donate_argnames=("x", "pools"))
apply_last_block = _jit_block(donate_argnames="pools")


@functools.partial(jax.jit, static_argnames=("time", "keep", "mesh"))
def last_positions(x: FlatStream, time: int, keep: int, mesh: Mesh) -> Array:
    def on_device(_: None, x: Array) -> Array:
        return jax.lax.collapse(x.reshape(-1, time, x.shape[-1])[:, -keep:], 0, 2)

    return over_rows(on_device, mesh, None, x)


def _rows_of(table: Array, tokens: Array) -> Array:
    return table[tokens]


@functools.partial(jax.jit, static_argnames="dtype")
def cast_matrices(decoder: Decoder, dtype: Any) -> Decoder:
    return jax.tree.map(lambda x: x.astype(dtype) if x.ndim == 2 else x, decoder)


@dataclass(frozen=True)
class DecoderForward(Forward):
    """The unit of compilation is one block, which the host calls once for each layer.

    Compile time is then the same at any depth, as with `lax.scan`, but no layer's weights are
    copied out of a stack, and the last layer can skip the positions that are not scored.
    """

    decoder: Decoder
    converted: Decoder | None = None  # for one pass, so that no step converts the weights again
    can_pack = True

    def prepared(self) -> Self:
        if not self.precision.is_one_pass or platform(self.mesh) == "cpu":
            return self
        dtype, weights = self.precision.dtype, jax.tree.leaves(self.decoder)
        is_needed = any(x.ndim == 2 and x.dtype != dtype for x in weights)
        size = dtype.itemsize * sum(x.size for x in weights) // self.mesh.shape[MODEL]
        if is_needed and 2 * size <= self.free_bytes:
            return replace(self, converted=self.call(cast_matrices, self.decoder, dtype))
        return self

    @property
    def _weights(self) -> Decoder:
        return (self.precision.is_one_pass and self.converted) or self.decoder

    @property
    def slot_bytes(self) -> int:
        shards, dtype = self.mesh.shape[MODEL], self.precision.dtype
        return slot_bytes(self.decoder.architecture, shards, dtype.itemsize)

    @property
    def token_flops(self) -> int:
        weights = sum(weight.size for weight in jax.tree.leaves(self.decoder.blocks))
        passes = 2 if self.precision is Precision.SPLIT else 1
        return passes * 2 * weights // self.mesh.shape[MODEL]

    @property
    def last_block_flops(self) -> int:
        return self.token_flops // len(self.decoder.blocks)

    @property
    def step_bytes(self) -> int:
        return step_bytes(self.decoder.architecture, self.mesh.shape[MODEL])

    @property
    def readout(self) -> Readout:
        return Readout(self._weights.head, self.precision)

    def readout_among(self, tokens: np.ndarray) -> Readout | None:
        head = nnx.clone(self._weights.head)
        table, shards = head.output.weight, self.mesh.shape[MODEL]
        spared = 2 * (self.vocabulary - len(tokens)) * table.shape[1] // shards
        if spared < _WORTH_SPARING * self.token_flops:
            return None
        rows = jax.jit(_rows_of, out_shardings=table.sharding)(table.get_value(), tokens)
        head.output.weight, head.vocabulary = nnx.Param(rows, split=table.split), len(tokens)
        return Readout(head, self.precision)

    def new_cache(self, slots: int) -> list[Pools]:
        shapes = [
            (max(layer.key_heads, self.mesh.shape[MODEL]), layer.head_size)
            for layer in self.decoder.architecture.layers
        ]
        slot = [jax.ShapeDtypeStruct(shape, self.precision.dtype) for shape in shapes]
        pools = self._new_pools(slots, 2 * slot)
        return list(zip(pools[: len(slot)], pools[len(slot) :], strict=True))

    def _new_pools(self, slots: int, slot: list[jax.ShapeDtypeStruct]) -> list[Any]:
        return new_pools(slots, slot, self.mesh)

    def _run(self, step: Step, cache: list[Pools] | None, keep: int) -> Array:
        x = self.call(embed, self._weights.embedding, step, self.mesh)
        return self.run_blocks(x, step, cache, keep)

    def run_blocks(self, x: FlatStream, step: Step, cache: list[Pools] | None, keep: int) -> Array:
        """The head's input, from embedded tokens. It may be traced and differentiated."""
        blocks, time = self._weights.blocks, jnp.shape(step.tokens)[1]
        cache = cache or [None] * len(blocks)
        for index, block in enumerate(blocks):
            needed = keep if self.trims and index == len(blocks) - 1 else time
            program = apply_block if needed == time else apply_last_block
            settings = needed, self.precision, self.mesh
            x, cache[index] = self.call(program, block, x, cache[index], step, *settings)
        return x if needed == keep else self.call(last_positions, x, time, keep, self.mesh)
