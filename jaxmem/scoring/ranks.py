"""Each target's rank among its logits, which is all that triage needs of the model."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxmem.models import shards
from jaxmem.models.cache import Step
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import for_hosts, over_rows, place_rows
from jaxmem.scoring.head import map_tiles
from jaxmem.scoring.pipelining import launch_ahead
from jaxmem.scoring.shapes import Capacity, ceil_div, round_up, rows_in_replica


def rank_tokens(
    forward: Forward,
    rows: Int[np.ndarray, "rows tokens"],
    targets: int,
    indices: np.ndarray,
    batch_size: int | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each of the indices with the ranks of its row's last tokens. The best rank is 1."""
    capacity, replicas, inputs = Capacity.of(forward), forward.replicas, rows.shape[1] - 1
    height = rows_in_replica(forward, batch_size) or ceil_div(capacity.prefix_tokens, inputs)
    height = min(height, round_up(ceil_div(len(rows), replicas))) * replicas
    positions = np.tile(np.arange(inputs, dtype=np.int32), (height, 1))

    def launch(batch: np.ndarray) -> Array:
        tokens = rows[np.resize(batch, height)]
        features = forward.features(Step(tokens[:, :-1], positions, positions), None, targets)
        wanted = place_rows(tokens[:, -targets:].ravel(), forward.mesh)
        tile = capacity.head_positions
        return for_hosts(_ranks(forward.readout, features, wanted, tile, forward.mesh))

    batches = (indices[first : first + height] for first in range(0, len(indices), height))
    for batch, ranks in launch_ahead(lambda _: next(batches, None), launch):
        yield from zip(batch.tolist(), ranks.reshape(height, -1), strict=False)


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
