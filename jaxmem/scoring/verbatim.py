"""The verbatim scorer: teacher forcing, with exact early exit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.models.forward import Forward
from jaxmem.models.mesh import platform
from jaxmem.models.precision import Precision
from jaxmem.scoring.one_pass import score_screened
from jaxmem.scoring.plan import VerbatimRequest
from jaxmem.scoring.steps import Scored, Steps
from jaxmem.text.store import TokenStore

Computed = TypeVar("Computed")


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
    `every_token` none is skipped, and the scores begin at the prefix's second token. `shortest`
    is the fewest tokens whose sum will be taken, if that is not each whole suffix. NaN means that
    the model's arithmetic failed, and not just in 16 bits.
    """
    request = VerbatimRequest(store, decodings, every_token, early_exit, batch_size)
    indices = np.arange(len(store)) if indices is None else indices
    if forward.screen and request.can_exit:
        shortest = store.lengths if shortest is None else shortest
        is_left = np.ones(len(store), bool)
        for index, log_probs in score_screened(forward, forward.screen, request, indices, shortest):
            is_left[index] = False
            yield index, log_probs
        indices = indices[is_left[indices]]

    def run(forward: Forward, indices: np.ndarray) -> Iterator[Scored]:
        scored = Steps(forward, request, indices).run(indices)
        return ((index, scores[:, : len(decodings)]) for index, scores in scored)

    if len(indices):
        yield from redoing_overflows(run, forward, indices, lambda x: np.isnan(x).any())


def redoing_overflows(
    run: Callable[[Forward, np.ndarray], Iterator[tuple[int, Computed]]],
    forward: Forward,
    indices: np.ndarray,
    is_broken: Callable[[Computed], Any],
) -> Iterator[tuple[int, Computed]]:
    """Runs the sequences, and runs those that overflowed in one pass again, where they cannot."""
    overflowed = []
    for index, result in run(forward, indices):
        if forward.precision.is_one_pass and is_broken(result):
            overflowed.append(index)
        else:
            yield index, result
    if overflowed:
        safe = Precision.FLOAT32 if platform(forward.mesh) == "cpu" else Precision.SPLIT
        yield from run(replace(forward, precision=safe), np.array(overflowed))
