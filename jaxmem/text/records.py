"""One row of input, whatever it was read from."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxmem.errors import JaxmemError

Content = str | np.ndarray  # a text, or token ids

TOKEN_COLUMNS = ("tokens", "input_ids", "token_ids")


class Pair(NamedTuple):
    prefix: Content
    suffix: Content


class RawRow(NamedTuple):
    """What a reader yields: a text, a pair, token ids, or a mapping from column names."""

    where: str  # the file and row, for errors
    value: Any


@dataclass(frozen=True)
class Record:
    row: int
    id: str
    where: str
    content: Content | Pair

    @property
    def parts(self) -> tuple[Content, ...]:
        return self.content if isinstance(self.content, Pair) else (self.content,)


@dataclass(frozen=True)
class Columns:
    """The columns of a table that are read, as `fold` spells them."""

    content: tuple[str, ...]  # one column, or a prefix's and a suffix's
    available: tuple[str, ...]

    @classmethod
    def find(cls, names: Iterable[Any], text_column: str | None) -> "Columns | None":
        available = tuple(map(str, names))
        usual = [("prefix", "suffix"), ("text",), *((name,) for name in TOKEN_COLUMNS)]
        for content in [(text_column,)] if text_column else usual:
            if set(map(fold, content)) <= set(map(fold, available)):
                return cls(content, available)
        return None

    @classmethod
    def require(cls, names: Iterable[Any], text_column: str | None, where: str) -> "Columns":
        names = list(names)
        if columns := cls.find(names, text_column):
            return columns
        wanted = repr(text_column) if text_column else "text, tokens, or prefix and suffix"
        raise JaxmemError(f"{where}: no column named {wanted}. {column_advice(names)}")

    @property
    def wanted(self) -> set[str]:
        return {"id", *map(fold, self.content)}


def fold(name: Any) -> str:
    return str(name).strip().casefold()


def column_advice(names: Iterable[Any]) -> str:
    listed = ", ".join(repr(str(name)[:40]) for name in list(names)[:40])
    return f"The columns are {listed}; choose one with --text_column"


def to_record(row: int, raw: RawRow, columns: Columns | None) -> Record:
    where, value = raw
    name = None
    if isinstance(value, Mapping) != (columns is not None):
        raise JaxmemError(f"{where}: some rows have named columns and others do not")
    if columns is not None:
        name = _cell(value, "id", where, required=False)
        cells = [_cell(value, column, where) for column in columns.content]
    else:
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        cells = list(value) if is_pair and all(map(_has_length, value)) else [value]
    parts = [_content(cell, where) for cell in cells]
    if len({type(part) for part in parts}) > 1:
        raise JaxmemError(f"{where}: a prefix and its suffix must both be text, or both token ids")
    name = _content(str(row if name in (None, "") else name), where)
    return Record(row, str(name), where, Pair(*parts) if len(parts) == 2 else parts[0])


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
