"""Quick compilation for tiny models, whose programs take far longer to compile than to run."""

import contextlib
import functools
from unittest import mock

import jax
from jax._src import compiler

# They choose how XLA generates machine code. Together they compile about five times as fast.
_QUICK = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


@functools.cache
def quick_options():
    """XLA's options come and go between releases, and it refuses one that it does not know."""
    known = {}
    for name, value in _QUICK.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value})()
            known[name] = value
    return known


@contextlib.contextmanager
def programs_compiled():
    """The names of the programs that are lowered in the block, whether or not a cache has them."""
    names = []

    def listen(event, seconds, fun_name=None, **_):
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def compiling_with(options):
    """A patch of JAX, since XLA_FLAGS would hold for the whole process, real models included."""
    get_compile_options = compiler.get_compile_options

    def with_options(*arguments, env_options_overrides=None, **keywords):
        overrides = options | (env_options_overrides or {})
        return get_compile_options(*arguments, env_options_overrides=overrides, **keywords)

    return mock.patch.object(compiler, "get_compile_options", with_options)
