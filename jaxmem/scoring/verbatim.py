"""The verbatim scorer: teacher forcing, with exact early exit."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.models.forward import Forward
from jaxmem.models.mesh import for_hosts, place_rows
from jaxmem.models.precision import Precision
from jaxmem.scoring.head import target_log_probs
from jaxmem.scoring.pipelining import launch_ahead
from jaxmem.scoring.rows import Batch
from jaxmem.scoring.scheduler import Scheduler
from jaxmem.scoring.shapes import Capacity
from jaxmem.text.store import TokenStore

Scored = tuple[int, np.ndarray]  # a store index, and log-probabilities of shape (suffix, decodings)
Computed = TypeVar("Computed")

_TRIAL_ROWS = 16
_TOKEN_ERROR, _SUFFIX_ERROR = 0.01, 0.03  # half and a third of what the accuracy contract allows
_UNTRUNCATED = (Decoding.parse("temperature=1"),)


def score_tokens(
    forward: Forward,
    store: TokenStore,
    decodings: tuple[Decoding, ...],
    indices: np.ndarray | None = None,
    *,
    every_token: bool = False,
    early_exit: bool = True,
    batch_size: int | None = None,
    shortest: np.ndarray | None = None,
) -> Iterator[Scored]:
    """Yields the suffix tokens' scores for each sequence, or each of `indices`, as it finishes.

    With `early_exit`, tokens may read -inf once every decoding has ruled the sequence out. With
    `every_token` none is skipped, and the scores begin at the prefix's second token. NaN means
    that the model's arithmetic overflowed, in float32 too.
    """
    run = functools.partial(_run, store, decodings, every_token, early_exit, batch_size)
    indices = np.arange(len(store)) if indices is None else indices
    return redoing_overflows(run, forward, indices, lambda x: np.isnan(x).any())


def redoing_overflows(
    run: Callable[[Forward, np.ndarray], Iterator[tuple[int, Computed]]],
    forward: Forward,
    indices: np.ndarray,
    is_broken: Callable[[Computed], Any],
) -> Iterator[tuple[int, Computed]]:
    """Runs the sequences, and runs again in float32 those that overflowed in float16."""
    overflowed = []
    for index, result in run(forward, indices):
        if forward.precision is Precision.FLOAT16 and is_broken(result):
            overflowed.append(index)
        else:
            yield index, result
    if overflowed:
        yield from run(replace(forward, precision=Precision.FLOAT32), np.array(overflowed))


def vet_precision(forward: Forward, store: TokenStore, batch_size: int | None) -> Forward:
    """Keeps a fast precision only if it agrees with float32 on a spread of the run's own rows.

    Models differ: with float16 operands, log q is off by over 0.1 on some small ones.
    """
    exact = replace(forward, precision=Precision.FLOAT32)
    if forward.precision is exact.precision or len(store) <= _TRIAL_ROWS:
        return exact
    rows = np.linspace(0, len(store) - 1, _TRIAL_ROWS, dtype=int)
    run = functools.partial(_run, store, _UNTRUNCATED, False, False, batch_size)
    fast, true = dict(run(forward, rows)), dict(run(exact, rows))
    # Rows that overflow give NaN here. They do not count, since they get redone in float32.
    errors = [(fast[row] - true[row])[:50] for row in rows]
    drifts = any(abs(e).max() > _TOKEN_ERROR or abs(e.sum()) > _SUFFIX_ERROR for e in errors)
    return exact if drifts or all(np.isnan(e).any() for e in errors) else forward


def _run(
    store: TokenStore,
    decodings: tuple[Decoding, ...],
    every_token: bool,
    early_exit: bool,
    batch_size: int | None,
    forward: Forward,
    indices: np.ndarray,
) -> Iterator[Scored]:
    capacity = Capacity.of(forward)
    scheduler = Scheduler(
        forward, capacity, store, indices, decodings, every_token, early_exit, batch_size
    )
    cache = forward.new_cache(scheduler.slots) if scheduler.slots else None
    tiles, mesh = (capacity.head_positions, capacity.cut_positions), forward.mesh

    def launch(batch: Batch) -> jax.Array:
        step, targets = batch.lay_out(cached=cache is not None)
        features = forward.features(step, cache, batch.keep)
        readout, targets = forward.readout, place_rows(targets.ravel(), mesh)
        return for_hosts(target_log_probs(readout, features, targets, decodings, tiles, mesh))

    for batch, log_probs in launch_ahead(scheduler.next_batch, launch):
        for row in scheduler.record(batch, log_probs.reshape(-1, batch.keep, len(decodings))):
            yield row.index, row.log_probs
