"""Catches the mistakes in a researcher's function that would give plausible, wrong scores."""

import jax
import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.models.cache import Step
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import for_hosts

_LENGTH = 8
_CACHE_ERROR = 0.05  # of the logits' spread: above the noise of a model that runs in bfloat16

_read_out = jax.jit(Readout.logits)


def check(forward: Forward, context: int) -> None:
    rows, half = forward.replicas, min(context, _LENGTH) // 2
    tokens = np.random.default_rng(0).integers(0, forward.vocabulary, (rows, 2 * half), np.int32)
    positions = np.tile(np.arange(2 * half, dtype=np.int32), (rows, 1))

    def logits(step: Step, cache: list | None = None) -> np.ndarray:
        time = np.shape(step.tokens)[1]
        flat = _read_out(forward.readout, forward.features(step, cache, keep=time))
        # A model may rule tokens out with -inf.
        return np.nan_to_num(for_hosts(flat), nan=np.nan, neginf=0).reshape(rows, time, -1)

    whole = logits(Step(tokens, positions, positions))
    if np.isnan(whole).any():
        raise JaxmemError("its logits are NaN")
    other_ending = np.where(positions < half, tokens, (tokens + 1) % forward.vocabulary)
    other = logits(Step(other_ending, positions, positions))
    if not np.allclose(whole[:, :half], other[:, :half], atol=1e-4):
        raise JaxmemError("its logits depend on later tokens; is its attention mask causal?")

    if forward.slot_bytes:
        cache = forward.new_cache(2 * half)
        steps = [
            Step(tokens[part], positions[part], positions, write=positions[part], read=positions)
            for part in (np.s_[:, :half], np.s_[:, half:])
        ]
        halves = [logits(step, cache) for step in steps]
        if not np.std(np.hstack(halves) - whole) <= _CACHE_ERROR * whole.std(-1).mean():
            raise JaxmemError(
                "its logits change with the cache; it must use past.positions, past.mask, "
                "and past.extend for all that a token takes from earlier ones"
            )
