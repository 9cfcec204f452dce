"""JSON: one array of rows, or one row after another, as in JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.text.columns import Wanted
from jaxmem.text.records import RawRow
from jaxmem.text.streams import MOST_CHARACTERS, chunks, too_long

_EXPECTED = "expected one JSON object on each line, or one array of rows"
_SPACE = re.compile(r"[ \t\n]*")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[^\s\d\]-]")  # an array of numbers is one row's token ids
_LONGEST_TOKEN = len(r"\ud83d\ude00")


def read_json(path: Path, wanted: Wanted) -> Iterator[RawRow]:
    scanner = _Scanner(path)
    if not scanner.opens_array():
        while scanner.peek():
            yield scanner.row()
        return
    number, separator = 0, scanner.take()
    while separator != "]":
        where, value, _ = scanner.row()
        yield RawRow(f"{where}, row {number}", value)
        number, separator = number + 1, scanner.take()
        if separator not in (",", "]"):
            reason = "a comma is missing" if separator else "the file ends within the array"
            raise JaxmemError(f"{scanner.where}: {_EXPECTED} ({reason})")
    if scanner.peek():
        raise JaxmemError(f"{scanner.where}: {_EXPECTED} (more follows the array)")


class _Scanner:
    """Hands `json` one row at a time, since a whole array may not fit in memory."""

    def __init__(self, path: Path):
        self._path, self._chunks, self._decode = path, chunks(path), json.JSONDecoder().raw_decode
        self._text, self._at, self._line = "", 0, 1

    @property
    def where(self) -> str:
        return f"{self._path}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end of the file."""
        while True:
            self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self) -> str:
        character = self.peek()
        self._at += len(character)
        return character

    def opens_array(self) -> bool:
        if self.peek() != "[":
            return False
        while not self._text[self._at + 1 :].strip() and self._read_more():
            continue
        return bool(_ARRAY_OF_ROWS.match(self._text, self._at))

    def row(self) -> RawRow:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = error.pos >= len(self._text) - _LONGEST_TOKEN
                if (near_end or error.msg.startswith("Unterminated")) and self._read_more():
                    continue
                raise JaxmemError(f"{self.where}: {_EXPECTED} ({error.msg})") from error
            except (ValueError, RecursionError) as error:
                raise JaxmemError(f"{self.where}: {_EXPECTED} ({first_line(error)})") from error
            row = RawRow(self.where, value)
            self._move_to(end)
            return row

    def _move_to(self, place: int) -> None:
        self._line += self._text.count("\n", self._at, place)
        self._at = place

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long row is parsed only a few times."""
        pieces, added = [self._text[self._at :]], 0
        held = len(pieces[0])
        if held > MOST_CHARACTERS:
            raise too_long(self.where)
        for piece in self._chunks:
            pieces.append(piece)
            added += len(piece)
            if added >= held or held + added > MOST_CHARACTERS:
                break
        self._text, self._at = "".join(pieces), 0
        return added > 0
