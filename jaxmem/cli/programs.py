"""Keeps compiled programs from one launch to the next.

On several hosts, JAX's own cache is not enough. Only process 0 writes to it, and under keys that
may be its own alone. GPU hosts also divide the tuning of a new program among them, so those that
miss would wait for one that hit. So here each process keeps its own programs, and JAX sees only
those that every process had at the start: all hit, or all miss.
"""

import atexit
import contextlib
import hashlib
import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Any

from jaxmem.core import hosts
from jaxmem.core.storage import atomically, cache_folder


def keep_programs() -> None:
    """Uses the user's own cache, unless JAX has been given another."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if hosts.count() == 1:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("xla")))
        return
    visible = Path(tempfile.mkdtemp("-xla"))
    atexit.register(shutil.rmtree, visible, ignore_errors=True)
    jax.config.update("jax_compilation_cache_dir", str(visible))
    # XLA's own caches would put that folder's name into every key.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    _HostPrograms(visible).restore()


class _HostPrograms:
    """One process's. A kept file is named TAG.KEY, and a program has the same tag on all hosts."""

    def __init__(self, visible: Path):
        from jax._src import compiler

        self._visible, self._keys = visible, list[str]()
        self._folder: Path | None = None
        self._write, compiler._cache_write = compiler._cache_write, self._keep
        self._launch = hosts.on_first(lambda: uuid.uuid4().hex)

    def restore(self) -> None:
        # The first exchange was a program too, whose key follows the versions, flags and devices.
        setup = hashlib.sha256(repr([hosts.index(), self._keys]).encode()).hexdigest()[:24]
        folder = cache_folder("xla-hosts") / setup
        kept = {file.name.partition(".")[0]: file for file in folder.glob("[!.]*")}
        for tag in set.intersection(*hosts.gather(set(kept), "programs")):
            with contextlib.suppress(FileExistsError):  # two launches compiled it
                (self._visible / kept[tag].name.partition(".")[2]).symlink_to(kept[tag].absolute())
        self._folder = folder

    def _keep(self, *arguments: Any, **keywords: Any) -> None:
        """Has JAX write a new program, as it does in process 0, and moves that out of its sight."""
        from jax._src.distributed import global_state

        process, global_state.process_id = global_state.process_id, 0
        try:
            self._write(*arguments, **keywords)
        finally:
            global_state.process_id = process
        for file in [each for each in self._visible.iterdir() if not each.is_symlink()]:
            function = file.name.partition("-")[0]
            self._keys.append(file.name)
            if self._folder:
                count = sum(key.startswith(f"{function}-") for key in self._keys)
                kept = self._folder / f"{self._launch}-{function}-{count}.{file.name}"
                with contextlib.suppress(OSError):  # it will only be compiled again
                    self._folder.mkdir(parents=True, exist_ok=True)
                    with atomically(kept) as stream:
                        stream.write(file.read_bytes())
            file.unlink()
