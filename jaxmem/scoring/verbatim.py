"""The verbatim scorer: teacher forcing, with exact early exit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from jaxmem.models.forward import Forward
from jaxmem.models.mesh import platform
from jaxmem.models.precision import Precision
from jaxmem.scoring.one_pass import score_screened
from jaxmem.scoring.plan import VerbatimRequest
from jaxmem.scoring.steps import Scored, Steps

Computed = TypeVar("Computed")


def score_tokens(
    forward: Forward, request: VerbatimRequest, indices: np.ndarray | None = None
) -> Iterator[Scored]:
    """Yields the suffix tokens' scores for each sequence, or each of `indices`, as it finishes.

    NaN means that the model's arithmetic failed, and not just in 16 bits.
    """
    indices = np.arange(len(request.store)) if indices is None else indices
    if forward.screen and request.can_exit:
        is_left = np.ones(len(request.store), bool)
        for index, log_probs in score_screened(forward, forward.screen, request, indices):
            is_left[index] = False
            yield index, log_probs
        indices = indices[is_left[indices]]

    def run(forward: Forward, indices: np.ndarray) -> Iterator[Scored]:
        scored = Steps(forward, request, indices).run(indices)
        return ((index, scores[:, : len(request.decodings)]) for index, scores in scored)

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
