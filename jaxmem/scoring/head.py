"""Features to scores in one program. Logits exist a tile at a time, and never leave the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxmem.core.decoding import UNCHANGED, Decoding
from jaxmem.models.forward import Readout
from jaxmem.models.mesh import ROWS, over_rows
from jaxmem.scoring import cuts
from jaxmem.scoring.shapes import ceil_div


@functools.partial(jax.jit, static_argnames=("decodings", "tiles", "mesh", "gauged"))
def target_log_probs(
    readout: Readout,
    features: Float[Array, "positions width"],
    targets: Int[Array, " positions"],
    decodings: tuple[Decoding, ...],
    tiles: tuple[int, int],
    mesh: Mesh,
    gauged: bool = False,
) -> Float[Array, "positions columns"]:
    """A column for each decoding. If `gauged`, the plain log-probability and the shortfall too."""

    def score(ranked: cuts.Ranked, targets: Array) -> Array:
        columns = [ranked.log_probs(targets[:, None], each) for each in decodings]
        if gauged:
            plain = ranked.log_probs(targets[:, None], UNCHANGED)
            shortfalls = jnp.stack([ranked.shortfall(targets[:, None], d) for d in decodings])
            columns += [plain, jnp.where(jnp.isnan(plain), jnp.nan, shortfalls.min(0))]
        return jnp.hstack(columns)

    return map_ranked(score, readout, features, targets, decodings, tiles, mesh)


def map_ranked(
    function: Callable[[cuts.Ranked, Any], Any],
    readout: Readout,
    features: Float[Array, "positions width"],
    extras: Any,
    decodings: tuple[Decoding, ...],
    tiles: tuple[int, int],
    mesh: Mesh,
    least_ranked: int = 1,
    out_specs: Any = ROWS,
) -> Any:
    """Maps `function` over positions, with one tile size for the product and one for the rest."""

    def on_device(readout: Readout, features: Array, extras: Any) -> Any:
        def reduce(logits: cuts.Logits, features: Array, extras: Any) -> Any:
            differ = functools.partial(readout.differ, features)
            return function(cuts.rank(logits, decodings, differ, least_ranked), extras)

        def project(features: Array, extras: Any) -> Any:
            return map_tiles(reduce, tiles[1], readout.logits(features), features, extras)

        if readout.is_identity:  # a tile would only be a copy
            return project(features, extras)
        return map_tiles(project, tiles[0], features, extras)

    return over_rows(on_device, mesh, readout, features, extras, out_specs=out_specs)


def map_tiles(function: Callable[..., Any], most: int, *arguments: Any) -> Any:
    """Maps over equal tiles of the leading axis, so that one loop body serves them all."""
    size = len(arguments[0])
    if (least := ceil_div(size, most)) == 1:
        return function(*arguments)
    # Padding would copy the arguments, which may be logits.
    count = next((each for each in range(least, 2 * least) if size % each == 0), least)
    tile = ceil_div(size, count)

    def split(x: Array) -> Array:
        padding = [(0, count * tile - size)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(count, tile, *x.shape[1:])

    results = jax.lax.map(lambda each: function(*each), jax.tree.map(split, arguments))
    return jax.tree.map(lambda x: x.reshape(count * tile, *x.shape[2:])[:size], results)
