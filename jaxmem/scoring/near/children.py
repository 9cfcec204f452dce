"""The device programs that turn a branch's features into its children."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Float, Int

from jaxmem.core.decoding import Decoding
from jaxmem.models import shards
from jaxmem.models.forward import Readout
from jaxmem.models.mesh import ROWS, rows_and_shards
from jaxmem.scoring.cuts import Ranked
from jaxmem.scoring.head import map_ranked
from jaxmem.scoring.near.tree import OTHER


@dataclass(frozen=True)
class ChildLister:
    decodings: tuple[Decoding, ...]  # each position comes with the index of its own
    listed: int  # how many of the most probable tokens are listed one by one
    tiles: tuple[int, int]
    mesh: Mesh

    @functools.partial(jax.jit, static_argnums=0)
    def children(
        self,
        readout: Readout,
        features: Float[Array, "positions width"],
        decoding: Int[Array, " positions"],
        special: Int[Array, "positions special"],
    ) -> tuple[Int[Array, "positions children"], Float[Array, "positions children"]]:
        """The special tokens, the most probable ones, and last the sum of all others."""

        def of(ranked: Ranked, extras: tuple[Array, Array]) -> tuple[Array, Array]:
            decoding, special = extras
            best = ranked.best_tokens[:, : self.listed]
            # Padding and repeats become a token that is listed anyway, with no probability.
            unused = (special < 0) | jnp.tril(special[..., None] == special[:, None], -1).any(-1)
            void = jnp.hstack([unused, (best[..., None] == special[:, None]).any(-1)])
            tokens = jnp.hstack([jnp.where(unused, best[:, :1], special), best])
            every = self._log_probs(ranked, decoding)
            log_probs = jnp.where(void, -jnp.inf, shards.take(every, tokens))
            rest = shards.logsumexp(shards.put(every, tokens, -jnp.inf))
            other = jnp.full_like(best[:, :1], OTHER)
            return jnp.hstack([tokens, other]), jnp.hstack([log_probs, rest])

        settings = self.decodings, self.tiles, self.mesh, self.listed
        return map_ranked(of, readout, features, (decoding, special), *settings)

    @functools.partial(jax.jit, static_argnums=0)
    def full_rows(
        self,
        readout: Readout,
        features: Float[Array, "positions width"],
        decoding: Int[Array, " positions"],
    ) -> Float[Array, "positions vocabulary"]:
        """Each shard gets its replica's rows whole, since the others may be on other hosts."""
        settings = self.decodings, self.tiles, self.mesh, 1, rows_and_shards(self.mesh)
        rows = map_ranked(self._log_probs, readout, features, decoding, *settings)
        return jax.lax.with_sharding_constraint(rows, NamedSharding(self.mesh, ROWS))

    def _log_probs(self, ranked: Ranked, decoding: Array) -> Float[Array, "positions shard"]:
        every = ranked.log_probs(None, self.decodings[0])
        for index, each in enumerate(self.decodings[1:], 1):
            every = jnp.where(decoding[:, None] == index, ranked.log_probs(None, each), every)
        return every
