"""Documents as plain text: each paragraph is a line, followed by an empty one.

A format is a module here with a function `read`, and a line in `DOCUMENT_FORMATS`.
"""

import importlib
import io
from dataclasses import dataclass
from typing import BinaryIO

from jaxmem.core.errors import JaxmemError
from jaxmem.text.readers.limits import MOST_FILE_BYTES, MOST_MARKUP_BYTES
from jaxmem.text.streams import recognised


@dataclass(frozen=True)
class DocumentFormat:
    extensions: tuple[str, ...]
    most_bytes: int
    signatures: tuple[bytes, ...]  # those that are no sign of another format


DOCUMENT_FORMATS = {
    "epub": DocumentFormat((".epub",), MOST_FILE_BYTES, (b"PK",)),
    "html": DocumentFormat(
        (".html", ".htm", ".xhtml"), MOST_MARKUP_BYTES, (b"\xff\xfe", b"\xfe\xff")
    ),
    "docx": DocumentFormat((".docx",), MOST_FILE_BYTES, (b"PK", b"\xd0\xcf")),
    "pdf": DocumentFormat((".pdf",), MOST_FILE_BYTES, (b"%PDF",)),
}


def read_document(stream: BinaryIO, format: str, name: str) -> list[str]:
    """The text of each section that has any. Only an EPUB has more than one."""
    reader = importlib.import_module(f"{__name__}.{format}")  # its library loads only now
    kind = DOCUMENT_FORMATS[format]
    try:
        data = _contents(stream, kind.most_bytes)
        if not data.startswith(kind.signatures) and (actual := recognised(data)):
            raise JaxmemError(f"not a readable {format.upper()} file, as it is {actual}")
        sections = reader.read(data)
    except JaxmemError as error:
        raise JaxmemError(f"{name}: {error}") from error
    return [text for text in sections if text]


def _contents(stream: BinaryIO, most_bytes: int) -> bytes:
    contents = io.BytesIO()
    while chunk := stream.read(1 << 20):
        contents.write(chunk)
        if contents.tell() > most_bytes:
            raise JaxmemError(f"it takes over {most_bytes:,} bytes; split it")
    return contents.getvalue()
