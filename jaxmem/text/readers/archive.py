"""The zip archive in which an EPUB or a DOCX is packed."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lxml import etree

from jaxmem.core.errors import JaxmemError, first_line

MOST_MARKUP_BYTES = 50_000_000  # of HTML or XML, once unpacked

# A missing part is a KeyError, a missing element an AttributeError, and a password a RuntimeError.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(KeyError, AttributeError, TypeError, ValueError, etree.Error),
)


@contextmanager
def open_archive(data: bytes, kind: str) -> Iterator[zipfile.ZipFile]:
    """Any sign of damage, here or in the body of the `with`, becomes one line."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # Neither format allows others, which zipfile would unpack with no bound on memory.
            methods = {member.compress_type for member in archive.infolist()}
            if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise zipfile.BadZipFile("its compression is not Deflate")
            yield archive
    except JaxmemError:
        raise
    except _DAMAGE as error:
        raise JaxmemError(f"not a readable {kind} ({first_line(error)})") from error


def check_unpacked_size(archive: zipfile.ZipFile, names: Iterable[str], most_bytes: int) -> None:
    if sum(archive.getinfo(name).file_size for name in names) > most_bytes:
        raise JaxmemError(f"it unpacks to over {most_bytes:,} bytes; split it")


def unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than the size that the archive states, which a zip bomb may understate."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)
