"""The files that a path, a folder or a glob names, as rows."""

import glob
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from jaxmem.errors import JaxmemError
from jaxmem.run_files import PLAN, PROGRESS, REPORT, SUMMARY
from jaxmem.storage import is_remote, locate
from jaxmem.text.formats import TABLE_READERS, extension, lines
from jaxmem.text.records import RawRow


def find_files(pattern: str) -> tuple[Path, list[Path]]:
    """The files in order, and the folder that holds them all. Wildcards skip hidden ones."""
    root, found = _search_remote(pattern) if is_remote(pattern) else _search_local(pattern)
    # A failed request makes a remote file seem absent. So it stays, and fails when it is read.
    files = sorted(p for p in found if (not p.is_dir() if is_remote(p) else p.is_file()))
    if len(files) > 1:  # a run inside the folder of its own data must not become data
        runs = {p.parent.parent for p in files if p.parts[-2:] == (PROGRESS, PLAN)}
        runs |= {p.parent for p in files if p.name == SUMMARY and p.with_name(REPORT).exists()}
        files = [path for path in files if (runs - {root}).isdisjoint(path.parents)]
    if not files:
        raise JaxmemError(f"no file at {pattern[:120]!r} (in Python, give texts in a list)")
    if root is None:
        root = next(p for p in files[0].parents if all(f.is_relative_to(p) for f in files))
    return root, files


def _search_local(pattern: str) -> tuple[Path | None, list[Path]]:
    # Unlike Path's methods, these do not raise on a long text that was passed by mistake.
    if os.path.isfile(pattern):  # noqa: PTH113
        return None, [Path(pattern)]
    folder = Path(pattern) if os.path.isdir(pattern) else None  # noqa: PTH112
    search = f"{glob.escape(pattern)}/**" if folder else pattern
    return folder, list(map(Path, glob.iglob(search, recursive=True)))  # noqa: PTH207


def _search_remote(pattern: str) -> tuple[Path | None, list[Path]]:
    if (path := locate(pattern)).is_file():
        return None, [path]
    folder = path if path.is_dir() else None
    fixed = list(itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
    base = folder or type(path)(*fixed, protocol=path.protocol)  # type: ignore[attr-defined]
    search = "**/*" if folder else "/".join(path.parts[len(fixed) :])
    found = base.glob(search) if search else ()
    return folder, [p for p in found if not any(n[0] == "." for n in p.parts[len(base.parts) :])]


def read_files(pattern: str, text_column: str | None, also: str | None = None) -> Iterator[RawRow]:
    """A name that matches nothing is refused at once, before the first row is asked for."""
    return _rows(*find_files(pattern), text_column, also)


def _rows(
    root: Path, files: list[Path], text_column: str | None, also: str | None
) -> Iterator[RawRow]:
    tables = [path for path in files if extension(path) in TABLE_READERS]
    if tables and (other := next((p for p in files if extension(p) not in TABLE_READERS), None)):
        raise JaxmemError(
            f"{tables[0]} is a table but {other} is a text; name one kind with a glob"
        )
    for path in files:
        if tables:
            yield from TABLE_READERS[extension(path)](path, text_column, also)
        else:
            name, text = "/".join(path.parts[len(root.parts) :]), "".join(lines(path))
            yield RawRow(str(path), {"id": name, text_column or "text": text})
