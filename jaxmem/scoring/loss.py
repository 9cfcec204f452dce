"""The cross-entropy of target tokens, which the search and training both differentiate.

Forwards and backwards, a device holds the logits of one tile of positions and one shard at a time.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmem.models import shards
from jaxmem.models.cache import Step
from jaxmem.models.forward import DecoderForward, FlatStream, Readout
from jaxmem.models.mesh import over_rows, platform
from jaxmem.models.precision import Precision
from jaxmem.scoring.head import map_tiles
from jaxmem.scoring.rows import align_right
from jaxmem.text.store import Split


class LossBatch(NamedTuple):
    """Whole sequences, aligned at the right."""

    step: Step
    targets: Int[ArrayLike, "rows keep"]
    counted: Bool[ArrayLike, "rows keep"]  # the targets that are in a suffix

    @classmethod
    def of(cls, splits: Sequence[Split], height: int, width: int, keep: int) -> "LossBatch":
        rows = {place: (split.tokens, 0) for place, split in enumerate(splits)}
        counted = np.zeros((height, keep), bool)
        for place, split in enumerate(splits):
            counted[place, -split.suffix :] = True
        return cls(*align_right(rows, height, width, keep), counted)

    @property
    def keep(self) -> int:
        return np.shape(self.targets)[1]


def gradient_precision(mesh: Mesh, asked: str = "auto") -> Precision:
    """Never float16, in which gradients underflow. On a GPU the fast choice is TF32."""
    exact = asked == "float32" or platform(mesh) == "cpu"
    return Precision.FLOAT32 if exact else Precision.BFLOAT16_X3


@functools.partial(jax.jit, static_argnames=("tile", "mesh"))
def suffix_losses(
    readout: Readout,
    features: Float[Array, "rows*keep width"],
    rows: LossBatch,
    tile: int,
    mesh: Mesh,
) -> tuple[Float[Array, " rows"], Bool[Array, " rows"]]:
    """Each suffix's -log q over the whole vocabulary, and whether every token is the likeliest."""

    def in_replica(readout: Readout, features: Array, targets: Array, counted: Array) -> tuple:
        def tiled(features: Array, targets: Array) -> tuple[Array, Array]:
            logits = readout.logits(features)
            leads = shards.take(logits, targets) >= shards.peak(logits)
            return _cross_entropy(logits, targets), leads

        # With several tiles, the backward pass computes the logits again, and does not store them.
        function = tiled if len(features) <= tile else jax.checkpoint(tiled)
        results = map_tiles(function, tile, features, targets.reshape(-1, 1))
        losses, leads = (each.reshape(targets.shape) for each in results)
        return losses.sum(-1, where=counted), leads.all(-1, where=counted)

    return over_rows(in_replica, mesh, readout, features, rows.targets, rows.counted)


def total_loss(forward: DecoderForward, embedded: FlatStream, rows: LossBatch, tile: int) -> Array:
    """The sum of `suffix_losses`, from the rows' embedded tokens."""
    features = forward.run_blocks(embedded, rows.step, None, rows.keep)
    return suffix_losses(forward.readout, features, rows, tile, forward.mesh)[0].sum()


@jax.custom_vjp
def _cross_entropy(
    logits: Float[Array, "positions shard"], targets: Int[Array, "positions 1"]
) -> Float[Array, "positions 1"]:
    """Its gradient can overwrite the logits. Autodiff would fill two more arrays as large."""
    return _forward(logits, targets)[0]


def _forward(logits: Array, targets: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    peak = shards.peak(logits)
    mass = jnp.exp(logits - peak)
    total = shards.total(mass.sum(-1, keepdims=True))
    return peak - shards.take(logits, targets) + jnp.log(total), (mass, total, targets)


def _backward(kept: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, None]:
    mass, total, targets = kept
    is_target = shards.token_ids(mass.shape[-1])[None] == targets
    return mass * (cotangent / total) - jnp.where(is_target, cotangent, 0), None


_cross_entropy.defvjp(_forward, _backward)
