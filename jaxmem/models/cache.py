"""The KV cache, and the description of one step through it.

The cache is a pool of slots, one for each token. A step names the slots that its tokens fill and
the slots that each row attends to. So rows of any length and age share a batch, a finished row
frees its slots without moving any other, and branches of a tree share their ancestors.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Shaped

NOWHERE = np.iinfo(np.int32).max  # the slot that padding writes to, and the position of no key


class Step(NamedTuple):
    """A batch of tokens, and what they attend to."""

    tokens: Int[ArrayLike, "rows time"]
    positions: Int[ArrayLike, "rows time"]
    key_positions: Int[ArrayLike, "rows keys"]
    write: Int[ArrayLike, "rows time"] | None = None
    read: Int[ArrayLike, "rows keys"] | None = None  # None: the keys are the step's own tokens
    ancestors: Bool[ArrayLike, "rows time keys"] | None = None  # where a row holds a tree

    def visible(self, window: int | None) -> Bool[Array, "rows time keys"]:
        age = jnp.expand_dims(self.positions, 2) - jnp.expand_dims(self.key_positions, 1)
        earlier = (age >= 0) & (age < (window or NOWHERE))
        return earlier if self.ancestors is None else earlier & self.ancestors


def store(
    pool: Shaped[Array, "slots ..."], fresh: Shaped[Array, "rows time ..."], step: Step
) -> Shaped[Array, "slots ..."]:
    return pool.at[step.write].set(fresh, mode="drop")


def fetch(
    pool: Shaped[Array, "slots ..."], slots: Int[ArrayLike, "rows keys"]
) -> Shaped[Array, "rows keys ..."]:
    return pool.at[slots].get(mode="promise_in_bounds")
