"""Launches each step before the last one is read, so that the devices never wait for the host."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np

_Pending = TypeVar("_Pending")


def launch_ahead(
    next_batch: Callable[[bool], _Pending | None], launch: Callable[[_Pending], jax.Array]
) -> Iterator[tuple[_Pending, np.ndarray]]:
    """Yields each batch with its result, in order.

    `next_batch` is told whether the devices are idle. It may give None while they are not, and
    is asked again after the next result.
    """
    running: deque[tuple[_Pending, jax.Array]] = deque()
    while (batch := next_batch(not running)) is not None or running:
        if batch is not None:
            running.append((batch, launch(batch)))
        if batch is None or len(running) > 1:
            done, result = running.popleft()
            yield done, np.asarray(result)
