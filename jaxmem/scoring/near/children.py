"""The device programs that turn a branch's features into its children."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxmem.core.decoding import Decoding
from jaxmem.models import shards
from jaxmem.models.forward import Readout
from jaxmem.models.mesh import rows_and_shards
from jaxmem.scoring.cuts import Ranked
from jaxmem.scoring.head import map_ranked
from jaxmem.scoring.near.tree import OTHER


@dataclass(frozen=True)
class ChildLister:
    decoding: Decoding
    listed: int  # how many of the most probable tokens are listed one by one
    tiles: tuple[int, int]
    mesh: Mesh

    @functools.partial(jax.jit, static_argnums=0)
    def children(
        self,
        readout: Readout,
        features: Float[Array, "positions width"],
        special: Int[Array, "positions special"],
    ) -> tuple[Int[Array, "positions children"], Float[Array, "positions children"]]:
        """The special tokens, the most probable ones, and last the sum of all others."""

        def of(ranked: Ranked, special: Array) -> tuple[Array, Array]:
            best = ranked.best_tokens[:, : self.listed]
            # Padding and repeats become a token that is listed anyway, with no probability.
            void = jnp.hstack([special < 0, (best[..., None] == special[:, None]).any(-1)])
            tokens = jnp.hstack([jnp.where(special < 0, best[:, :1], special), best])
            every = ranked.log_probs(None, self.decoding)
            log_probs = jnp.where(void, -jnp.inf, shards.take(every, tokens))
            rest = shards.logsumexp(shards.put(every, tokens, -jnp.inf))
            other = jnp.full_like(best[:, :1], OTHER)
            return jnp.hstack([tokens, other]), jnp.hstack([log_probs, rest])

        settings = (self.decoding,), self.tiles, self.mesh, self.listed
        return map_ranked(of, readout, features, special, *settings)

    @functools.partial(jax.jit, static_argnums=0)
    def full_rows(
        self, readout: Readout, features: Float[Array, "positions width"]
    ) -> Float[Array, "positions vocabulary"]:
        def of(ranked: Ranked, _: None) -> Array:
            return ranked.log_probs(None, self.decoding)

        settings = (self.decoding,), self.tiles, self.mesh
        return map_ranked(of, readout, features, None, *settings, 1, rows_and_shards(self.mesh))
