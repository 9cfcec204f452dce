"""The launcher in real processes. They are forked from one that has done the slow imports."""

import atexit
import multiprocessing
import os
import signal
import socket
import sys
import time

import jax

from tests.support.compiling import compiling_with, quick_options

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("jaxmem.cli", "jaxmem.commands.score", "jaxmem.report.score.page", "jaxmem.study.job"),
        "tests.support.launching",
        *("transformers.models.auto.tokenization_auto", "transformers.models.gpt_neox"),
    ]
)


def start(arguments, log, *, devices=1, pause=0.0, most_rows=None):
    """Each step takes `pause` longer, and runs out of memory if it has over `most_rows` rows."""
    cache = jax.config.jax_compilation_cache_dir
    settings = list(map(str, arguments)), log, cache, quick_options(), devices, pause, most_rows
    process = _CONTEXT.Process(target=_launch, args=settings, daemon=True)
    process.start()
    return process


def start_hosts(arguments, folder, count=2, **settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
    joining = ["--distributed", address, f"--num_processes={count}"]
    each = arguments if callable(arguments) else lambda _: arguments
    return [
        start([*each(i), *joining, f"--process_id={i}"], folder / f"{i}.log", **settings)
        for i in range(count)
    ]


def exit_codes(*processes):
    """None for a process that is left waiting."""
    for process in processes:
        process.join(150)
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    return codes


def wait_for(condition, *processes):
    while not condition():
        assert all(process.is_alive() for process in processes)
        time.sleep(0.01)


def _launch(arguments, log, cache, compiler_options, devices, pause, most_rows):
    from jaxmem import cli
    from jaxmem.models.forward import Forward
    from jaxmem.runs import journal

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    stream = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for standard in (sys.stdout, sys.stderr):
        os.dup2(stream, standard.fileno())
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    journal.SECONDS_BETWEEN_PARTS, features = 0.02, Forward.features

    def hindered(self, step, *arguments, **keywords):
        time.sleep(pause)
        if most_rows and len(step.tokens) > most_rows:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return features(self, step, *arguments, **keywords)

    Forward.features = hindered
    try:
        with compiling_with(compiler_options):
            cli.main(arguments)
    finally:
        atexit._run_exitfuncs()  # as a real interpreter does, and a forked one does not
