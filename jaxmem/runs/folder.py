"""The run folder. `summary.json` is written last, and marks a run as finished."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.core.run_files import PLAN, PROGRESS, SCORES, SUMMARY
from jaxmem.core.storage import is_remote, locate, remove_if_empty, sha256, writing_to
from jaxmem.runs.integrity import agrees_with_summary
from jaxmem.runs.outputs import check_free, in_the_way

FORMAT_VERSION = 2

StoredRows: TypeAlias = pa.Table | pa.RecordBatchReader  # a library's are too many to hold

_LOCK = ".jaxmem.lock"
_CHECKSUM = "scores_sha256"


@contextlib.contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Makes the folder, and keeps other processes out. If it stays empty, it goes again."""
    if is_remote(folder):
        yield
        return
    is_new, file = not folder.exists(), folder / _LOCK
    if file.is_symlink() or (file.exists() and file.stat().st_size):  # locking would empty it
        raise in_the_way(file)
    lock = filelock.FileLock(file, timeout=patience)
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
            file.unlink()
        lock.release()
        if is_new:
            remove_if_empty(folder)


@contextlib.contextmanager
def reserve(out: str | os.PathLike) -> Iterator[Path]:
    """Holds a folder for one new result, so that a clash shows before the work."""
    with locked(folder := locate(out)):
        if (folder / SUMMARY).exists() or (folder / PROGRESS / PLAN).exists():
            raise JaxmemError(f"{folder} already holds a run; choose another folder")
        check_free(folder)
        yield folder


def write_run(folder: Path, table: StoredRows | None, summary: dict[str, Any]) -> None:
    """Into the folder that `publishing` gives."""
    if table is not None:
        metadata = {"rules": summary["rules"]} if "rules" in summary else None
        schema = pa.schema(list(table.schema), metadata)
        with pq.ParquetWriter(folder / SCORES, schema, compression="zstd") as writer:
            for part in [table] if isinstance(table, pa.Table) else table:
                writer.write(part)
        summary = {_CHECKSUM: sha256(folder / SCORES), **summary}
    summary = _strict({"format_version": FORMAT_VERSION, **summary})
    with (folder / SUMMARY).open("w") as stream:
        json.dump(summary, stream, indent=2, allow_nan=False)
        stream.write("\n")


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


def read_summary(folder: Path) -> dict[str, Any]:
    if (folder / PROGRESS / PLAN).exists() and not (folder / SUMMARY).exists():
        raise JaxmemError(f"{folder} is not a finished run; repeat its command to go on with it")
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        version, _ = summary["format_version"], summary["command"]
    except OSError as error:
        raise JaxmemError(f"{folder} is not a finished run ({first_line(error)})") from error
    except (ValueError, KeyError, TypeError) as error:
        raise JaxmemError(
            f"{folder} is not a finished run: its {SUMMARY} is damaged, or is not jaxmem's"
        ) from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise JaxmemError(f"{folder} has format version {version}; upgrade jaxmem to read it")
    return summary


def read_run(name: str | os.PathLike) -> tuple[Iterator[pa.Table], dict[str, Any]]:
    """Each group's rows in turn, and the summary. No row comes unless the two belong together."""
    summary = read_summary(folder := locate(name))
    if "provenance" not in summary or "figures" not in summary:
        raise JaxmemError(f"{folder} holds a result of {summary['command']}, which has no scores")
    if summary["format_version"] == 1:  # its figures may have been cited, so they stay as they were
        for each in summary.get("groups", [summary]):
            each["provenance"]["plain_intervals"] = True
    return _read_groups(folder, summary), summary


def _read_groups(folder: Path, summary: dict[str, Any]) -> Iterator[pa.Table]:
    try:
        checksum = sha256(folder / SCORES)
    except OSError as error:
        raise JaxmemError(f"{folder} is not a finished run ({first_line(error)})") from error
    damaged = JaxmemError(
        f"{folder / SCORES} does not match its {SUMMARY}: it is damaged, edited or another run's"
    )
    has_checksum = summary["format_version"] > 1
    if has_checksum and checksum != summary.get(_CHECKSUM):
        raise damaged
    try:
        with (folder / SCORES).open("rb") as stream:
            file = pq.ParquetFile(stream)
            if not (has_checksum or agrees_with_summary(file.read(), summary)):
                raise damaged
            sizes = [each["rows"] for each in summary.get("groups", ())]
            yield from _split(file, sizes or [file.metadata.num_rows])
    except (OSError, ValueError, pa.ArrowException) as error:
        raise damaged from error


def _split(file: pq.ParquetFile, sizes: list[int]) -> Iterator[pa.Table]:
    rows, parts = file.schema_arrow.empty_table(), iter(range(file.num_row_groups))
    for size in sizes:
        while len(rows) < size and (part := next(parts, None)) is not None:
            rows = pa.concat_tables([rows, file.read_row_group(part)])
        yield rows.slice(0, size)
        rows = rows.slice(size)
