"""What a decoding does to logits, without a sort.

Each decoding comes down to two numbers at a position: the least logit that it keeps (the floor),
and the log-sum of those kept. Tied logits are thus kept or dropped together. Each shard holds its
own logits, and only these numbers and the largest few logits pass between shards.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmem.core.decoding import STANDARDISED, Decoding
from jaxmem.models import shards

Logits = Float[Array, "positions shard"]
Column = Float[Array, "positions 1"]
TokenIds = Int[Array, "positions n"]

_BLOCK = 64
_WHOLE = 1 << 30  # a probability of 1, in fixed point
_NO_MASS = -200.0  # stands for any lower logit, since 0 × -inf would be NaN
_LEAST_VARIANCE = 1e-30


class Ranked(NamedTuple):
    """Logits, with the largest in order: at least as many as any top-k needs."""

    logits: Logits
    best: Float[Array, "positions k"]
    best_tokens: Int[Array, "positions k"]

    def log_probs(self, tokens: TokenIds | None, decoding: Decoding) -> Float[Array, "positions n"]:
        """What the decoding gives to these tokens, or to the shard's. NaN for broken logits."""
        peak, chosen = self.best[:, :1], self.logits
        if tokens is None:
            tokens = shards.token_ids(chosen.shape[-1])[None]
        else:
            chosen = shards.take(chosen, tokens)
        if decoding.greedy:
            log_probs = jnp.where(tokens == self.best_tokens[:, :1], 0.0, -jnp.inf)
        elif decoding == STANDARDISED:
            log_probs = _Whole(self, 1.0).standardised(chosen - peak)
        elif not decoding.truncates:
            scaled = (chosen - peak) / decoding.temperature
            log_probs = scaled - _Whole(self, decoding.temperature).log_normaliser
        else:
            cut = _Cut(self.logits, self.best, decoding)
            scaled = (chosen - peak) / decoding.temperature
            log_probs = jnp.where(chosen >= cut.floor, scaled - cut.log_normaliser, -jnp.inf)
        # Comparisons with NaN are false, which would read as "impossible".
        broken = jnp.isnan(shards.total(self.logits.sum(-1, keepdims=True))) | jnp.isinf(peak)
        return jnp.where(broken, jnp.nan, log_probs)

    def shortfall(self, token: Int[Array, "positions 1"], decoding: Decoding) -> Column:
        """If the decoding should keep the token, a difference of logits is off by at least this."""
        chosen = shards.take(self.logits, token)
        if decoding.greedy:
            return self.best[:, :1] - chosen
        return _Cut(self.logits, self.best, decoding).shortfall(chosen)


def rank(
    logits: Logits,
    decodings: Sequence[Decoding],
    differ: Callable[[TokenIds, TokenIds], Array],
    least: int = 1,
) -> Ranked:
    """`differ` says whether two tokens' logits differed before they were rounded to float32.

    Rounding ties the k-th logit with the next once in 10,000 positions or so. Such a tie is
    undone, since one more token in the normaliser can move log q by 0.1.
    """
    ks = sorted({d.top_k for d in decodings if d.top_k and d.top_k < _vocabulary(logits)})
    best, tokens = largest(logits, max([least, 2, *(k + 1 for k in ks)]))
    if ks:
        out = jnp.array(ks)
        tied = best[:, out] == best[:, out - 1]
        by_rounding = tied & differ(tokens[:, out], tokens[:, out - 1])
        lowered = jnp.where(by_rounding, jnp.nextafter(best[:, out], -jnp.inf), best[:, out])
        best = best.at[:, out].set(lowered)
        logits = shards.put(logits, tokens[:, out], lowered)
    return Ranked(logits, best, tokens)


def _vocabulary(logits: Logits) -> int:
    return logits.shape[-1] * shards.count()


def largest(
    values: Logits, k: int
) -> tuple[Float[Array, "positions k"], Int[Array, "positions k"]]:
    """The k largest values of all shards, and their tokens. The lowest token wins a tie."""
    size = values.shape[-1]
    best, places = _largest_in_shard(values, min(k, size))
    if shards.count() == 1:
        return best, places
    best, where = _top_k(shards.side_by_side(best), k)
    tokens = shards.side_by_side(places + shards.index() * size)
    return best, jnp.take_along_axis(tokens, where, axis=-1)


def _largest_in_shard(values: Logits, k: int) -> tuple[Array, Array]:
    """`lax.top_k`, which on a GPU would sort whole rows."""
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


class _Cut:
    """What a decoding keeps at each position."""

    def __init__(self, logits: Logits, best: Array, decoding: Decoding):
        k, peak = decoding.top_k, best[:, :1]
        floor, copies = jnp.full_like(peak, -jnp.inf), jnp.ones((1, 1), jnp.int32)
        self._across: Callable[[Any], Any] = shards.total
        if k and k < _vocabulary(logits):
            # From here on k values stand for the row, and the last for all that tie with it.
            floor = best[:, k - 1 : k]
            ties = _total((logits >= floor).astype(jnp.float32)) - k
            self._across = _unchanged  # since every shard has those k
            logits, copies = best[:, :k], jnp.where(jnp.arange(k) == k - 1, 1 + ties, 1)
        mass = copies * jnp.exp((logits - peak) / decoding.temperature)
        if decoding.min_p > 0:
            floor = jnp.maximum(floor, peak + decoding.temperature * math.log(decoding.min_p))
        self._decoding, self._logits, self._mass, self._steady_floor = decoding, logits, mass, floor
        if decoding.top_p < 1:
            floor = jnp.fmax(floor, _nucleus_floor(logits, mass, decoding.top_p, self._across))
        # The best token's mass of 1 is kept out of the sum, so that q = 1 - 1e-9 is not q = 1.
        below = self._total(jnp.where((logits >= floor) & (logits < peak), mass, 0))
        level = self._total(jnp.where(logits == peak, copies, 0)) - 1
        self.floor = floor
        self.log_normaliser = jnp.log1p(below + level)  # relative to the largest logit

    def shortfall(self, chosen: Column) -> Column:
        least, p = (self._steady_floor - chosen).clip(min=0), self._decoding.top_p
        if p == 1:
            return least
        # The nucleus's floor can jump. But an error under `half` leaves the tokens that are over
        # `half` above the chosen one ahead of it, and must bring their share of the mass under p.
        half = (self.floor - chosen).clip(min=0) / 2
        ahead = self._logits > chosen + half
        odds = self._total(self._mass * ahead) / self._total(self._mass * ~ahead)
        excess = self._decoding.temperature * jnp.log(odds * (1 - p) / p)
        return jnp.maximum(least, jnp.minimum(half, excess))

    def _total(self, x: Array) -> Array:
        return self._across(x.sum(-1, keepdims=True))


class _Whole:
    """The distribution over every token. Logits are scaled, and relative to the largest."""

    def __init__(self, ranked: Ranked, temperature: float):
        peak, second = ranked.best[:, :1], ranked.best[:, :2][:, -1:]
        self._second = ((second - peak) / temperature).clip(min=_NO_MASS)
        self._gaps = ((jnp.minimum(ranked.logits, second) - peak) / temperature).clip(min=_NO_MASS)
        # The best token's mass of 1 is kept out of the sum, so that q = 1 - 1e-9 is not q = 1.
        self._others = self._over_others(jnp.ones_like)
        self.log_normaliser = jnp.log1p(self._others)

    def standardised(self, gaps: Array) -> Array:
        """The normaliser cancels, so logits serve for log p."""
        whole = 1 + self._others
        mean = self._over_others(lambda gap: gap) / whole
        # About the mean, since a difference of two moments loses a nearly flat distribution's.
        variance = (self._over_others(lambda gap: jnp.square(gap - mean)) + mean**2) / whole
        # It is 0 where all tokens tie, or one has all the mass that float32 can show.
        return (gaps - mean) * jax.lax.rsqrt(variance.clip(min=_LEAST_VARIANCE))

    def _over_others(self, function: Callable[[Array], Array]) -> Column:
        """Σ mass × function, over all tokens but the best.

        That one is summed as a copy of the second, since a mask would take a pass of its own.
        """
        every, copy = (jnp.exp(each) * function(each) for each in (self._gaps, self._second))
        return _total(every) - copy


def _total(x: Array) -> Column:
    return shards.total(x.sum(-1, keepdims=True))


def _unchanged(x: Any) -> Any:
    return x


def _nucleus_floor(logits: Logits, mass: Logits, p: float, across: Callable[[Any], Any]) -> Column:
    """The greatest float with p of the mass at or above it, found two bits at a time."""
    whole = across(mass.sum(-1, keepdims=True))
    # Integer sums are exact in any order, so the compiler is free to vectorise them.
    shares = jnp.round(mass * (_WHOLE / whole)).astype(jnp.int32)

    def refine(index: Array, bits: Array) -> Array:
        unit = jnp.uint32(1 << 30) >> (2 * index.astype(jnp.uint32))
        kept = [jnp.where(logits >= _nth_float(bits + d * unit), shares, 0) for d in (1, 2, 3)]
        # One reduction for the three sums reads the row once, and copies nothing.
        sums = jax.lax.reduce(kept, [0] * 3, lambda a, b: jax.tree.map(jnp.add, a, b), [1])
        enough = across(jnp.stack(sums, -1)) >= math.ceil(p * _WHOLE)
        digit = enough.sum(-1, jnp.uint32, keepdims=True)
        return bits + digit * unit

    return _nth_float(jax.lax.fori_loop(0, 16, refine, jnp.zeros_like(whole, jnp.uint32)))


def _nth_float(n: Array) -> Array:
    """Counts through all float32 values in increasing order, with NaNs at both ends."""
    sign = jnp.uint32(1 << 31)
    return jax.lax.bitcast_convert_type(jnp.where(n >= sign, n - sign, ~n), jnp.float32)
