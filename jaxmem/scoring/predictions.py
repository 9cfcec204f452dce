"""What triage needs of the model: a prediction for each token of a document, or its rank."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxmem.core.decoding import Decoding
from jaxmem.models import shards
from jaxmem.models.cache import Step
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import for_hosts, over_rows
from jaxmem.scoring.cuts import Ranked
from jaxmem.scoring.head import map_ranked, map_tiles
from jaxmem.scoring.pipelining import launch_ahead
from jaxmem.scoring.shapes import Capacity, ceil_div, round_up, rows_in_replica

ChunkRows = Int[np.ndarray, "rows tokens"]

_LEAST_OTHERS = 2048  # tokens beside a text's own, in a rough prediction


def predict_tokens(
    forward: Forward,
    rows: ChunkRows,
    targets: int,
    decodings: tuple[Decoding, ...],
    indices: np.ndarray,
    batch_size: int | None = None,
    rough: bool = False,
) -> Iterator[tuple[int, Float[np.ndarray, "targets decodings"]]]:
    """Yields each of the indices with an upper bound on its row's last tokens' log-probabilities.

    The bound is the decoding's log-probability of the best token, less the gap from that token's
    logit to the target's. It keeps the decoding's normaliser. But no token is cut, and a low
    temperature does not widen the gap, so a slightly different context gives a similar bound.

    If `rough`, the logits of tokens that the rows lack may be left out. That raises the bounds
    only a little, since the model expects few such tokens.
    """
    capacity = Capacity.of(forward)
    tiles = capacity.head_positions, capacity.cut_positions
    readout, wanted = forward.readout, rows[:, -targets:]
    if rough and (narrow := forward.readout_among(tokens := _vocabulary_of(rows, forward))):
        readout, wanted = narrow, np.searchsorted(tokens, wanted).astype(np.int32)

    def head(features: Array, wanted: Array) -> Array:
        return forward.call(_bounds, readout, features, wanted, decodings, tiles, forward.mesh)

    return _map_rows(head, forward, rows, wanted, indices, batch_size)


def _vocabulary_of(rows: ChunkRows, forward: Forward) -> np.ndarray:
    """Their own tokens, and up to a round number the first others, which tend to be common."""
    own, shards = np.unique(rows), forward.mesh.size // forward.replicas
    size = ceil_div(round_up(len(own) + _LEAST_OTHERS), shards) * shards
    return np.union1d(own, np.setdiff1d(np.arange(size), own)[: size - len(own)])


def rank_tokens(
    forward: Forward,
    rows: ChunkRows,
    targets: int,
    indices: np.ndarray,
    batch_size: int | None = None,
) -> Iterator[tuple[int, Int[np.ndarray, " targets"]]]:
    """Yields each of the indices with the ranks of its row's last tokens. The best rank is 1."""
    tile = Capacity.of(forward).head_positions

    def head(features: Array, wanted: Array) -> Array:
        return forward.call(_ranks, forward.readout, features, wanted, tile, forward.mesh)

    return _map_rows(head, forward, rows, rows[:, -targets:], indices, batch_size)


def _map_rows(
    head: Callable[[Array, Array], Array],
    forward: Forward,
    rows: ChunkRows,
    targets: Int[np.ndarray, "rows targets"],
    indices: np.ndarray,
    batch_size: int | None,
) -> Iterator[tuple[int, np.ndarray]]:
    capacity, replicas, inputs = Capacity.of(forward), forward.replicas, rows.shape[1] - 1
    height = rows_in_replica(forward, batch_size) or ceil_div(capacity.prefix_tokens, inputs)
    height = min(height, round_up(ceil_div(len(rows), replicas))) * replicas
    positions = np.tile(np.arange(inputs, dtype=np.int32), (height, 1))

    def launch(batch: np.ndarray) -> Array:
        batch = np.resize(batch, height)
        step = Step(rows[batch, :-1], positions, positions)
        features = forward.features(step, None, targets.shape[1])
        return for_hosts(head(features, forward.place(targets[batch].ravel())))

    batches = (indices[first : first + height] for first in range(0, len(indices), height))
    for batch, found in launch_ahead(lambda _: next(batches, None), launch):
        yield from zip(batch.tolist(), np.split(found, height), strict=False)


@functools.partial(jax.jit, static_argnames=("decodings", "tiles", "mesh"))
def _bounds(
    readout: Readout,
    features: Float[Array, "positions width"],
    targets: Int[Array, " positions"],
    decodings: tuple[Decoding, ...],
    tiles: tuple[int, int],
    mesh: Mesh,
) -> Float[Array, "positions decodings"]:
    def bound(ranked: Ranked, targets: Array) -> Array:
        gap = ranked.best[:, :1] - shards.take(ranked.logits, targets[:, None])
        best = ranked.best_tokens[:, :1]
        bounds = [ranked.log_probs(best, d) - gap / max(d.temperature, 1) for d in decodings]
        # After an overflow, 0 keeps the window for the exact scorer to redo or report.
        return jnp.nan_to_num(jnp.hstack(bounds), nan=0, neginf=0)

    return map_ranked(bound, readout, features, targets, decodings, tiles, mesh)


@functools.partial(jax.jit, static_argnames=("tile", "mesh"))
def _ranks(
    readout: Readout,
    features: Float[Array, "positions width"],
    targets: Int[Array, " positions"],
    tile: int,
    mesh: Mesh,
) -> Int[Array, " positions"]:
    def on_device(readout: Readout, features: Array, targets: Array) -> Array:
        def count(features: Array, targets: Array) -> Array:
            logits = readout.logits(features)
            own = shards.take(logits, targets[:, None])
            greater = shards.total((logits > own).sum(-1))
            # After an overflow, rank 0 keeps the window for the exact scorer to redo or report.
            return jnp.where(jnp.isfinite(own[:, 0]), 1 + greater, 0)

        return map_tiles(count, tile, features, targets)

    return over_rows(on_device, mesh, readout, features, targets)
