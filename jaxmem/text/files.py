"""The files that a path, a folder or a glob names, as rows."""

import functools
import glob
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import Format
from jaxmem.core.run_files import PLAN, PROGRESS, SUMMARY, TABLE
from jaxmem.core.storage import is_remote, locate
from jaxmem.text.columns import Wanted
from jaxmem.text.formats import TABLE_READERS, format_of, read_one_text
from jaxmem.text.records import RawRow
from jaxmem.text.streams import open_binary, whole_text

_MOST_WORDS = 8
_OFFICE_LOCK = "~$"  # how the hidden file beside an open document is named

# How the file starts that marks a finished run or planting, and the one that marks a sweep.
_MARKS = {
    SUMMARY: re.compile(rb'\{\s*"format_version": \d+,.*"command": ', re.S),
    TABLE: re.compile(rb'\xef\xbb\xbf"model","revision","parameters","step",'),
}


def find_files(pattern: str) -> tuple[Path, list[Path]]:
    """The files in order, and the folder that holds them all. Wildcards skip hidden ones."""
    root, found = _search_remote(pattern) if is_remote(pattern) else _search_local(pattern)
    if root is not None and (saved := _saved_data_set(root)):
        return root, saved
    # A failed request makes a remote file seem absent. So it stays, and fails when it is read.
    files = sorted(p for p in found if (not p.is_dir() if is_remote(p) else p.is_file()))
    if files and files != [locate(pattern)]:
        files = _users_own(files, len(root.parts if root else _fixed_parts(locate(pattern))))
        if not files:
            raise JaxmemError(
                f"{pattern} has only jaxmem's own output or lock files; name such a file in full"
            )
    if not files:
        is_text = "\n" in pattern or len(pattern.split()) > _MOST_WORDS  # and so is not quoted
        name = "the name given" if is_text else repr(pattern[-200:])
        raise JaxmemError(f"no file at {name} (in Python, give texts in a list)")
    if root is None:
        root = next(p for p in files[0].parents if all(f.is_relative_to(p) for f in files))
    return root, files


def _fixed_parts(pattern: Path) -> list[str]:
    return list(itertools.takewhile(lambda part: not glob.has_magic(part), pattern.parts))


def _users_own(files: list[Path], named_parts: int) -> list[Path]:
    """An output inside the folder of its own data must not become data, unless it is named."""
    is_output = functools.cache(_is_output)
    return [
        path
        for path in files
        if not path.name.startswith(_OFFICE_LOCK)
        and not any(is_output(each) for each in path.parents if len(each.parts) > named_parts)
    ]


def _is_output(folder: Path) -> bool:
    for name, start in _MARKS.items():
        if (folder / name).is_file():
            with open_binary(folder / name) as stream:
                if start.match(stream.read(1000)):
                    return True
    return (folder / PROGRESS / PLAN).is_file()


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
    fixed = _fixed_parts(path)
    base = folder or type(path)(*fixed, protocol=path.protocol)  # type: ignore[attr-defined]
    search = "**/*" if folder else "/".join(path.parts[len(fixed) :])
    found = base.glob(search) if search else ()
    return folder, [p for p in found if not any(n[0] == "." for n in p.parts[len(base.parts) :])]


def _saved_data_set(folder: Path) -> list[Path] | None:
    """The files of a folder that `datasets` wrote with `save_to_disk`, less its caches."""
    if (splits := folder / "dataset_dict.json").is_file():
        names = _listed(splits, "splits")
        if len(names) != 1:
            raise JaxmemError(f"{folder} holds the splits {', '.join(names)}; name one's folder")
        folder = folder / names[0]
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        return [folder / name for name in _listed(folder / "state.json", "_data_files")]
    return None


def _listed(path: Path, key: str) -> list[str]:
    try:
        entries = json.loads(whole_text(path))[key]
        return [str(each if isinstance(each, str) else each["filename"]) for each in entries]
    except (ValueError, KeyError, TypeError) as error:
        raise JaxmemError(f"{path} is not as save_to_disk writes it") from error


class Files:
    """A name that matches nothing is refused at once, before the first row is asked for."""

    def __init__(self, pattern: str, format: Format):
        self._format = format
        self.root, self.paths = find_files(pattern)
        self.formats = sorted({format_of(path, format) for path in self.paths})
        kinds = {format_of(path, format) in TABLE_READERS: path for path in reversed(self.paths)}
        if len(kinds) > 1:
            raise JaxmemError(
                f"{kinds[True]} is a table but {kinds[False]} is a text; name one kind with a glob"
            )

    def rows(self, wanted: Wanted) -> Iterator[RawRow]:
        for path in self.paths:
            if read := TABLE_READERS.get(format_of(path, self._format)):
                yield from read(path, wanted)
            else:
                name = "/".join(path.parts[len(self.root.parts) :])
                yield RawRow(str(path), read_one_text(path, self._format, wanted), name)
