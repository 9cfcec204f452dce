"""A file as bytes or as text, decompressed, and never more of it at once than a row may hold."""

import contextlib
import io
import lzma
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import pyarrow as pa

from jaxmem.core.errors import JaxmemError, first_line

MOST_CHARACTERS = 50_000_000  # in a row, a line or a text file

CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}

_CHUNK = 1 << 20

# Only to tell the user why a file is refused: its name or --format decides how it is read.
_SIGNATURES = {
    b"%PDF-": "a PDF; give --format=pdf",
    b"PAR1\x15": "Parquet; give --format=parquet",
    b"ARROW1\0": "Arrow; give --format=arrow",
    b"\xff\xff\xff\xff": "Arrow; give --format=arrow",
    b"\x93NUMPY": "a NumPy array; give --format=npy",
    b"PK\x03\x04": "a zip archive; unpack it, or give --format=xlsx, docx or epub",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file; save it as a plain .xlsx or .docx",
    b"{\\rtf1": "RTF; save it as .docx or as text",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"BZh91AY": "compressed with bzip2; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"\xff\xfe": "UTF-16, not UTF-8 text; save it as UTF-8",
    b"\xfe\xff": "UTF-16, not UTF-8 text; save it as UTF-8",
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with git lfs pull",
}


def too_long(where: object) -> JaxmemError:
    return JaxmemError(f"{where}: over the limit of {MOST_CHARACTERS:,} characters for one row")


def unreadable(path: Path, expected: str, error: Exception | None = None) -> JaxmemError:
    """The error for a binary file that its library refused."""
    with path.open("rb") as stream:
        actual = recognised(stream.read(32))
    if actual and f"--format={expected.lower().lstrip('.')}" not in actual:
        return JaxmemError(f"{path}: not a readable {expected} file, as it is {actual}")
    reason = first_line(error) if error else "damaged, or of another format"
    return JaxmemError(f"{path}: not a readable {expected} file ({reason})")


def recognised(head: bytes) -> str | None:
    return next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), None)


@contextlib.contextmanager
def open_binary(path: Path) -> Iterator[BinaryIO]:
    codec = CODECS.get(Path(re.sub(r"\.\d+$", "", path.name)).suffix.lower())  # as in a.gz.1
    try:
        with path.open("rb") as raw:
            if codec == "xz":
                with lzma.open(raw) as stream:
                    yield cast(BinaryIO, stream)
            else:
                yield pa.input_stream(raw, compression=codec) if codec else raw
    except (OSError, EOFError, lzma.LZMAError) as error:
        how = f"read as {codec}" if codec else "read"
        raise JaxmemError(f"{path} cannot be {how} ({first_line(error)})") from error


def lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with LF ends and no byte-order mark."""
    return _decoded(path, lambda text: text.readline(MOST_CHARACTERS + 1))


def chunks(path: Path) -> Iterator[str]:
    """The same text as `lines` gives, in pieces of one size."""
    return _decoded(path, lambda text: text.read(_CHUNK))


def whole_text(path: Path) -> str:
    pieces, size = [], 0
    for piece in chunks(path):
        pieces.append(piece)
        size += len(piece)
        if size > MOST_CHARACTERS:
            raise too_long(path)
    return "".join(pieces)


def _decoded(path: Path, read: Callable[[TextIO], str]) -> Iterator[str]:
    line, is_first = 1, True
    # A strict decoder would fail too, but could not name the line.
    with (
        open_binary(path) as stream,
        io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape") as text,
    ):
        while piece := read(text):
            if is_first and (actual := recognised(piece[:32].encode(errors="surrogateescape"))):
                raise JaxmemError(f"{path} is {actual}")
            if len(piece) > MOST_CHARACTERS:
                raise too_long(f"{path}, line {line}")
            if (fault := _first_fault(piece)) >= 0:
                line += piece.count("\n", 0, fault)
                if piece[fault] == "\0":
                    raise JaxmemError(f"{path}, line {line}: a NUL byte, so it is not UTF-8 text")
                raise JaxmemError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8")
            yield piece
            line, is_first = line + piece.count("\n"), False


def _first_fault(piece: str) -> int:
    try:
        piece.encode()
    except UnicodeEncodeError as error:
        return error.start
    return piece.find("\0")
