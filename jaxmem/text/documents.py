"""One long document: its text, the part of it that is the book, and its chapters."""

import hashlib
import itertools
import os
import re
from dataclasses import dataclass
from typing import Any

from jaxmem.errors import JaxmemError
from jaxmem.storage import locate
from jaxmem.text.epub import read_epub
from jaxmem.text.source import Data, Source

MOST_CHARACTERS = 50_000_000

_GUTENBERG = r"(?:THE |THIS )?PROJECT GUTENBERG"
_HEADER_END = re.compile(
    rf"^ *\*{{3}} ?START OF {_GUTENBERG}(?:[^*]{{0,400}}\*{{3}})?.*\s*", re.I | re.M
)
_FOOTER_START = re.compile(rf"^ *(?:\*{{3}} ?)?END OF {_GUTENBERG}", re.I | re.M)
# Only a heading's number is kept: its words are the book's, and run folders hold none of those.
_NUMBERED = re.compile(r"(?:chapter|part|book) (?:\d+|[ivxlc]+)\b", re.I)


@dataclass(frozen=True)
class Document:
    name: str
    text: str  # with LF line ends and no BOM: every character offset refers to it
    path: str | None = None
    chapters: tuple[tuple[int, str], ...] = ()  # where each starts, and its label

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", re.sub(r"\r\n?", "\n", self.text.removeprefix("\ufeff")))

    @classmethod
    def read(cls, data: "Data | Document", text_column: str | None, name: str) -> "Document":
        """From a text file, an EPUB, a table of one row, or a string of several lines."""
        if isinstance(data, Document):
            return data
        if isinstance(data, str) and "\n" in data:
            data = [data]
        path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        too_long = JaxmemError(f"{path or name} has over {MOST_CHARACTERS:,} characters; split it")
        if path and path.lower().endswith(".epub"):
            sections = read_epub(locate(path), MOST_CHARACTERS)
            starts = itertools.accumulate((len(text) + 2 for text in sections), initial=0)
            labels = (_label(text, number) for number, text in enumerate(sections, 1))
            return cls(path, "\n\n".join(sections), path, tuple(zip(starts, labels, strict=False)))
        if path and locate(path).is_file() and locate(path).stat().st_size > 4 * MOST_CHARACTERS:
            raise too_long
        first, *others = itertools.islice(Source(data, text_column), 2)
        if others or not isinstance(first.content, str):
            raise JaxmemError(
                f"{path or name} is not one text; list several documents with --pairs"
            )
        if len(first.content) > MOST_CHARACTERS:
            raise too_long
        return cls(path or name, first.content, path)

    @property
    def body(self) -> tuple[int, int]:
        """The characters between Project Gutenberg's header and footer, if it has them."""
        header = _HEADER_END.search(self.text)
        start = header.end() if header else 0
        footer = _FOOTER_START.search(self.text, start)
        return start, max(start, len(self.text[: footer.start()].rstrip())) if footer else len(
            self.text
        )

    def describe(self) -> dict[str, Any]:
        start, end = self.body
        ranges = {"header": (0, start), "footer": (end, len(self.text))}
        return {
            "path": self.path,
            "name": self.name,
            "unit": "window",
            "characters": len(self.text),
            "dropped": [
                {"start": a, "end": b, "reason": f"Project Gutenberg's {part}"}
                for part, (a, b) in ranges.items()
                if a < b
            ],
            "chapters": [list(chapter) for chapter in self.chapters],
            "fingerprint": hashlib.sha256(self.text.encode()).hexdigest(),
        }


def _label(section: str, number: int) -> str:
    heading = _NUMBERED.match(section)
    return heading[0] if heading else f"section {number}"
