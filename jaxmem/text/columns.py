"""Which columns of a table are read."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import Layout

ID, PREFIX, SUFFIX = "id", "prefix", "suffix"
TOKEN_COLUMNS = ("tokens", "input_ids", "token_ids")
MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
MASK = "attention_mask"
BOOK_ID = "book_id"  # BookMIA has many rows from each book, and they are not independent

_TEXT_OR_IDS = tuple((name,) for name in ("text", *TOKEN_COLUMNS))
_USUAL = (
    (PREFIX, SUFFIX),
    *_TEXT_OR_IDS,
    *((name,) for name in MESSAGE_COLUMNS),
    (SUFFIX,),
    ("question", "answer"),
    ("prompt", "completion"),
)
_OF_BENCHMARKS = (("input",), ("snippet",))  # WikiMIA's and BookMIA's
_NAME = re.compile(r"(?!.*\d{3})[^\W\d][\w./:()-]{0,39}( [\w./:()-]{1,20}){0,2}")


@dataclass(frozen=True)
class Columns:
    """The columns that were found in a table."""

    content: tuple[str, ...]  # one column, or a prefix's and a suffix's
    available: tuple[str, ...]
    bare: bool = False  # suffixes with no prefix
    id: str = ID  # the one that names each row's document

    @functools.cached_property
    def masks(self) -> dict[str, str]:
        """For each column that may be padded, the one that would hold its attention mask."""
        masks = {}
        for name in self.content:
            if fold(name).endswith("input_ids"):
                masks[name] = fold(name).removesuffix("input_ids") + MASK
            elif len(self.content) == 1:
                masks[name] = MASK
        return masks


@dataclass(frozen=True)
class Wanted:
    """The columns that a reader is to look for."""

    choices: tuple[tuple[str, ...], ...]  # the first whose columns are all present is read
    described: str  # for an error
    flag: str | None = None  # with which the user can choose another
    besides: tuple[str, ...] = (ID,)  # these are read too, if they are present
    lone_suffix: str | None = None  # found alone, this column holds suffixes with no prefix
    ids: tuple[str, ...] = (ID,)  # the first that is present names each row's document

    @classmethod
    def of(cls, layout: Layout, label: str | None = None, side: str | None = None) -> "Wanted":
        """`side` is PREFIX or SUFFIX for a table that holds only that half of each pair."""
        besides = (ID, label) if label else (ID,)
        choices: tuple[tuple[str, ...], ...]
        prefix, suffix = layout.prefix_column, layout.suffix_column
        if side and (named := prefix if side == PREFIX else suffix):
            return cls(((named,),), repr(named), f"{side}_column", besides)
        if named := layout.text_column:
            return cls(((named,),), repr(named), "text_column", besides)
        if side:
            choices = ((side,), *_TEXT_OR_IDS)
            return cls(choices, f"{side}, text or tokens", f"{side}_column", besides)
        if prefix:
            pair = prefix, suffix or SUFFIX
            if fold(pair[0]) == fold(pair[1]):
                raise JaxmemError(f"the column {prefix!r} cannot be both prefix and suffix")
            flag = "prefix_column and --suffix_column"
            return cls((pair,), " with ".join(map(repr, pair)), flag, besides)
        if suffix:
            choices = ((suffix,),) if fold(suffix) == PREFIX else ((PREFIX, suffix), (suffix,))
            return cls(choices, repr(suffix), "suffix_column", besides, lone_suffix=suffix)
        flag = "text_column, or two with --prefix_column and --suffix_column"
        return cls(_USUAL, "text, tokens, messages, or prefix and suffix", flag, besides, SUFFIX)

    def with_membership(self, column: str) -> "Wanted":
        """For a table of members and non-members, which may be one of the benchmarks'."""
        choices = self.choices + _OF_BENCHMARKS if self.choices == _USUAL else self.choices
        return replace(self, choices=choices, besides=(*self.besides, column), ids=(ID, BOOK_ID))

    def find(self, names: Iterable[Any]) -> Columns | None:
        available = tuple(map(str, names))
        folded = set(map(fold, available))
        for content in self.choices:
            if folded.issuperset(map(fold, content)):
                document = next((name for name in self.ids if name in folded), ID)
                return Columns(content, available, content == (self.lone_suffix,), document)
        return None

    def require(self, names: Collection[Any], where: object) -> Columns:
        if columns := self.find(names):
            return columns
        raise self.missing(names, where)

    def missing(self, names: Iterable[Any], where: object) -> JaxmemError:
        advice = column_advice(names, self.flag)
        return JaxmemError(f"{where}: no column named {self.described}. {advice}")

    def among(self, names: list[str], where: object) -> list[str]:
        """Those of a table's columns that have to be read, as the table spells them."""
        columns = self.require(names, where)
        needed = set(
            map(fold, (*columns.content, *columns.masks.values(), columns.id, *self.besides))
        )
        found = [name for name in names if fold(name) in needed]
        if len(set(found)) < len(found):
            name = max(found, key=found.count)
            raise JaxmemError(f"{where}: more than one column is named {name!r}")
        return found


def fold(name: Any) -> str:
    return str(name).strip().casefold()


def is_name(name: Any) -> bool:
    """Whether it looks like a column's name. A row taken for a header, or a key, may be data."""
    return isinstance(name, int) or bool(_NAME.fullmatch(str(name).strip()))


def column_advice(names: Iterable[Any], flag: str | None = "text_column") -> str:
    names = list(names)
    listed = [repr(str(name)) for name in names[:40] if is_name(name)]
    if hidden := len(names) - len(listed):
        listed.append(f"{hidden} not shown")
    advice = f"The columns are {', '.join(listed) or 'none'}"
    return f"{advice}; choose one with --{flag}" if flag else advice


def has_column(row: Mapping, column: str) -> bool:
    return bool(_spellings(tuple(row), column))


def cell(row: Mapping, column: str, where: str, *, required: bool = True) -> Any:
    names = _spellings(tuple(row), column)
    if len(names) > 1:
        raise JaxmemError(f"{where}: the columns {names} could each be {column!r}")
    if required and not names:
        raise JaxmemError(f"{where}: no column named {column!r}. {column_advice(row)}")
    return row[names[0]] if names else None


@functools.lru_cache(maxsize=64)
def _spellings(names: tuple[Any, ...], column: str) -> list[Any]:
    return [column] if column in names else [name for name in names if fold(name) == fold(column)]
