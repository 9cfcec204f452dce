"""Which group each of the user's exclusions is meant for."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from jaxmem.errors import JaxmemError
from jaxmem.results.groups import Group
from jaxmem.text.lists import CONTROL, Exclusion


class Outline(NamedTuple):
    """What is known of a group before it is scored."""

    role: str
    ids: set[str]
    data: dict[str, Any]

    @classmethod
    def of(cls, group: Group) -> "Outline":
        return cls(
            group.role, set(group.scores.table["id"].unique().to_pylist()), group.scores.data
        )

    @property
    def is_document(self) -> bool:
        return self.data["unit"] == "window"

    def may_be_meant_by(self, exclusion: Exclusion) -> bool:
        """Rows of both groups may share ids, so only documents are found without their group."""
        return self.role == (exclusion.group or (self.role if self.is_document else CONTROL))

    def answers_to(self, name: str | None) -> bool:
        if self.is_document:
            return name in (None, self.data["name"], PurePath(self.data["name"]).name)
        return name in self.ids


def assign(
    exclusions: dict[str, Exclusion], groups: Sequence[Outline]
) -> list[tuple[Exclusion, ...]]:
    """Each group's exclusions. One that fits no group, or several, is an error."""
    assigned: list[list[Exclusion]] = [[] for _ in groups]
    for where, exclusion in exclusions.items():
        allowed = [i for i, group in enumerate(groups) if group.may_be_meant_by(exclusion)]
        fits = [i for i in allowed if groups[i].answers_to(exclusion.id)]
        if not fits and exclusion.id:  # it may name a row that was too short, or not sampled
            fits = [i for i in allowed if groups[i].data.get("rows", 0) > len(groups[i].ids)]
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
