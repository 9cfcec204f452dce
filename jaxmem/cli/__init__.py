"""The launcher: reads a command and its flags, sets up the process, and runs the command."""

import contextlib
import dataclasses
import gc
import importlib
import os
import signal
import sys
import textwrap
import threading
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from jaxmem.cli import console, flags, programs
from jaxmem.commands import COMMANDS, command_named
from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import option
from jaxmem.core.names import escaped
from jaxmem.core.storage import is_storage_error


@dataclass(frozen=True)
class _Hosts:
    """The flags of every command that uses a model."""

    distributed: bool = option(
        False, "Join the other processes of a TPU pod or a Slurm job, which JAX detects."
    )
    coordinator: str | None = option(
        None, "HOST:PORT of process 0. With the next two flags, joins without any detection."
    )
    num_processes: int | None = option(None, "How many processes run this command.")
    process_id: int | None = option(None, "Which of them this is, from 0.")


def import_transformers_without_torch() -> None:
    """transformers looks for PyTorch once, and would then spend seconds on importing it."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("transformers").is_torch_available()
        finally:
            del sys.modules["torch"]  # SciPy fails on a None there, and a .bin needs the real one


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """A preempted run then writes its last part, as it does after Ctrl-C."""
    usual_hook = sys.unraisablehook

    def signal_again(event: Any) -> None:
        # Python drops an exception that lands in a garbage collector's callback, and JAX has one.
        numbers = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}
        if event.exc_type in numbers:
            threading.Timer(0.01, os.kill, (os.getpid(), numbers[event.exc_type])).start()
        else:
            usual_hook(event)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, earlier or signal.SIG_DFL)
            sys.unraisablehook = signal_again
            stack.callback(setattr, sys, "unraisablehook", usual_hook)
        yield


def _dispatch(arguments: Sequence[str], hide_torch: bool) -> None:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        return print(metadata.version("jaxmem"))
    if name in ("-h", "--help", "help"):
        listed = (
            f"  {n:<10} {command_named(n).summary.split('. ')[0].rstrip('.')}." for n in COMMANDS
        )
        return print("usage: jaxmem COMMAND [--help] [flags]\n", *listed, sep="\n")

    command = command_named(name)
    host_fields = dataclasses.fields(_Hosts) if command.uses_model else ()
    fields = [*command.flags, *host_fields]
    if {"-h", "--help"} & set(rest):
        needed = [command.positional, *(f"--{flag}=..." for flag in command.required), "[flags]"]
        usage = f"usage: jaxmem {name} {' '.join(filter(None, needed))}"
        return print(usage, textwrap.fill(command.summary, 94), flags.describe(fields), sep="\n\n")
    passed_on = [each for each in rest if each.startswith(command.passed_on)]
    given, positional = flags.parse(fields, [each for each in rest if each not in passed_on])
    if positional and not command.positional:
        raise JaxmemError(f"unexpected argument {positional[0]!r}; put a glob in quotes")
    missing = [f"--{flag}" for flag in command.required if not given.get(flag)]
    if missing or (command.positional and not positional):
        raise JaxmemError(f"{name} needs {', '.join(missing) or command.positional}")

    is_distributed = given.pop("distributed", False)
    place = {each.name: given.pop(each.name) for each in host_fields if each.name in given}
    if is_distributed or place:
        hosts.join_hosts(**place)
    if command.uses_model:
        programs.keep_programs()
        if hide_torch:
            import_transformers_without_torch()
    with _unwinding_on_sigterm():
        return command.run(*positional, *passed_on, **given)


def main(arguments: Sequence[str] | None = None, *, hide_torch: bool = False) -> None:
    console.quieten_libraries()
    try:
        with console.escaping():
            _dispatch(sys.argv[1:] if arguments is None else arguments, hide_torch)
    except Exception as error:
        if isinstance(error, JaxmemError) or is_storage_error(error):
            hosts.fail(f"jaxmem: {escaped(str(error).strip())}")
        if hosts.count() > 1:
            hosts.fail(console.escaped_lines(traceback.format_exc()))
        raise
    except KeyboardInterrupt:
        hosts.fail(130)
    except SystemExit as ended:  # by SIGTERM
        hosts.fail(ended.code or 0)


def launch() -> None:
    """`main` as a whole process, with savings that are too drastic for a caller's own process."""
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    console.take_over_hooks()
    try:
        main(hide_torch=True)
    finally:
        gc.freeze()  # spares the collections at exit
