"""Which group each of the user's exclusions is meant for."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from jaxmem.core.columns import CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import Layout
from jaxmem.core.provenance import DataRecord
from jaxmem.results.groups import Group
from jaxmem.study.originals import find_original
from jaxmem.text.lists import Exclusion
from jaxmem.text.source import Source


def ids_among(names: Collection[str], data: Any, layout: Layout) -> tuple[set[str], DataRecord]:
    """Which of these ids the data has, with its description."""
    source = Source(data, layout)
    return {record.id for record in source if record.id in names}, source.describe()


@dataclass(frozen=True)
class Outline:
    """What is known of a group before it is scored."""

    role: str
    ids: set[str]  # of the rows that are scored
    data: DataRecord
    look_up: Callable[[Collection[str]], set[str]]  # which of some other ids the input has

    @classmethod
    def of(cls, group: Group, originals: Sequence[Any] = ()) -> "Outline":
        scores = group.scores

        def look_up(names: Collection[str]) -> set[str]:
            read = functools.partial(ids_among, names, layout=scores.options.layout)
            return find_original(scores, originals, read)

        return cls(group.role, set(scores.table["id"].unique().to_pylist()), scores.data, look_up)

    @property
    def is_document(self) -> bool:
        return self.data["unit"] == "window"

    def may_be_meant_by(self, exclusion: Exclusion) -> bool:
        """Rows of both groups may share ids, so only documents are found without their group."""
        return self.role == (exclusion.group or (self.role if self.is_document else CONTROL))

    def names_among(self, exclusions: dict[str, Exclusion]) -> set[str | None]:
        """The ids by which these exclusions can mean this group."""
        if self.is_document:
            return {None, self.data["name"], PurePath(self.data["name"]).name}
        meant = {where: e.id for where, e in exclusions.items() if self.may_be_meant_by(e)}
        unknown = {name: where for where, name in meant.items() if name and name not in self.ids}
        if not unknown or self.data["rows"] <= len(self.ids):
            return {*self.ids}
        try:  # they may name rows that were too short, or not sampled
            return {*self.ids, *self.look_up(unknown.keys())}
        except JaxmemError as error:
            name, where = next(iter(unknown.items()))
            raise JaxmemError(f"{where}: no scored row has the id {name!r}; {error}") from error


def assign(
    exclusions: dict[str, Exclusion], groups: Sequence[Outline]
) -> list[tuple[Exclusion, ...]]:
    """Each group's exclusions. One that fits no group, or several, is an error."""
    names = [group.names_among(exclusions) for group in groups]
    assigned: list[list[Exclusion]] = [[] for _ in groups]
    for where, exclusion in exclusions.items():
        allowed = [i for i, group in enumerate(groups) if group.may_be_meant_by(exclusion)]
        fits = [i for i in allowed if exclusion.id in names[i]]
        fits = [i for i in fits if groups[i].role == CONTROL] or fits
        if len(fits) != 1:
            named = "no id" if exclusion.id is None else f"the id {exclusion.id!r}"
            raise JaxmemError(
                f"{where}: with {named}, this fits {len(fits)} groups instead of one; "
                "a candidate's entry needs group=candidate"
            )
        group = groups[fits[0]]
        if (exclusion.start or 0) >= group.data.get("characters", math.inf):
            raise JaxmemError(f"{where}: character {exclusion.start} is past the document's end")
        assigned[fits[0]].append(
            dataclasses.replace(exclusion, id=None) if group.is_document else exclusion
        )
    return list(map(tuple, assigned))
