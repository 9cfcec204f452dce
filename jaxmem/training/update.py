"""One update of Adam, on float32 weights that are split as the model's are."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float

from jaxmem.models.architecture import Architecture
from jaxmem.models.decoder import Decoder
from jaxmem.models.forward import DecoderForward, embed
from jaxmem.models.mesh import place_rows
from jaxmem.models.shards import DATA
from jaxmem.models.sizing import HEAD_POSITIONS
from jaxmem.scoring.loss import LossBatch, gradient_precision, total_loss
from jaxmem.scoring.shapes import ceil_div
from jaxmem.text.store import Split

BYTES_PER_WEIGHT = 20  # the model's own, the copy that learns, its gradient and two moments

Weights = dict[str, Array]  # as `Decoder.weights` names them

_ADAM = optax.scale_by_adam()


class State(NamedTuple):
    weights: Weights
    moments: optax.ScaleByAdamState

    @classmethod
    def of(cls, decoder: Decoder, mesh: Mesh) -> "State":
        """With copies of the weights, since an update consumes its state."""

        def start(weights: Weights) -> State:
            copies = {name: jnp.array(x, jnp.float32) for name, x in weights.items()}
            return cls(copies, _ADAM.init(copies))

        weights = decoder.arrays()
        places: dict = {name: weight.sharding for name, weight in weights.items()}
        moments = optax.ScaleByAdamState(NamedSharding(mesh, P()), places, places)
        return jax.jit(start, out_shardings=cls(places, moments))(weights)


class Updater(NamedTuple):
    architecture: Architecture
    mesh: Mesh
    batch_size: int
    pass_tokens: int = HEAD_POSITIONS  # in a replica at once; a larger batch sums its gradients

    def __call__(
        self, state: State, batch: Sequence[Split], width: int, rate: float
    ) -> tuple[State, Float[Array, ""]]:
        """Also returns the mean loss of the batch's targets. Rows are padded to `width` inputs."""
        replicas = self.mesh.shape[DATA]
        in_replica = ceil_div(self.batch_size, replicas)
        passes = ceil_div(in_replica, max(self.pass_tokens // width, 1))
        rows = LossBatch.of(batch, replicas * passes * ceil_div(in_replica, passes), width, width)
        return _update(self, passes, state, place_rows(rows, self.mesh), rate)

    def loss_and_gradients(
        self, weights: Weights, rows: LossBatch, passes: int
    ) -> tuple[Array, Weights]:
        targets = jnp.sum(rows.counted)

        def add(total: Weights, some: LossBatch) -> tuple[Weights, Array]:
            loss, gradients = jax.value_and_grad(lambda w: self._loss(w, some) / targets)(weights)
            return optax.tree.add(total, gradients), loss

        # Each pass takes rows from every replica.
        by_pass = jax.tree.map(lambda x: x.reshape(-1, passes, *x.shape[1:]).swapaxes(0, 1), rows)
        gradients, losses = jax.lax.scan(add, optax.tree.zeros_like(weights), by_pass)
        return losses.sum(), gradients

    def _loss(self, weights: Weights, rows: LossBatch) -> Array:
        mesh, decoder = self.mesh, Decoder(self.architecture)
        for name, weight in decoder.weights().items():
            weight.set_value(weights[name])
        forward = DecoderForward(mesh, gradient_precision(mesh), decoder.head.vocabulary, decoder)
        embedded = embed(decoder.embedding, rows.step, mesh)
        return total_loss(forward, embedded, rows, self.pass_tokens)


@functools.partial(jax.jit, static_argnames=("updater", "passes"), donate_argnames="state")
def _update(
    updater: Updater, passes: int, state: State, rows: LossBatch, rate: float
) -> tuple[State, Array]:
    loss, gradients = updater.loss_and_gradients(state.weights, rows, passes)
    # Clipped to a norm of 1. Optax's own clipping divides, so XLA would store a copy of them.
    clipped = optax.tree.scale(1 / jnp.maximum(optax.tree.norm(gradients), 1), gradients)
    directions, moments = _ADAM.update(clipped, state.moments)
    return State(optax.tree.add_scale(state.weights, -rate, directions), moments), loss
