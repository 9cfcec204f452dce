"""The protocol by which a researcher's model uses the cache."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from jaxmem.models.cache import Step, fetch, store


class Past:
    """What a step's tokens attend to. jaxmem passes one to the function of a `cached` model.

    Args:
        step: the tokens' positions and cache slots.
        pools: the cache, with an array for each call of `extend`.

    Attributes:
        positions: of each token in its sequence.
        key_positions: the same for each key, for windows and relative biases.
        mask: whether a token may attend to a key. It is causal, and hides padding.

    Example:
        >>> def mean_so_far(table, tokens, past):
        ...     values = past.extend(table[tokens])
        ...     return past.mask / past.mask.sum(-1, keepdims=True) @ values
        >>> model = jaxmem.wrap(mean_so_far, np.eye(10), context=128, cached=True)
    """

    def __init__(self, step: Step, pools: list[Array] | None):
        self._step, self._pools = step, iter(pools or ())
        self.positions: Int[Array, "rows time"] = jnp.asarray(step.positions)
        self.key_positions: Int[Array, "rows keys"] = jnp.asarray(step.key_positions)
        visible = step.visible(window=None)
        # Padding that saw no key at all would be NaN in a model that masks with -inf.
        self.mask: Bool[Array, "rows time keys"] = visible | ~visible.any(-1, keepdims=True)
        self.stored: list[Array] = []  # the updated pools; with no cache, what `extend` was given

    def extend(self, fresh: Shaped[Array, "rows time ..."]) -> Shaped[Array, "rows keys ..."]:
        """Caches a layer's keys (or values) for these tokens, and returns all that they may see."""
        pool = next(self._pools, None)
        self.stored.append(fresh if pool is None else store(pool, fresh, self._step))
        return fresh if self._step.read is None else fetch(self.stored[-1], self._step.read)
