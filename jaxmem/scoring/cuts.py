"""What a decoding does to logits, without a sort.

Every sampling scheme keeps the logits at or above some floor, so ties stay together. It is thus
described by that floor and the normaliser of what is left: two numbers for each position.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmem.scoring.decoding import Decoding

Logits = Float[Array, "positions vocabulary"]
Column = Float[Array, "positions 1"]
Tokens = Int[Array, "positions n"]

_BLOCK = 64
_WHOLE = 1 << 30  # a probability of 1, in fixed point


class Ranked(NamedTuple):
    """Logits, with the largest in order: at least as many as any top-k needs."""

    logits: Logits
    best: Float[Array, "positions k"]
    best_tokens: Int[Array, "positions k"]

    def log_probs(self, tokens: Tokens | None, decoding: Decoding) -> Float[Array, "positions n"]:
        """What the decoding gives to these tokens, or to all. NaN where the logits are broken."""
        peak, chosen = self.best[:, :1], self.logits
        if tokens is None:
            tokens = jnp.arange(chosen.shape[-1])[None]
        else:
            chosen = jnp.take_along_axis(chosen, tokens, axis=-1)
        if decoding.greedy:
            log_probs = jnp.where(tokens == self.best_tokens[:, :1], 0.0, -jnp.inf)
        else:
            floor, log_normaliser = _cut(self.logits, self.best, decoding)
            scaled = (chosen - peak) / decoding.temperature
            log_probs = jnp.where(chosen >= floor, scaled - log_normaliser, -jnp.inf)
        # Comparisons with NaN are false, which would read as "impossible".
        broken = jnp.isnan(self.logits.sum(-1, keepdims=True)) | jnp.isinf(peak)
        return jnp.where(broken, jnp.nan, log_probs)


def rank(
    logits: Logits,
    decodings: Sequence[Decoding],
    differ: Callable[[Tokens, Tokens], Array],
    least: int = 1,
) -> Ranked:
    """`differ` says whether two tokens' logits differed before they were rounded to float32.

    Rounding ties the k-th logit with the next once in 10,000 positions or so. Such a tie is
    undone, since one more token in the normaliser can move log q by 0.1.
    """
    ks = sorted({d.top_k for d in decodings if d.top_k and d.top_k < logits.shape[-1]})
    best, tokens = largest(logits, max([least, *(k + 1 for k in ks)]))
    if ks:
        out = jnp.array(ks)
        by_rounding = (best[:, out] == best[:, out - 1]) & differ(
            tokens[:, out], tokens[:, out - 1]
        )
        lowered = jnp.where(by_rounding, jnp.nextafter(best[:, out], -jnp.inf), best[:, out])
        best = best.at[:, out].set(lowered)
        logits = jnp.put_along_axis(logits, tokens[:, out], lowered, axis=-1, inplace=False)
    return Ranked(logits, best, tokens)


def largest(
    values: Float[Array, "positions vocabulary"], k: int
) -> tuple[Float[Array, "positions k"], Int[Array, "positions k"]]:
    """`lax.top_k`, which on a GPU would sort whole rows. The lowest index wins a tie."""
    positions, size = values.shape
    if 2 * k * _BLOCK > size:
        return _top_k(values, k)
    padded = jnp.pad(values, ((0, 0), (0, -size % _BLOCK)), constant_values=-jnp.inf)
    blocks = padded.reshape(positions, -1, _BLOCK)
    # The k largest values lie in the k blocks with the largest maxima.
    chosen = jnp.sort(_top_k(blocks.max(-1), k)[1])
    candidates = jnp.take_along_axis(blocks, chosen[..., None], axis=1).reshape(positions, -1)
    best, where = _top_k(candidates, k)
    return best, jnp.take_along_axis(chosen, where // _BLOCK, axis=1) * _BLOCK + where % _BLOCK


def _top_k(values: Array, k: int) -> tuple[Array, Array]:
    # Without barriers, slicing the results makes XLA's CPU backend sort after all. One barrier
    # around both crashes it.
    best, where = map(jax.lax.optimization_barrier, jax.lax.top_k(values, k))
    return best, where


def _cut(logits: Logits, best: Array, decoding: Decoding) -> tuple[Column, Column]:
    """The floor, and the log of the normaliser relative to the largest logit."""
    k, peak = decoding.top_k, best[:, :1]
    floor, copies = jnp.full_like(peak, -jnp.inf), jnp.ones((1, 1), jnp.int32)
    if k and k < logits.shape[-1]:
        # From here on k values stand for the row, and the last for all that tie with it.
        floor = best[:, k - 1 : k]
        ties = (logits >= floor).sum(-1, keepdims=True) - k
        logits, copies = best[:, :k], jnp.where(jnp.arange(k) == k - 1, 1 + ties, 1)
    mass = copies * jnp.exp((logits - peak) / decoding.temperature)
    if decoding.top_p < 1:
        floor = jnp.fmax(floor, _nucleus_floor(logits, mass, decoding.top_p))
    if decoding.min_p > 0:
        floor = jnp.maximum(floor, peak + decoding.temperature * math.log(decoding.min_p))
    # The best token's mass of 1 is kept out of the sum, so that q = 1 - 1e-9 is not q = 1.
    below = jnp.where((logits >= floor) & (logits < peak), mass, 0).sum(-1, keepdims=True)
    level = jnp.where(logits == peak, copies, 0).sum(-1, keepdims=True) - 1
    return floor, jnp.log1p(below + level)


def _nucleus_floor(logits: Logits, mass: Logits, p: float) -> Column:
    """The greatest float with p of the mass at or above it, found two bits at a time."""
    # Integer sums are exact in any order, so the compiler is free to vectorise them.
    shares = jnp.round(mass * (_WHOLE / mass.sum(-1, keepdims=True))).astype(jnp.int32)

    def refine(index: Array, bits: Array) -> Array:
        unit = jnp.uint32(1 << 30) >> (2 * index.astype(jnp.uint32))
        kept = [jnp.where(logits >= _nth_float(bits + d * unit), shares, 0) for d in (1, 2, 3)]
        # One reduction for the three sums reads the row once, and copies nothing.
        sums = jax.lax.reduce(kept, [0] * 3, lambda a, b: jax.tree.map(jnp.add, a, b), [1])
        digit = (jnp.stack(sums, -1) >= math.ceil(p * _WHOLE)).sum(-1, jnp.uint32, keepdims=True)
        return bits + digit * unit

    return _nth_float(jax.lax.fori_loop(0, 16, refine, jnp.zeros_like(logits[:, :1], jnp.uint32)))


def _nth_float(n: Array) -> Array:
    """Counts through all float32 values in increasing order, with NaNs at both ends."""
    sign = jnp.uint32(1 << 31)
    return jax.lax.bitcast_convert_type(jnp.where(n >= sign, n - sign, ~n), jnp.float32)
