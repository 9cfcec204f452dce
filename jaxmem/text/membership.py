"""Sorts the rows of one table into members and non-members, by a column of labels."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jaxmem.core.errors import JaxmemError
from jaxmem.text.columns import fold, is_name
from jaxmem.text.records import Record, as_name

_MEANINGS = {
    **dict.fromkeys(["1", "true", "yes", "member"], True),
    **dict.fromkeys(
        ["0", "false", "no", "nonmember", "non-member", "non_member", "non member"], False
    ),
}
# In a column with such a name, 1 or true may well mark the texts that were not trained on.
_NEGATIVE = re.compile(r"no[nt].?member|unseen|held.?out|control|test", re.IGNORECASE)


@dataclass(frozen=True)
class Membership:
    """Which rows to take: the members, or the others."""

    column: str
    member_label: str | None  # by default, one of the usual spellings
    is_member: bool

    def rows(self, records: Iterable[Record], name: str) -> Iterator[Record]:
        """Checks every row's label, since the other group may not be read."""
        first: dict[bool | str, Record] = {}  # of each value
        for record in records:
            if not record.membership:
                if record.is_empty:
                    continue
                raise JaxmemError(f"{record.where}: the label in {self.column!r} is empty")
            first.setdefault(value := _meaning(record.membership), record)
            if len(first) > 2:
                odd = [each for seen, each in first.items() if not isinstance(seen, bool)][-1]
                raise JaxmemError(
                    f"{odd.where}: {self.column!r} must have two values, and has a third here "
                    f"(they are {_listed(first.values())})"
                )
            if (value == self._member) == self.is_member:
                yield record
        if first:
            self._check(first, name)

    @property
    def _member(self) -> bool | str:
        return True if self.member_label is None else _meaning(self.member_label)

    def _check(self, first: dict[bool | str, Record], name: str) -> None:
        has = f"{name}: {self.column!r} has"
        values, advice = _listed(first.values()), "name the members' value with member_label"
        if len(first) < 2:
            raise JaxmemError(f"{has} only one value ({values}), so one group would be empty")
        if self.member_label is not None:
            if self._member not in first:
                raise JaxmemError(f"{has} the values {values}, and no {self.member_label!r}")
        elif first.keys() != {True, False}:
            raise JaxmemError(
                f"{has} the values {values}, of which either could be the members'; {advice}"
            )
        elif fold(label := first[True].membership) != "member" and _NEGATIVE.search(self.column):
            raise JaxmemError(f"{has} a name by which {label!r} may mark non-members; {advice}")


def _meaning(label: str) -> bool | str:
    """The same for any spelling: 1, 1.0, TRUE and Member are all True."""
    label = fold(label)
    with contextlib.suppress(ValueError):
        label = as_name(float(label.replace(",", ".")))
    return _MEANINGS.get(label, label)


def _listed(records: Iterable[Record]) -> str:
    """The wrong column may have been named, and an error must hold no data."""
    labels = (str(each.membership) for each in records)
    return ", ".join(repr(each) if len(each) <= 3 or is_name(each) else "…" for each in labels)
