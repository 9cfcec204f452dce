"""Documents as plain text: each paragraph is a line, followed by an empty one.

A format is a line in `jaxmem.core.layout.DOCUMENT_FORMATS`, and a module of its name here, with:

- `read(data: bytes) -> list[str]`, the text of each section, which may raise a `JaxmemError`;
- `MOST_BYTES`, the size past which a file is refused;
- `SIGNATURES`, a tuple of the starts that must not be taken for another format's, such as `b"PK"`.
"""

import importlib
import io
from typing import BinaryIO

from jaxmem.core.errors import JaxmemError
from jaxmem.text.streams import recognised


def read_document(stream: BinaryIO, format: str, name: str) -> list[str]:
    """The text of each section that has any. Only an EPUB has more than one."""
    reader = importlib.import_module(f"{__name__}.{format}")  # its library loads only now
    try:
        data = _contents(stream, reader.MOST_BYTES)
        if not data.startswith(reader.SIGNATURES) and (actual := recognised(data)):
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
