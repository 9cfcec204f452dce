"""One long document: its text, the part of it that is the book, and its chapters."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import AUTOMATIC, Layout
from jaxmem.core.provenance import DataRecord
from jaxmem.core.storage import is_remote, locate
from jaxmem.text.files import find_files
from jaxmem.text.formats import format_of
from jaxmem.text.readers import read_document
from jaxmem.text.readers.plain import ROMAN_NUMERAL
from jaxmem.text.source import Data, Source
from jaxmem.text.streams import MOST_CHARACTERS, open_binary

_GUTENBERG = r"(?:THE |THIS )?PROJECT GUTENBERG"
_HEADER_END = re.compile(
    rf"^ *\*{{3}} ?START OF {_GUTENBERG}(?:[^*]{{0,400}}\*{{3}})?.*\s*", re.I | re.M
)
_FOOTER_START = re.compile(rf"^ *(?:\*{{3}} ?)?END OF {_GUTENBERG}", re.I | re.M)
# Only a heading's number is kept: its words are the book's, and run folders hold none of those.
_NUMBERED = re.compile(rf"(?:chapter|part|book) (?:\d{{1,4}}|{ROMAN_NUMERAL})\b", re.I)


@dataclass(frozen=True)
class Document:
    """A book or another long text, for a census. `Document.read` makes one from a file.

    Args:
        name: as the results show it.
        text: kept with LF line ends and no byte-order mark. Character offsets refer to that form.
        path: the file that it was read from.
        chapters: the offset at which each starts, and its label.
        format: the format in which its file was read.
        columns: the columns that held it, if its file was a table.

    Example:
        >>> jaxmem.Document("Moby-Dick", "Call me Ishmael.").body
        (0, 16)
    """

    name: str
    text: str
    path: str | None = None
    chapters: tuple[tuple[int, str], ...] = ()
    format: str | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", re.sub(r"\r\n?", "\n", self.text.removeprefix("\ufeff")))

    @classmethod
    def read(
        cls, data: "Data | Document", layout: Layout = AUTOMATIC, name: str = "document"
    ) -> "Document":
        """From a file of one text, a table of one row, or a string of several lines."""
        if isinstance(data, Document):
            return data
        path = path_of(data)
        if path and format_of(file := locate(path), layout.format) == "epub" and file.is_file():
            return cls._read_epub(path)
        source = Source([data] if isinstance(data, str) and path is None else data, layout)
        first, *others = itertools.islice(source, 2)
        if others or not isinstance(first.content, str):
            raise JaxmemError(
                f"{path or name} is not one text; give several as a folder, or with --pairs"
            )
        if len(first.content) > MOST_CHARACTERS:
            raise JaxmemError(f"{path or name} has over {MOST_CHARACTERS:,} characters; split it")
        format, columns = source.describe()["format"], tuple(source.content_columns)
        return cls(path or name, first.content, path, format=format, columns=columns)

    @classmethod
    def _read_epub(cls, path: str) -> "Document":
        """As a row, an EPUB would have the same text, but no chapters."""
        with open_binary(locate(path)) as stream:
            sections = read_document(stream, "epub", path)
        starts = itertools.accumulate((len(text) + 2 for text in sections), initial=0)
        labels = (_label(text, number) for number, text in enumerate(sections, 1))
        chapters = tuple(zip(starts, labels, strict=False))
        return cls(path, "\n\n".join(sections), path, chapters, format="epub")

    @property
    def body(self) -> tuple[int, int]:
        """The characters between Project Gutenberg's header and footer, if it has them."""
        header = _HEADER_END.search(self.text)
        start = header.end() if header else 0
        if footer := _FOOTER_START.search(self.text, start):
            return start, max(start, len(self.text[: footer.start()].rstrip()))
        return start, len(self.text)

    def describe(self) -> DataRecord:
        (start, end), encoded = self.body, self.text.encode()
        ranges = {"header": (0, start), "footer": (end, len(self.text))}
        return {
            "path": self.path,
            "name": self.name,
            "format": self.format,
            "columns": list(self.columns) or None,
            "unit": "window",
            "characters": len(self.text),
            "dropped": [
                {"start": a, "end": b, "reason": f"Project Gutenberg's {part}"}
                for part, (a, b) in ranges.items()
                if a < b
            ],
            "chapters": [list(chapter) for chapter in self.chapters],
            "fingerprint": hashlib.sha256(encoded).hexdigest(),
            "unspaced": hashlib.sha256(encoded.translate(None, b" \t\n")).hexdigest(),
        }


def path_of(data: Any) -> str | None:
    """The path that `data` is, if any. A string of several lines is a text."""
    is_path = isinstance(data, os.PathLike) or (isinstance(data, str) and "\n" not in data)
    return os.fspath(data) if is_path else None


def find_documents(data: Any, besides: Iterable[Any] = ()) -> list[Any]:
    """Those of a folder, a glob, or a list of paths and `Document`s. Anything else is one.

    A folder or glob leaves out those of the files and folders in `besides` that lie within it.
    """
    if isinstance(data, list | tuple) and data:
        several = all(isinstance(each, Document | os.PathLike) for each in data)
        return list(data) if several else [data]
    if (pattern := path_of(data)) is None:
        return [data]
    root, files = find_files(pattern)
    if files == [locate(pattern)]:
        return [data]
    others = [_resolved(locate(path)) for path in filter(None, map(path_of, besides))]
    others = [path for path in others if not _resolved(root).is_relative_to(path)]
    found = [file for file in files if not any(map(_resolved(file).is_relative_to, others))]
    if not found:
        raise JaxmemError(f"{pattern} has no document besides the control and the output")
    return list(map(str, found))


def _resolved(path: Path) -> Path:
    return Path(str(path)) if is_remote(path) else path.resolve()


def _label(section: str, number: int) -> str:
    heading = _NUMBERED.match(section)
    return heading[0] if heading else f"section {number}"
