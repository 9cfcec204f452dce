"""Runs a decoder on a mesh.

The unit of compilation is one block, which the host calls once for each layer. Compile time is
then the same at any depth, as with `lax.scan`, but no layer's weights are copied out of a stack,
and the last layer can skip the positions that nobody reads.
"""

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Bool, Float

from jaxmem.models.cache import Step
from jaxmem.models.decoder import Block, Decoder, Embedding, Head, Pools, Stream
from jaxmem.models.mesh import ROWS, over_rows, place_rows
from jaxmem.models.precision import Precision


@functools.partial(jax.jit, static_argnames="mesh")
def embed(embedding: Embedding, step: Step, mesh: Mesh) -> Stream:
    return over_rows(Embedding.__call__, mesh, embedding, step)


@functools.partial(jax.jit, static_argnames=("keep", "precision", "mesh"), donate_argnames="pools")
def apply_block(
    block: Block, x: Stream, pools: Pools, step: Step, keep: int, precision: Precision, mesh: Mesh
) -> tuple[Stream, Pools]:
    call = functools.partial(Block.__call__, keep=keep, precision=precision)
    return over_rows(call, mesh, block, x, pools, step)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Readout:
    """Features to logits, as a pytree, so that a scorer can fuse it into its own program."""

    head: Head
    precision: Precision = field(metadata={"static": True})

    def logits(self, features: Array) -> Float[Array, "positions vocabulary"]:
        return self.head(features, self.precision)

    def differ(self, features: Array, a: Array, b: Array) -> Bool[Array, "positions n"]:
        """Whether the logits of tokens `a` and `b` differ, even by less than they are rounded."""
        return self.head.difference(features, a, b) != 0


@dataclass(frozen=True)
class Forward:
    """All that the scorers know of a model."""

    decoder: Decoder
    mesh: Mesh
    precision: Precision

    @property
    def vocabulary(self) -> int:
        return self.decoder.architecture.vocabulary

    @property
    def cell_bytes(self) -> int:
        """What one token takes in the cache."""
        layers = self.decoder.architecture.layers
        return sum(2 * 4 * layer.heads * layer.head_size for layer in layers)

    @property
    def readout(self) -> Readout:
        return Readout(self.decoder.head, self.precision)

    def new_cache(self, cells: int) -> list[Pools]:
        """An empty cache with `cells` cells on each device."""
        zeros = functools.partial(jnp.zeros, device=NamedSharding(self.mesh, ROWS))
        layers = self.decoder.architecture.layers
        shapes = [(self.mesh.size * cells, layer.heads, layer.head_size) for layer in layers]
        return [(zeros(shape, jnp.float32), zeros(shape, jnp.float32)) for shape in shapes]

    def features(
        self, step: Step, cache: list[Pools] | None, keep: int
    ) -> Float[Array, "rows*keep width"]:
        """The head's input at the last `keep` positions of each row. Updates `cache` in place."""
        step = place_rows(step, self.mesh)
        x = embed(self.decoder.embedding, step, self.mesh)
        blocks = self.decoder.blocks
        cache = cache or [(None, None)] * len(blocks)
        for index, block in enumerate(blocks):
            needed = keep if index == len(blocks) - 1 else x.shape[1]
            x, cache[index] = apply_block(
                block, x, cache[index], step, needed, self.precision, self.mesh
            )
        return x.reshape(-1, x.shape[-1])
