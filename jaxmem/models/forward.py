"""All that the scorers know of a model, and how the decoder provides it."""

import abc
import functools
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from jaxmem.models.architecture import Layer
from jaxmem.models.cache import Step
from jaxmem.models.decoder import Block, Decoder, Embedding, Pools, Stream
from jaxmem.models.mesh import ROWS, new_pool, over_rows, place_rows, rows_and_shards
from jaxmem.models.precision import Precision
from jaxmem.models.shards import DATA, MODEL
from jaxmem.models.sizing import slot_bytes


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

    def logits(self, features: Array) -> Float[Array, "positions shard"]:
        return self.head(features, self.precision)

    def differ(self, features: Array, a: Array, b: Array) -> Bool[Array, "positions n"]:
        """Whether the logits of tokens `a` and `b` differ, even by less than they are rounded."""
        return self.head.difference(features, a, b) != 0


@dataclass(frozen=True)
class Forward(abc.ABC):
    mesh: Mesh
    precision: Precision
    vocabulary: int
    halvings: int = field(default=0, kw_only=True)  # of each step's size, for lack of memory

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
    @abc.abstractmethod
    def readout(self) -> Readout: ...

    @abc.abstractmethod
    def new_cache(self, slots: int) -> list[Any]:
        """An empty cache with `slots` slots in each replica."""

    def features(
        self, step: Step, cache: list[Any] | None, keep: int
    ) -> Float[Array, "rows*keep width"]:
        """The head's input at the last `keep` positions of each row. Updates `cache` in place."""
        return self._run(place_rows(step, self.mesh), cache, keep)

    @abc.abstractmethod
    def _run(self, step: Step, cache: list[Any] | None, keep: int) -> Array: ...


@functools.partial(jax.jit, static_argnames="mesh")
def embed(embedding: Embedding, step: Step, mesh: Mesh) -> Stream:
    return over_rows(Embedding.__call__, mesh, embedding, step)


@functools.partial(jax.jit, static_argnames=("keep", "precision", "mesh"), donate_argnames="pools")
def apply_block(
    block: Block, x: Stream, pools: Pools, step: Step, keep: int, precision: Precision, mesh: Mesh
) -> tuple[Stream, Pools]:
    call = functools.partial(Block.__call__, keep=keep, precision=precision)
    pool_spec = rows_and_shards(mesh)
    specs, out_specs = (ROWS, pool_spec, ROWS), (ROWS, pool_spec)
    return over_rows(call, mesh, block, x, pools, step, specs=specs, out_specs=out_specs)


@dataclass(frozen=True)
class DecoderForward(Forward):
    """The unit of compilation is one block, which the host calls once for each layer.

    Compile time is then the same at any depth, as with `lax.scan`, but no layer's weights are
    copied out of a stack, and the last layer can skip the positions that are not scored.
    """

    decoder: Decoder

    @property
    def slot_bytes(self) -> int:
        return slot_bytes(self.decoder.architecture, self.mesh.shape[MODEL])

    @property
    def token_flops(self) -> int:
        weights = sum(weight.size for weight in jax.tree.leaves(self.decoder.blocks))
        return 2 * weights // self.mesh.shape[MODEL]

    @property
    def readout(self) -> Readout:
        return Readout(self.decoder.head, self.precision)

    def new_cache(self, slots: int) -> list[Pools]:
        def pool(layer: Layer) -> Array:
            heads = max(layer.key_heads, self.mesh.shape[MODEL])
            return new_pool(slots, (heads, layer.head_size), np.float32, self.mesh)

        return [(pool(layer), pool(layer)) for layer in self.decoder.architecture.layers]

    def _run(self, step: Step, cache: list[Pools] | None, keep: int) -> Array:
        return self.run_blocks(embed(self.decoder.embedding, step, self.mesh), step, cache, keep)

    def run_blocks(self, x: Stream, step: Step, cache: list[Pools] | None, keep: int) -> Array:
        """The head's input, from embedded tokens. It may be traced and differentiated."""
        blocks = self.decoder.blocks
        cache = cache or [None] * len(blocks)
        for index, block in enumerate(blocks):
            needed = keep if index == len(blocks) - 1 else x.shape[1]
            x, cache[index] = apply_block(
                block, x, cache[index], step, needed, self.precision, self.mesh
            )
        return x.reshape(-1, x.shape[-1])
