"""Files on this machine or in object storage, behind the one interface of `pathlib`."""

import contextlib
import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import filelock

from jaxmem.core.errors import JaxmemError, first_line

_CLIENTS = ("aiohttp", "botocore", "gcsfs", "google", "s3fs")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL = re.compile(r"\..+\.[0-9a-f]{32}\.partial")  # as `atomically` names one


def is_remote(name: object) -> bool:
    scheme, found, _ = str(name).partition("://")
    return bool(found) and scheme.isalnum()


def is_storage_error(error: Exception) -> bool:
    """Clients of object storage raise errors of their own, besides `OSError`."""
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _CLIENTS


def locate(name: str | os.PathLike) -> Path:
    """The path that a name such as `runs/a` or `gs://bucket/runs/a` stands for."""
    if not is_remote(name):
        return Path(name)
    import upath

    try:
        path = upath.UPath(cast(str, name))
        path.fs.invalidate_cache()  # another launch may have written since it was last listed
    except (ImportError, ValueError) as error:
        raise JaxmemError(f"cannot open {str(name)[:120]} ({first_line(error)})") from error
    return cast(Path, path)


def absolute(name: str | None) -> str | None:
    """A name that stands for the same file in any working directory."""
    return name and (name if is_remote(name) else str(Path(name).absolute()))


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxmem", name)


def mirror(path: Path) -> Path:
    """Where in the user's cache a remote file or folder is copied, until anything in it changes."""
    files = path.fs.find(path.path, detail=True)  # type: ignore[attr-defined]
    state = json.dumps([str(path), files], default=str, sort_keys=True)
    return cache_folder("files") / hashlib.sha256(state.encode()).hexdigest() / path.name


def on_disk(path: Path, copy: Path | None = None) -> Path:
    """The file itself, or else its copy: at `copy`, or by default in its own mirror."""
    if not is_remote(path):
        return path
    if not (copy := copy or mirror(path)).exists():
        cache_folder("files").mkdir(0o700, parents=True, exist_ok=True)
        # A host's processes all want the same file.
        with filelock.FileLock(cache_folder("files") / ".lock"):
            remove_partials(copy.parent)
            if not copy.exists():
                _copy(path, copy)
    return copy


def upload(folder: Path, target: Path, *, last: str) -> None:
    """Copies each file whole. The one called `last` then shows that all the others are there."""
    for file in sorted(folder.rglob("*"), key=lambda file: file == folder / last):
        if file.is_file():
            _copy(file, target.joinpath(*file.relative_to(folder).parts))


def _copy(source: Path, target: Path) -> None:
    make_folder(target.parent)
    with source.open("rb") as reading, atomically(target) as writing:
        shutil.copyfileobj(reading, writing, 1 << 24)


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose bytes appear at `path` all at once, or not at all."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            if not is_remote(path):
                stream.flush()
                os.fsync(stream.fileno())
        partial.rename(path) if is_remote(path) else partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_partial(path: Path) -> bool:
    return bool(_PARTIAL.fullmatch(path.name))


def remove_partials(folder: Path) -> None:
    """Those that a killed process left."""
    for abandoned in filter(is_partial, list(folder.glob(".*.partial"))):
        abandoned.unlink(missing_ok=True)


def create(path: Path, data: bytes) -> None:
    """Writes a new file whole. Object storage, which has no locks, refuses all but the first."""
    with path.open("xb") if is_remote(path) else atomically(path) as stream:
        stream.write(data)


def make_folder(path: Path) -> None:
    if not is_remote(path):  # object storage has no folders, and would make a missing bucket
        path.mkdir(parents=True, exist_ok=True)


def remove_if_empty(folder: Path) -> None:
    if not is_remote(folder):
        with contextlib.suppress(OSError):
            folder.rmdir()


def is_taken(path: Path) -> bool:
    """Unlike `exists`, true of a link that leads nowhere."""
    return path.exists() if is_remote(path) else os.path.lexists(path)


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _lack_of_room(error: Exception) -> str | None:
    """Orbax and tokenizers raise errors of other kinds than `OSError`, with the system's words."""
    if isinstance(error, JaxmemError):  # it names its place already
        return None
    reasons = {number: os.strerror(number) for number in _NO_ROOM}
    if isinstance(error, OSError) and error.errno in reasons:
        return reasons[error.errno]
    return next((reason for reason in reasons.values() if reason in str(error)), None)


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = _lack_of_room(error)
        if reason is None and isinstance(error, OSError):
            reason = error.strerror or first_line(error)
        if reason is None:
            raise
        raise JaxmemError(f"cannot write to {folder} ({reason})") from error


@contextlib.contextmanager
def writing_scratch() -> Iterator[None]:
    """Reports a lack of room within the block as the temporary folder's."""
    try:
        yield
    except Exception as error:
        if (reason := _lack_of_room(error)) is None:
            raise
        raise JaxmemError(
            f"cannot write to the temporary folder {tempfile.gettempdir()} ({reason}); "
            "make room there, or set TMPDIR to another"
        ) from error


def scratch_file(owner: object) -> IO[bytes]:
    """A temporary file that has no name, and that is closed when its owner goes."""
    with writing_scratch():
        file = tempfile.TemporaryFile()  # noqa: SIM115

    def close() -> None:
        with contextlib.suppress(OSError):  # the temporary folder was full
            file.close()

    weakref.finalize(owner, close)
    return file


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with writing_scratch(), tempfile.TemporaryDirectory() as name:
        yield Path(name)
