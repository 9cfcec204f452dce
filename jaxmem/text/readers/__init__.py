"""Documents as plain text: each paragraph is a line, followed by an empty one.

A format is a module here with a function `read`, and a line in `DOCUMENT_FORMATS`.
"""

import importlib
import io
from dataclasses import dataclass
from typing import BinaryIO

from jaxmem.errors import JaxmemError
from jaxmem.text.readers.limits import MOST_FILE_BYTES, MOST_MARKUP_BYTES


@dataclass(frozen=True)
class DocumentFormat:
    extensions: tuple[str, ...]
    most_bytes: int


DOCUMENT_FORMATS = {
    "epub": DocumentFormat((".epub",), MOST_FILE_BYTES),
    "html": DocumentFormat((".html", ".htm", ".xhtml"), MOST_MARKUP_BYTES),
    "docx": DocumentFormat((".docx",), MOST_FILE_BYTES),
    "pdf": DocumentFormat((".pdf",), MOST_FILE_BYTES),
}


def read_document(stream: BinaryIO, format: str, name: str) -> list[str]:
    """The text of each section that has any. Only an EPUB has more than one."""
    reader = importlib.import_module(f"{__name__}.{format}")  # its library loads only now
    try:
        sections = reader.read(_contents(stream, DOCUMENT_FORMATS[format].most_bytes))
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
