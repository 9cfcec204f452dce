"""The run folder. `summary.json` is written after the scores, and marks a run as finished."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem.errors import JaxmemError, first_line

FORMAT_VERSION = 1
SCORES, SUMMARY, REPORT = "scores.parquet", "summary.json", "report.html"


class _Writable(Protocol):
    def write(self, path: Path) -> None: ...


Writable = TypeVar("Writable", bound=_Writable)


@contextlib.contextmanager
def reserve(out: str | os.PathLike) -> Iterator[Path]:
    """Holds a folder for one new run, so that a clash shows before the work rather than after."""
    folder = Path(out)
    is_new = not folder.exists()
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise JaxmemError(f"another run is writing to {folder}") from error
    except OSError as error:
        raise JaxmemError(f"cannot write to {folder} ({error.strerror})") from error
    try:
        if any((folder / name).exists() for name in (SCORES, SUMMARY, REPORT)):
            raise JaxmemError(f"{folder} already holds a run; choose another folder")
        yield folder
    finally:
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


@contextlib.contextmanager
def saving(out: str | os.PathLike | None) -> Iterator[Callable[[Writable], Writable]]:
    """Reserves `out`, if given, and yields a function that writes a result there and returns it."""
    with contextlib.nullcontext() if out is None else reserve(out) as folder:

        def save(result: Writable) -> Writable:
            if folder:
                result.write(folder)
            return result

        yield save


def write_run(folder: Path, table: pa.Table | None, summary: dict[str, Any]) -> None:
    if table is not None:
        with _atomically(folder / SCORES) as path:
            pq.write_table(table, path, compression="zstd")
    with _atomically(folder / SUMMARY) as path:
        summary = _strict({"format_version": FORMAT_VERSION, **summary})
        path.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")


def _strict(value: Any) -> Any:
    """JSON has no infinities, so they become null."""
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and math.isinf(value) else value


@contextlib.contextmanager
def _atomically(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{path.name}.partial")
    yield partial
    partial.replace(path)


def read_run(folder: str | os.PathLike) -> tuple[pa.Table, dict[str, Any]]:
    try:
        summary = json.loads(Path(folder, SUMMARY).read_bytes())
        version = summary["format_version"]
        table = pq.read_table(Path(folder, SCORES))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise JaxmemError(f"{folder} is not a finished run ({first_line(error)})") from error
    if version != FORMAT_VERSION:
        raise JaxmemError(f"{folder} has format version {version}; upgrade jaxmem to read it")
    return table, summary
