"""Users' names as they may be shown: without their folders, and without control characters."""

import collections
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from jaxmem.core.storage import is_remote

# What a terminal obeys, the marks that reorder text, and the bytes of a name that were not UTF-8.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FOLDERS = re.compile(
    r"""
    (?<![^\s'"(\[=]) (?:~|\.\.)? /(?=\S)   # a path starts a word
    (?: [^/\n]* [^/\s'"(\[=~] (?<!\s\.\.) / )*   # folders, which may hold spaces, but no such start
    """,
    re.VERBOSE,
)


def escaped(text: str) -> str:
    """On one line, with each control character as Python would write it."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def is_private(path: str) -> bool:
    """Whether a path names folders outside the working directory. A name on the hub does not."""
    parts = PurePath(path).parts
    return is_remote(path) or PurePath(path).is_absolute() or ".." in parts or "~" in parts[:1]


def public_name(path: str | os.PathLike) -> str:
    """A path as a report shows it: if it is private, only its last name."""
    return public_names([path])[0]


def public_names(paths: Iterable[str | os.PathLike]) -> list[str]:
    """As `public_name`, and distinct. Namesakes keep the folders below one that they share."""
    given = [os.fspath(path) for path in paths]
    namesakes: dict[str, dict[str, tuple[str, ...]]] = collections.defaultdict(dict)
    for path in filter(is_private, given):
        parts = _parts(path)
        namesakes[parts[-1]][path] = parts
    names = {path: path for path in given}
    for name, group in namesakes.items():
        levels = zip(*(parts[:-1] for parts in group.values()), strict=False)
        shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
        for path, parts in group.items():
            names[path] = "/".join(parts[shared:]) if shared else name
    counts: collections.Counter[str] = collections.Counter()
    for path, name in names.items():
        counts[name] += 1
        if counts[name] > 1:
            names[path] = f"{name} ({counts[name]})"
    return [escaped(names[path]) for path in given]


def _parts(path: str) -> tuple[str, ...]:
    place = PurePath(re.sub(r"://[^/]*@", "://", path))  # a URL may hold a password
    if place.is_relative_to(home := Path.home()):
        return ("~", *place.relative_to(home).parts)
    return place.parts[1:] or place.parts


def without_folders(sentence: str) -> str:
    """Cuts each path in a message down to its last name. URLs stay."""
    return _FOLDERS.sub("", sentence)
