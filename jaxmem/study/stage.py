"""One pass of the model over many sequences, which survives a kill and a lack of memory."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.models.forward import Forward
from jaxmem.runs.journal import Entry, Journal

Compute = Callable[[Forward, np.ndarray], Iterator[Entry]]

STEP_ERRORS = (RuntimeError, ValueError, MemoryError)
_MOST_HALVINGS = 13  # by then a step is one sequence


def run_stage(
    name: str,
    compute: Compute,
    forward: Forward,
    indices: np.ndarray,
    journal: Journal,
    *,
    progress: bool,
) -> Generator[Entry, None, None]:
    """Yields each index once with its result: from the journal, or else from `compute`.

    A result is recorded only after the caller has taken it without an error. Close the generator
    if it may be left unfinished: that writes the last part, and ends the thread that does so.
    """
    journal = journal.within(name)
    left = np.zeros(indices.max(initial=-1) + 1, bool)
    left[indices] = True
    for index, result in journal.entries():
        if index < len(left) and left[index]:
            left[index] = False
            yield index, result

    quiet, done = not (progress and hosts.is_first()), len(indices) - int(left.sum())
    bar = tqdm(
        None, name, len(indices), initial=done, unit=" sequences", smoothing=0, disable=quiet
    )
    forward = replace(forward, halvings=journal.halvings(_scope(name, forward)))
    with bar, journal.recording() as record:
        while left.any():
            try:
                for index, result in compute(forward, indices[left[indices]]):
                    yield index, result
                    record((index, result))
                    left[index] = False
                    bar.update()
                return
            except STEP_ERRORS as error:
                forward = smaller(forward, error, name, journal)


def _scope(name: str, forward: Forward) -> str:
    """What steps fitted before says nothing about another kind of step, or other devices."""
    return f"{name} {forward.mesh.devices.shape} {forward.mesh.devices.flat[0].device_kind}"


def smaller(forward: Forward, error: Exception, name: str, journal: Journal) -> Forward:
    """Takes any error of a step, and raises it again unless smaller steps might avoid it."""
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    if isinstance(error, JaxmemError):
        raise error
    if not (isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)):
        if hosts.count() == 1:
            raise error
        raise hosts.lost(error) from error
    if forward.halvings >= _MOST_HALVINGS:
        raise JaxmemError(
            "out of device memory with one sequence in a step; raise model_shards"
        ) from error
    if hosts.count() > 1:  # the others are in mid-step, and cannot be told to start it again
        journal.note_halvings(_scope(name, forward), forward.halvings + 1)
        advice = "the same command" if journal.folder else "again with a lower batch_size"
        raise JaxmemError(
            f"out of device memory; run {advice} to go on in smaller steps"
        ) from error
    return replace(forward, halvings=forward.halvings + 1)
