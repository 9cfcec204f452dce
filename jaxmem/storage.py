"""Files on this machine or in object storage, behind the one interface of `pathlib`."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from jaxmem.errors import JaxmemError, first_line


def is_remote(name: object) -> bool:
    scheme, found, _ = str(name).partition("://")
    return bool(found) and scheme.isalnum()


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


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxmem", name)


def on_disk(path: Path) -> Path:
    """The file itself, or a copy in the user's cache that lasts until the original changes."""
    if not is_remote(path):
        return path
    details = sorted(path.fs.info(path.path).items())  # type: ignore[attr-defined]
    copy = cache_folder("files") / hashlib.sha256(f"{path} {details}".encode()).hexdigest()
    copy /= path.name
    if not copy.exists():
        copy.parent.mkdir(0o700, parents=True, exist_ok=True)
        with path.open("rb") as source, atomically(copy) as target:
            shutil.copyfileobj(source, target, 1 << 24)
    return copy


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


def create(path: Path, data: bytes) -> None:
    """Writes a new file whole. Object storage, which has no locks, refuses all but the first."""
    with path.open("xb") if is_remote(path) else atomically(path) as stream:
        stream.write(data)


def remove_tree(path: Path) -> None:
    if is_remote(path):
        path.rmdir(recursive=True)  # type: ignore[call-arg]
    else:
        shutil.rmtree(path)
