"""One pass of the model over many sequences, which survives a kill and a lack of memory."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.models.forward import Forward
from jaxmem.runs.journal import Entry, Journal

Compute = Callable[[Forward, np.ndarray], Iterator[Entry]]
PartEntry = tuple[int, int, np.ndarray]  # a sequence's index, a part of its work, and the result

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
    """Yields each index once with its result: `run_parts`, for work that has one part."""
    wanted = np.zeros((indices.max(initial=-1) + 1, 1), bool)
    wanted[indices] = True

    def whole(forward: Forward, left: np.ndarray) -> Iterator[PartEntry]:
        return ((index, 0, result) for index, result in compute(forward, indices[left[indices, 0]]))

    with closing(run_parts([name], whole, forward, wanted, journal, progress=progress)) as entries:
        for index, _, result in entries:
            yield index, result


def run_parts(
    names: Sequence[str],
    compute: Callable[[Forward, np.ndarray], Iterator[PartEntry]],
    forward: Forward,
    wanted: np.ndarray,
    journal: Journal,
    *,
    progress: bool,
    title: str | None = None,
) -> Generator[PartEntry, None, None]:
    """Yields each result that the mask `wanted`, of shape (sequences, parts), asks for.

    It comes from the journal of its part's name, or else from `compute`, which gets a mask of
    what is left. A result is recorded only after the caller has taken it without an error. Close
    the generator if it may be left unfinished: that writes the last results, and ends the threads
    that do so.
    """
    journals, left, title = [journal.within(n) for n in names], wanted.copy(), title or names[0]
    for part, own in enumerate(journals):
        for index, result in own.entries():
            if index < len(left) and left[index, part]:
                left[index, part] = False
                yield index, part, result

    quiet, total = not (progress and hosts.is_first()), int(wanted.any(1).sum())
    done = total - int(left.any(1).sum())
    bar = tqdm(None, title, total, initial=done, unit=" sequences", smoothing=0, disable=quiet)
    forward = replace(forward, halvings=journal.halvings(_scope(title, forward)))
    with bar, ExitStack() as stack:
        records = [stack.enter_context(own.recording()) for own in journals]
        while left.any():
            try:
                for index, part, result in compute(forward, left.copy()):
                    yield index, part, result
                    records[part]((index, result))
                    left[index, part] = False
                    bar.update(not left[index].any())
                assert not left.any(), "a sequence was lost, and would read as certain"
            except STEP_ERRORS as error:
                forward = smaller(forward, error, title, journal)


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
