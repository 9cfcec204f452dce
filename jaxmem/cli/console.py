"""What the launcher lets through to the terminal."""

import contextlib
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any, TextIO, cast

from jaxmem.core.names import escaped

# A progress bar starts a write with a return, and moves the cursor up in a write of its own.
_BAR_MOTION = re.compile(r"\r|(\x1b\[A)+\Z")


def escaped_lines(text: str) -> str:
    return "\n".join(map(escaped, text.split("\n")))


class _Escaping:
    """A stream that shows control characters, so that no name or label can steer the terminal."""

    def __init__(self, stream: TextIO):
        self._stream = stream

    def write(self, text: str) -> int:
        start = motion.end() if (motion := _BAR_MOTION.match(text)) else 0
        self._stream.write(text[:start] + escaped_lines(text[start:]))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def escaping() -> Iterator[None]:
    """Covers all that is printed within the block, by jaxmem or by a library."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has τ
    stdout, stderr = (cast(TextIO, _Escaping(each)) for each in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield


def quieten_libraries() -> None:
    # transformers would otherwise give advice meant for its own users, and the hub every request.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    # Each of Orbax's threads would log the traceback of an error that is then raised anyway.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def take_over_hooks() -> None:
    """For a whole process: the tracebacks that Python itself prints."""

    def uncaught(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        sys.stderr.write(escaped_lines("".join(traceback.format_exception(kind, error, trace))))

    def unraisable(event: Any) -> None:
        # After a failed write, TensorStore calls back Orbax's loop once for each array.
        if str(event.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(event)

    sys.excepthook, sys.unraisablehook = uncaught, unraisable
