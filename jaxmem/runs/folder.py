"""The run folder. `summary.json` is written last, and marks a run as finished."""

import contextlib
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem.errors import JaxmemError, first_line
from jaxmem.run_files import PLAN, PROGRESS, REPORT, SCORES, SUMMARY
from jaxmem.storage import is_remote, locate, upload

FORMAT_VERSION = 1


class _Writable(Protocol):
    def write(self, path: Path) -> None: ...


Writable = TypeVar("Writable", bound=_Writable)


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or first_line(error)
        raise JaxmemError(f"cannot write to {folder} ({reason})") from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other processes out. If it stays empty, it goes again."""
    if is_remote(folder):
        yield
        return
    is_new = not folder.exists()
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise JaxmemError(f"another run is writing to {folder}") from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def check_unused(folder: Path, besides: str = "") -> None:
    if any((folder / name).exists() for name in {SCORES, SUMMARY, REPORT, PROGRESS} - {besides}):
        raise JaxmemError(f"{folder} already holds a run; choose another folder")


@contextlib.contextmanager
def reserve(out: str | os.PathLike) -> Iterator[Path]:
    """Holds a folder for one new result, so that a clash shows before the work."""
    with locked(folder := locate(out)):
        check_unused(folder)
        yield folder


@contextlib.contextmanager
def saving(out: str | os.PathLike | None) -> Iterator[Callable[[Writable], Writable]]:
    """Reserves `out`, if given, and yields a function that writes a result there and returns it."""
    with contextlib.nullcontext() if out is None else reserve(out) as folder:

        def save(result: Writable) -> Writable:
            if folder:
                result.write(folder)
            return result

        yield save


@contextlib.contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files then go to `folder`: each whole, and the summary last."""
    with writing_to(folder), tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        upload(Path(scratch), folder, last=SUMMARY)


def write_run(folder: Path, table: pa.Table | None, summary: dict[str, Any]) -> None:
    """Into the folder that `publishing` gives."""
    if table is not None:
        pq.write_table(table, folder / SCORES, compression="zstd")
    summary = _strict({"format_version": FORMAT_VERSION, **summary})
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")


def _strict(value: Any) -> Any:
    """JSON has no infinities, so they become null."""
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and math.isinf(value) else value


def is_run(name: str | os.PathLike) -> bool:
    """Whether this names a run folder, finished or not."""
    folder = locate(name)
    # Unlike Path.is_dir, this does not raise on a long text.
    is_folder = folder.is_dir() if is_remote(name) else os.path.isdir(name)  # noqa: PTH112
    marks = (SUMMARY, SCORES, f"{PROGRESS}/{PLAN}")
    return is_folder and any((folder / mark).exists() for mark in marks)


def read_run(name: str | os.PathLike) -> tuple[pa.Table, dict[str, Any]]:
    folder = locate(name)
    if (folder / PROGRESS).exists() and not (folder / SUMMARY).exists():
        raise JaxmemError(f"{folder} is not a finished run; repeat its command to go on with it")
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        version = summary["format_version"]
        with (folder / SCORES).open("rb") as stream:
            table = pq.ParquetFile(stream).read()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise JaxmemError(f"{folder} is not a finished run ({first_line(error)})") from error
    if version != FORMAT_VERSION:
        raise JaxmemError(f"{folder} has format version {version}; upgrade jaxmem to read it")
    return table, summary
