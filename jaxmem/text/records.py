"""One row of input, whatever it was read from."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.text.columns import ID, MESSAGE_COLUMNS, Columns, cell, fold, has_column
from jaxmem.text.conversations import Conversation, is_conversation
from jaxmem.text.streams import MOST_CHARACTERS, too_long

Content = str | np.ndarray  # a text, or token ids

BLANK = object()  # the value of a line with nothing on it


class Pair(NamedTuple):
    prefix: Content
    suffix: Content

    @classmethod
    def of(cls, prefix: Content, suffix: Content, where: str) -> "Pair":
        if type(prefix) is type(suffix):
            return cls(prefix, suffix)
        if not len(prefix):  # an empty cell is of either kind
            return cls(suffix[:0], suffix)
        if not len(suffix):
            return cls(prefix, prefix[:0])
        raise JaxmemError(f"{where}: a prefix and its suffix must both be text, or both token ids")


class RawRow(NamedTuple):
    """What a reader yields: a text, a pair, token ids, or a mapping from column names."""

    where: str  # the file and row, for errors
    value: Any
    name: str | None = None  # the id of a row that is a whole file


@dataclass(frozen=True)
class Record:
    row: int
    id: str
    where: str
    content: Content | Pair | Conversation
    label: str | None = None  # its value in the column that groups the rows
    membership: str | None = None  # and in the one that says whether it is a member

    @property
    def parts(self) -> tuple[Content, ...]:
        if isinstance(self.content, Conversation):
            return tuple(turn[key] for turn in self.content.turns for key in ("role", "content"))
        return self.content if isinstance(self.content, Pair) else (self.content,)

    @property
    def joined(self) -> tuple[Content, ...]:
        """Its parts, with a prefix and its suffix as the one text that they are tokenised as."""
        if isinstance(pair := self.content, Pair) and isinstance(pair.prefix, str):
            return (f"{pair.prefix}{pair.suffix}",)
        return self.parts

    @property
    def is_empty(self) -> bool:
        return not any(map(len, self.parts))


def to_record(row: int, raw: RawRow, columns: Columns | None, label_column: str | None) -> Record:
    where, value, name = raw.where, plain(raw.value), raw.name
    label = name if label_column and fold(label_column) == ID else None
    if value is None:
        cells: list[Any] = [None]
    elif isinstance(value, Mapping) != (columns is not None):
        raise JaxmemError(f"{where}: some rows have named columns and others do not")
    elif columns is not None:
        if columns.id not in map(fold, columns.content):  # or the results would hold the texts
            name = plain(cell(value, columns.id, where, required=False))
        cells = [_content_cell(value, column, columns, where) for column in columns.content]
        if label_column and has_column(value, label_column):
            label = label_in(value, label_column, where)
    elif isinstance(value, tuple | list) and len(value) == 2 and all(map(_is_half, value)):
        cells = list(map(plain, value))
    else:
        cells = [value]
    name = _text(str(row) if name is None else str(name) or str(row), where)
    if len(cells) == 1 and is_conversation(cells[0]):
        record = Record(row, name, where, Conversation.of(cells[0], where), label)
        for part in record.parts:
            _content(part, where)
        return record
    parts = [_content(each, where) for each in cells]
    if columns and columns.bare:
        parts.insert(0, "")
    content = Pair.of(parts[0], parts[1], where) if len(parts) == 2 else parts[0]
    return Record(row, name, where, content, label)


def plain(value: Any) -> Any:
    """A cell as Python holds it, with None for every way of saying that it is empty."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    is_na = type(value).__name__ in ("NAType", "NaTType")  # pandas is not imported for these
    return None if value is BLANK or is_nan or is_na else value


def as_name(value: Any) -> str:
    """The same from any format: 4, 4.0 and "4" are one name."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def parse_json(text: str, where: str, expected: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", first_line(error))
        raise JaxmemError(f"{where}: expected {expected} ({reason})") from error


def _is_half(value: Any) -> bool:
    """Whether it may be a prefix or a suffix, which one token id may not."""
    value = plain(value)
    return value is None or isinstance(value, str | list | tuple) or np.ndim(value) > 0


def _content_cell(row: Mapping, column: str, columns: Columns, where: str) -> Any:
    value = plain(cell(row, column, where))
    if isinstance(value, str):
        if fold(column) in MESSAGE_COLUMNS and re.match(r"\s*\[\s*\{", value):
            return parse_json(value, where, "a list of messages in JSON")
    elif value is not None and column in columns.masks and not is_conversation(value):
        mask = plain(cell(row, columns.masks[column], where, required=False))
        if mask is not None:
            return _unpadded(_token_ids(value, where), mask, f"{where}: {columns.masks[column]}")
    return value


def _unpadded(ids: np.ndarray, mask: Any, where: str) -> np.ndarray:
    try:
        mask = np.asarray(mask, float)
    except (TypeError, ValueError):
        mask = np.array(np.nan)
    if mask.shape != ids.shape or not ((mask == 0) | (mask == 1)).all():
        raise JaxmemError(f"{where} must have a 0 or a 1 for each of the {len(ids)} token ids")
    kept = np.flatnonzero(mask)
    if len(kept) and kept[-1] - kept[0] >= len(kept):
        raise JaxmemError(f"{where} has a 0 between 1s, but padding stands only at the ends")
    return ids[kept]


def label_in(row: Mapping, column: str, where: str) -> str:
    """Empty if the cell is, or is missing."""
    value, where = plain(cell(row, column, where, required=False)), f"{where}: {column!r}"
    if isinstance(value, Mapping | list | tuple | np.ndarray):
        raise JaxmemError(f"{where} must hold one name or number, not {type(value).__name__}")
    return "" if value is None else _text(as_name(value).strip(), where)


def _content(value: Any, where: str) -> Content:
    if value is None:
        return ""
    return _text(value, where) if isinstance(value, str) else _token_ids(value, where)


def _text(value: str, where: str) -> str:
    if len(value) > MOST_CHARACTERS:
        raise too_long(where)
    try:
        value.encode()  # refuses half of a surrogate pair
    except UnicodeError as error:
        raise _malformed(where) from error
    return str(value)


def _token_ids(value: Any, where: str) -> np.ndarray:
    if isinstance(value, bytes | bytearray | memoryview | pa.Buffer):  # NumPy would take them
        raise JaxmemError(f"{where}: expected a text or token ids, not bytes; decode them first")
    try:
        ids = np.asarray(value)
    except ValueError as error:
        raise _malformed(where) from error
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        found = f"{type(value).__name__} of {ids.dtype}" if ids.ndim else type(value).__name__
        raise JaxmemError(f"{where}: expected a text or a list of integer token ids, not {found}")
    return ids.astype(np.int64)


def _malformed(where: str) -> JaxmemError:
    return JaxmemError(f"{where}: neither valid Unicode nor a flat list of token ids")
