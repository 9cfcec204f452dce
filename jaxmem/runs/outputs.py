"""Puts a result's files in their folder, and never replaces one that jaxmem did not write.

A receipt beside the files has their checksums, so one that the user has edited is the user's. A
sweep keeps its receipt, since it writes again. A run needs one only until its summary is in.
"""

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxmem.core.errors import JaxmemError
from jaxmem.core.run_files import PLOTS, REPORT, SCORES, SUMMARY, SWEEP, TABLE
from jaxmem.core.storage import (
    atomically,
    is_taken,
    make_folder,
    remove_partials,
    scratch_folder,
    sha256,
    upload,
    writing_to,
)

_SWEEP_TITLE = re.compile(rb'<div class="brand">jaxmem report</div>\s*<h1>A sweep of \d')
_SWEEP_HEADER = re.compile(
    rb'\xef\xbb\xbf"model","revision","parameters","step",.*,"error","fingerprint","folder"\r\n'
)


def in_the_way(path: Path) -> JaxmemError:
    return JaxmemError(
        f"{path} is in the way, and is not jaxmem's to replace; move it, or choose another folder"
    )


def check_free(folder: Path, command: str | None = None) -> None:
    """Refuses a folder in which the command could not write all that it may have to."""
    names = [TABLE, REPORT] if command == SWEEP else [SUMMARY, SCORES, REPORT]
    if command in PLOTS:
        plot = re.compile(rf"({PLOTS[command]})\.(png|pdf)")
        names += sorted(path.name for path in folder.glob("*") if plot.fullmatch(path.name))
    refuse_taken(folder, set(names) - _own_files(folder, command).keys())


def refuse_taken(folder: Path, names: Iterable[str]) -> None:
    for name in sorted(names):
        if is_taken(folder / name):
            raise in_the_way(folder / name)


@contextlib.contextmanager
def publishing(folder: Path, command: str) -> Iterator[Path]:
    """A scratch folder whose files then go to `folder`: each whole, and the summary last."""
    with scratch_folder() as scratch:
        yield scratch
        new = {file.name: sha256(file) for file in scratch.iterdir()}
        with writing_to(folder):
            old = _own_files(folder, command)
            refuse_taken(folder, new.keys() - old.keys())
            make_folder(folder)
            with atomically(_receipt(folder, command)) as stream:
                listed = [[name, digest] for name, digest in (*old.items(), *new.items())]
                stream.write(json.dumps(listed).encode())
            for outdated in old.keys() - new.keys():
                (folder / outdated).unlink()
            upload(scratch, folder, last=SUMMARY)
            if command == SWEEP:
                remove_partials(folder)
            else:
                remove_leftovers(folder)


def remove_leftovers(folder: Path) -> None:
    """Of a run that is finished."""
    _receipt(folder, None).unlink(missing_ok=True)
    remove_partials(folder)


def _receipt(folder: Path, command: str | None) -> Path:
    return folder / (".jaxmem-sweep.json" if command == SWEEP else ".jaxmem-run.json")


def _own_files(folder: Path, command: str | None) -> dict[str, str]:
    """The checksum of each file that may be replaced. A summary never may."""
    receipt = _receipt(folder, command)
    if not is_taken(receipt):
        names = _recognised_sweep_files(folder) if command == SWEEP else []
        return {name: sha256(folder / name) for name in names}
    try:
        listed = {(name, digest) for name, digest in json.loads(receipt.read_bytes())}
    except (ValueError, TypeError) as error:
        raise in_the_way(receipt) from error
    names = list({name for name, _ in listed} - {SUMMARY})
    files = (path for path in folder.glob("*") if path.name in names and _is_plain(path))
    return dict({(path.name, sha256(path)) for path in files} & listed)


def _recognised_sweep_files(folder: Path) -> list[str]:
    """Version 0.2.0 left no receipt, and a copy of a folder may lack its hidden files."""

    def content(name: str) -> bytes:
        return (folder / name).read_bytes() if _is_plain(folder / name) else b""

    names = [TABLE] if _SWEEP_HEADER.match(content(TABLE)) else []
    if not _SWEEP_TITLE.search(page := content(REPORT)):
        return names
    for plot in PLOTS[SWEEP].split("|"):
        picture = base64.b64encode(content(f"{plot}.png"))
        if b'base64,%s"' % picture in page:
            names.append(f"{plot}.png")
            drawing = content(f"{plot}.pdf")
            if b"/Creator (Matplotlib" in drawing and b"/MediaBox [ 0 0 720 " in drawing:
                names.append(f"{plot}.pdf")
    return [*names, REPORT]


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
