"""One target on the devices: its loss after each prompt, and the gradient of that loss."""

import functools
from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from jaxmem.core.errors import JaxmemError
from jaxmem.models.decoder import Decoder, Embedding, Stream
from jaxmem.models.forward import DecoderForward, embed
from jaxmem.models.mesh import for_hosts, over_rows, place_rows, rows_and_shards
from jaxmem.models.precision import Precision
from jaxmem.scoring.loss import LossBatch, suffix_losses, total_loss
from jaxmem.scoring.shapes import Capacity, ceil_div
from jaxmem.search.descent import Prompt, PromptBatch
from jaxmem.text.store import Split

CHOICES = 256  # substitutes for each token, as in Zou et al.


@dataclass(frozen=True)
class DeviceObjective:
    """Prompts are padded to `prompt_length` and the suffix to `keep`, so no shape changes."""

    forward: DecoderForward
    lead: np.ndarray  # a BOS, or nothing
    suffix: np.ndarray
    allowed: np.ndarray
    prompt_length: int
    keep: int
    most_prompts: int  # in one call of `evaluate`

    def split(self, prompt: Prompt) -> Split:
        tokens = np.concatenate([self.lead, prompt, self.suffix], dtype=np.int32)
        return Split(tokens, len(tokens) - len(self.suffix))

    def evaluate(
        self, prompts: PromptBatch
    ) -> tuple[Float[np.ndarray, " count"], Bool[np.ndarray, " count"]]:
        forward, capacity = self.forward, Capacity.of(self.forward)
        in_replica = ceil_div(self.most_prompts, forward.replicas)
        passes = ceil_div(in_replica * self._width, capacity.prefix_tokens)
        height = ceil_div(in_replica, passes) * forward.replicas

        def launch(some: PromptBatch) -> list[jax.Array]:
            rows = self._rows(some, height)
            features = forward.features(rows.step, None, self.keep)
            rows, tile = place_rows(rows, forward.mesh), capacity.head_positions
            results = suffix_losses(forward.readout, features, rows, tile, forward.mesh)
            return list(map(for_hosts, results))

        launched = [launch(prompts[at : at + height]) for at in range(0, len(prompts), height)]
        losses, leads = (np.concatenate(x)[: len(prompts)] for x in zip(*launched, strict=True))
        if not np.isfinite(losses).all():
            raise JaxmemError("the search met a loss that is not finite; are the weights broken?")
        return losses, leads

    def substitutes(self, prompt: Prompt) -> Int[np.ndarray, "length choices"]:
        slopes = self.slopes(prompt)[:, self.allowed]
        choices = min(CHOICES, len(self.allowed))
        return np.sort(self.allowed[np.argpartition(slopes, choices - 1)[:, :choices]])

    def slopes(self, prompt: Prompt) -> Float[np.ndarray, "length vocabulary"]:
        """The gradient of the loss with respect to the prompt's one-hot tokens."""
        forward = self.forward
        rows = place_rows(self._rows(prompt[None], forward.replicas), forward.mesh)
        end = self._width + 1 - len(self.suffix)
        places = np.arange(end - self.prompt_length, end, dtype=np.int32)
        tile = Capacity.of(forward).head_positions
        slopes = _slopes(forward.decoder, rows, places, tile, forward.precision, forward.mesh)
        return np.asarray(for_hosts(slopes))[self.prompt_length - len(prompt) : self.prompt_length]

    @property
    def _width(self) -> int:
        return self.prompt_length + self.keep - 1

    def _rows(self, prompts: PromptBatch, height: int) -> LossBatch:
        return LossBatch.of(list(map(self.split, prompts)), height, self._width, self.keep)


@functools.partial(jax.jit, static_argnames=("tile", "precision", "mesh"))
def _slopes(
    decoder: Decoder,
    rows: LossBatch,
    places: Int[Array, " prompt_length"],
    tile: int,
    precision: Precision,
    mesh: Mesh,
) -> Float[Array, "rows*prompt_length vocabulary"]:
    forward = DecoderForward(mesh, precision, decoder.architecture.vocabulary, decoder)

    def by_token(embedding: Embedding, gradient: Stream) -> Array:
        gradient = embedding.scale * gradient.reshape(-1, gradient.shape[-1])
        if embedding.projection is not None:
            gradient = precision.project(gradient, embedding.projection.weight[...].T)
        return precision.project(gradient, embedding.tokens.weight[...])

    embedded = embed(decoder.embedding, rows.step, mesh)
    gradient = jax.grad(lambda x: total_loss(forward, x, rows, tile))(embedded)
    gradient = gradient.reshape(*np.shape(rows.step.tokens), -1)[:, places]
    return over_rows(by_token, mesh, decoder.embedding, gradient, out_specs=rows_and_shards(mesh))
