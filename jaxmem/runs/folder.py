"""The run folder. `summary.json` is written last, and marks a run as finished."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem.errors import JaxmemError, first_line

FORMAT_VERSION = 1
SCORES, SUMMARY = "scores.parquet", "summary.json"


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
        if (folder / SCORES).exists() or (folder / SUMMARY).exists():
            raise JaxmemError(f"{folder} already holds a run; choose another folder")
        yield folder
    finally:
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def write_run(folder: Path, table: pa.Table, summary: dict[str, Any]) -> None:
    with _atomically(folder / SCORES) as path:
        pq.write_table(table, path, compression="zstd")
    with _atomically(folder / SUMMARY) as path:
        text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2, allow_nan=False)
        path.write_text(text + "\n")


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
