"""Several processes as one run.

Every process runs the same Python on the same data, and sees every score. So all of them choose
the same next step, and none can be left waiting. Only the first one writes.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from jaxmem.core.errors import JaxmemError, first_line

Value = TypeVar("Value")

_HEADER_BYTES = 128
_PATIENCE = 3  # seconds that a failed process waits for the others to fail alike


def join_hosts(
    coordinator: str | None = None, num_processes: int | None = None, process_id: int | None = None
) -> None:
    """Joins this process to the others. Call it once, before anything else uses JAX.

    Without arguments, JAX detects a TPU pod or a Slurm job. With all three, nothing is detected.

    Args:
        coordinator: The HOST:PORT at which process 0 listens.
        num_processes: How many processes make the same calls.
        process_id: Which of them this is, from 0.

    Example:
        >>> jaxmem.join_hosts("localhost:8476", num_processes=1, process_id=0)
    """
    import jax

    given = _addressed(coordinator, num_processes, process_id)
    # That service swallows SIGTERM, so a preempted job would run on until it was killed.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**given)
    except (RuntimeError, ValueError) as error:
        advice = "" if given else "; give --coordinator, --num_processes and --process_id"
        raise JaxmemError(f"cannot join the other hosts ({first_line(error)}){advice}") from error


def _addressed(coordinator: str | None, count: int | None, index: int | None) -> dict[str, Any]:
    if (coordinator, count, index) == (None, None, None):
        return {}
    if coordinator is None or count is None or index is None:
        raise JaxmemError("coordinator, num_processes and process_id go together")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal()):
        raise JaxmemError(f"coordinator must be HOST:PORT, not {coordinator!r}")
    if not 0 <= index < count:
        raise JaxmemError(f"process_id must be from 0 to {count - 1}, not {index}")
    is_loopback = host in ("localhost", "127.0.0.1", "[::1]")
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if is_loopback else None,  # None: every interface
        "num_processes": count,
        "process_id": index,
        "cluster_detection_method": "deactivate",
    }


def fail(status: int | str) -> NoReturn:
    """As `sys.exit`. JAX would wait five minutes for the other processes, and then abort."""
    if count() == 1:
        sys.exit(status)
    if isinstance(status, str):
        print(status, file=sys.stderr, flush=True)
    leaving = threading.Thread(target=sys.modules["jax"].distributed.shutdown, daemon=True)
    leaving.start()
    leaving.join(_PATIENCE)
    os._exit(status if isinstance(status, int) else 1)


def count() -> int:
    jax = sys.modules.get("jax")  # analysis never loads it
    return jax.process_count() if jax and jax.distributed.is_initialized() else 1


def index() -> int:
    return sys.modules["jax"].process_index() if count() > 1 else 0


def is_first() -> bool:
    return index() == 0


def on_first(function: Callable[[], Value]) -> Value:
    """Calls `function` in the first process. All get its result, or its error."""
    if count() == 1:
        return function()
    outcome: Any = None
    if is_first():
        try:
            outcome = function()
        except Exception as error:
            outcome = JaxmemError(first_line(error))
    if isinstance(outcome := _exchange(outcome, "result", from_all=False)[0], JaxmemError):
        raise outcome
    return outcome


def gather(value: Value, topic: str) -> list[Value]:
    """Each process's value, in order. All must be asking about the same topic."""
    return [value] if count() == 1 else _exchange(value, topic, from_all=True)


def lost(error: Exception) -> JaxmemError:
    return JaxmemError(
        f"a step failed, perhaps because another host did ({first_line(error)[:300]}); "
        "run the same command to go on"
    )


def _exchange(value: Any, topic: str, *, from_all: bool) -> list[Any]:
    """Every process's value, or only the first's, in two collectives at any number of hosts."""
    from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

    def words(data: bytes, size: int) -> np.ndarray:
        return np.frombuffer(data.ljust(size, b"\0"), np.int32)  # pickle ignores the padding

    data = pickle.dumps(value)
    try:
        # Every exchange starts alike, so that processes which are out of step find that out.
        own = words(pickle.dumps((topic, len(data))), _HEADER_BYTES)
        topics, sizes = zip(*map(pickle.loads, process_allgather(own)), strict=True)
        for process, theirs in enumerate(topics):
            if theirs != topic:
                raise RuntimeError(f"process {process} sent its {theirs}, and not its {topic}")
        # Sizes are powers of two, so that few programs get compiled.
        padded = words(data, 1 << max(max(sizes).bit_length(), 12))
        received = process_allgather(padded) if from_all else [broadcast_one_to_all(padded)]
    except (RuntimeError, ValueError) as error:
        raise lost(error) from error
    return [pickle.loads(each.tobytes()) for each in received]
