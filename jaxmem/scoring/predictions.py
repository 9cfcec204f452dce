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


def predict_tokens(
    forward: Forward,
    rows: ChunkRows,
    targets: int,
    decodings: tuple[Decoding, ...],
    indices: np.ndarray,
    batch_size: int | None = None,
) -> Iterator[tuple[int, Float[np.ndarray, "targets decodings"]]]:
    """Yields each of the indices with an upper bound on its row's last tokens' log-probabilities.

    The bound is the decoding's log-probability of the best token, less the gap from that token's
    logit to the target's. It keeps the decoding's normaliser. But no token is cut, and a low
    temperature does not widen the gap, so a slightly different context gives a similar bound.
    """
    capacity = Capacity.of(forward)
    tiles = capacity.head_positions, capacity.cut_positions
    return _map_rows(_bounds, (decodings, tiles), forward, rows, targets, indices, batch_size)


def rank_tokens(
    forward: Forward,
    rows: ChunkRows,
    targets: int,
    indices: np.ndarray,
    batch_size: int | None = None,
) -> Iterator[tuple[int, Int[np.ndarray, " targets"]]]:
    """Yields each of the indices with the ranks of its row's last tokens. The best rank is 1."""
    tile = Capacity.of(forward).head_positions
    return _map_rows(_ranks, (tile,), forward, rows, targets, indices, batch_size)


def _map_rows(
    head: Callable[..., Array],
    settings: tuple,
    forward: Forward,
    rows: ChunkRows,
    targets: int,
    indices: np.ndarray,
    batch_size: int | None,
) -> Iterator[tuple[int, np.ndarray]]:
    capacity, replicas, inputs = Capacity.of(forward), forward.replicas, rows.shape[1] - 1
    height = rows_in_replica(forward, batch_size) or ceil_div(capacity.prefix_tokens, inputs)
    height = min(height, round_up(ceil_div(len(rows), replicas))) * replicas
    positions = np.tile(np.arange(inputs, dtype=np.int32), (height, 1))

    def launch(batch: np.ndarray) -> Array:
        tokens = rows[np.resize(batch, height)]
        features = forward.features(Step(tokens[:, :-1], positions, positions), None, targets)
        wanted = forward.place(tokens[:, -targets:].ravel())
        return for_hosts(
            forward.call(head, forward.readout, features, wanted, *settings, forward.mesh)
        )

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
