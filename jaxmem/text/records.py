"""One row of input, whatever it was read from."""

import functools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxmem.errors import JaxmemError, first_line

Content = str | np.ndarray  # a text, or token ids

TOKEN_COLUMNS = ("tokens", "input_ids", "token_ids")
MESSAGES = "messages"


class Pair(NamedTuple):
    prefix: Content
    suffix: Content


@dataclass(frozen=True)
class Conversation:
    turns: list[dict[str, Any]]  # each with a role and a content, as chat templates take them

    @property
    def replies(self) -> list[str]:
        return [turn["content"] for turn in self.turns if turn["role"] == "assistant"]


class RawRow(NamedTuple):
    """What a reader yields: a text, a pair, token ids, or a mapping from column names."""

    where: str  # the file and row, for errors
    value: Any


@dataclass(frozen=True)
class Record:
    row: int
    id: str
    where: str
    content: Content | Pair | Conversation
    label: str | None = None  # its value in the column that groups the rows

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


@dataclass(frozen=True)
class Columns:
    """The columns of a table that are read, as `fold` spells them."""

    content: tuple[str, ...]  # one column, or a prefix's and a suffix's
    available: tuple[str, ...]
    bare: bool = False  # suffixes with no prefix

    @classmethod
    def find(cls, names: Iterable[Any], text_column: str | None) -> "Columns | None":
        available = tuple(map(str, names))
        lone = ("text", *TOKEN_COLUMNS, MESSAGES)
        usual = [("prefix", "suffix"), *((name,) for name in lone), ("suffix",)]
        for content in [(text_column,)] if text_column else usual:
            if set(map(fold, content)) <= set(map(fold, available)):
                return cls(content, available, bare=not text_column and content == ("suffix",))
        return None

    @classmethod
    def require(cls, names: Iterable[Any], text_column: str | None, where: str) -> "Columns":
        names = list(names)
        if columns := cls.find(names, text_column):
            return columns
        wanted = (
            repr(text_column) if text_column else "text, tokens, messages, or prefix and suffix"
        )
        raise JaxmemError(f"{where}: no column named {wanted}. {column_advice(names)}")

    @property
    def wanted(self) -> set[str]:
        return {"id", *map(fold, self.content)}


def fold(name: Any) -> str:
    return str(name).strip().casefold()


def column_advice(names: Iterable[Any], flag: str = "text_column") -> str:
    listed = ", ".join(repr(str(name)[:40]) for name in list(names)[:40])
    return f"The columns are {listed}; choose one with --{flag}"


def to_record(row: int, raw: RawRow, columns: Columns | None, label_column: str | None) -> Record:
    where, value = raw
    name = label = None
    if isinstance(value, Mapping) != (columns is not None):
        raise JaxmemError(f"{where}: some rows have named columns and others do not")
    if columns is not None:
        name = _cell(value, "id", where, required=False)
        cells = [_cell(value, column, where) for column in columns.content]
        if label_column and _spellings(tuple(value), label_column):
            label = _label(_cell(value, label_column, where), f"{where}: {label_column!r}")
    else:
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        cells = list(value) if is_pair and all(map(_has_length, value)) else [value]
    name = str(_content(str(row if name in (None, "") else name), where))
    if columns and fold(columns.content[0]) == MESSAGES and _is_json_objects(cells[0]):
        cells = [parse_json(cells[0], where, "a list of messages in JSON")]
    if len(cells) == 1 and _is_conversation(cells[0]):
        return Record(row, name, where, _conversation(cells[0], where), label)
    parts = [_content(cell, where) for cell in cells]
    if columns and columns.bare:
        parts.insert(0, parts[0][:0])
    if len({type(part) for part in parts}) > 1:
        raise JaxmemError(f"{where}: a prefix and its suffix must both be text, or both token ids")
    return Record(row, name, where, Pair(*parts) if len(parts) == 2 else parts[0], label)


def _label(value: Any, where: str) -> str:
    """The same from any format: 4, 4.0 and "4" are one group, and so are null, NaN and ""."""
    if isinstance(value, Mapping | list | tuple | np.ndarray):
        raise JaxmemError(f"{where} must hold one name or number, not {type(value).__name__}")
    if isinstance(value, float) and (value.is_integer() or np.isnan(value)):
        value = int(value) if value.is_integer() else None
    return str(_content("" if value is None else str(value).strip(), where))


def parse_json(text: str, where: str, expected: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", first_line(error))
        raise JaxmemError(f"{where}: expected {expected} ({reason})") from error


def _is_json_objects(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r"\s*\[\s*\{", value))


def _is_conversation(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_list and len(value) > 0 and isinstance(value[0], Mapping)


def _conversation(messages: Iterable[Any], where: str) -> Conversation:
    turns = []
    for number, message in enumerate(messages):
        given = message if isinstance(message, Mapping) else {}
        turn = {"content": ""} | {key: value for key, value in given.items() if value is not None}
        if "content" not in given or not all(
            isinstance(turn.get(key), str) for key in ("role", "content")
        ):
            raise JaxmemError(f"{where}: message {number} needs a role and a content, both texts")
        _content(turn["role"] + turn["content"], where)
        turns.append(turn)
    return Conversation(turns)


def _has_length(value: Any) -> bool:
    return isinstance(value, str | list | tuple) or np.ndim(value) > 0


@functools.lru_cache(maxsize=64)
def _spellings(names: tuple[Any, ...], column: str) -> list[Any]:
    return [column] if column in names else [name for name in names if fold(name) == fold(column)]


def _cell(row: Mapping, column: str, where: str, *, required: bool = True) -> Any:
    names = _spellings(tuple(row), column)
    if len(names) > 1:
        raise JaxmemError(f"{where}: the columns {names} could each be {column!r}")
    if required and not names:
        raise JaxmemError(f"{where}: no column named {column!r}. {column_advice(row)}")
    return row[names[0]] if names else None


def _content(value: Any, where: str) -> Content:
    if value is None:
        return ""
    try:
        if isinstance(value, str):
            value.encode()  # refuses half of a surrogate pair
            return str(value)
        ids = np.asarray(value)
    except ValueError as error:
        raise JaxmemError(f"{where}: neither valid Unicode nor a flat list of token ids") from error
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise JaxmemError(
            f"{where}: expected a text or a list of integer token ids, not {type(value).__name__}"
            + f" of {ids.dtype}" * bool(ids.ndim)
        )
    return ids.astype(np.int64)
