"""A config as cells, each of which is one call to the API. All options are checked here."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import Options, listed
from jaxmem.core.names import is_private, public_name
from jaxmem.core.options import Settings
from jaxmem.core.storage import is_remote, locate
from jaxmem.results.cells import Cell, ModelName, Task
from jaxmem.runs.folder import is_run
from jaxmem.study.arguments import open_model
from jaxmem.sweeps.config import NOT_DATA
from jaxmem.text.documents import path_of
from jaxmem.text.files import find_files

if TYPE_CHECKING:
    from jaxmem.models.pretrained import Pretrained

_SET_BY_THE_SWEEP = ("model", "revision", "out", "progress")
_LONGEST_NAME = 100

Keywords = dict[str, Any]
Calls = Mapping[str, type[Options]]  # what each command takes


@dataclass(frozen=True, eq=False)
class Grid:
    out: Path
    models: list[ModelName]
    tasks: list[Task]

    @classmethod
    def of(cls, config: dict[str, Any], calls: Calls, rules: str | None) -> "Grid":
        """`rules` takes the place of any that the config names."""
        named = (ModelName.each(model, config["revisions"]) for model in config["models"])
        models = list(dict.fromkeys(each for some in named for each in some))
        grid = cls(locate(str(config["out"])), models, list(_tasks(config, calls, rules)))
        if not grid.models or not grid.tasks:
            raise JaxmemError(f"the config names no {'data' if grid.models else 'models'}")
        scores_only = all(task.command == "score" for task in grid.tasks)
        if scores_only and (rules or config["options"].get("rules")):
            raise JaxmemError("rules are for calibrate and census, and every cell here is a score")
        if is_run(str(grid.out)):
            raise JaxmemError(f"{grid.out} holds a single run; give the sweep another folder")
        owners: dict[str, Cell] = {}
        for cell in (cell for model in models for cell in grid.cells(model)):
            if (other := owners.setdefault(str(cell.folder).lower(), cell)) is not cell:
                raise JaxmemError(f"{other} and {cell} would share {cell.folder}; rename one")
        return grid

    def with_paths(self) -> tuple["Grid", list[str]]:
        """The grid without the data sets that have no path at all, and the names of those."""
        ready = [task for task in self.tasks if not task.missing]
        waiting = [task for task in self.tasks if task.missing]
        partly = [task for task in waiting if task.inputs.keys() & {"data", "controls", "pairs"}]
        if partly or not ready:
            needed = dict.fromkeys(task.missing_flags for task in partly or waiting)
            raise JaxmemError(f"the config needs {(' and ' if partly else ' or ').join(needed)}")
        return replace(self, tasks=ready), list(dict.fromkeys(task.data for task in waiting))

    def cells(self, model: ModelName) -> list[Cell]:
        """A folder follows from its cell's names alone, so the rest of the grid may change."""
        return [
            Cell(model, task, *self._folder([str(model), task.data, task.procedure]))
            for task in self.tasks
        ]

    def _folder(self, names: list[str]) -> tuple[Path, str]:
        """The folder, and a name for it that gives away no path of the user's."""
        slugs = public = [_public_slug(name) for name in names]
        whole = [_slug(name) for name in names]
        if whole != slugs and self.out.joinpath(*whole).exists():  # as version 0.2.0 named it
            slugs = whole
            public = [f"*{_slug(public_name(n))}" if is_private(n) else _slug(n) for n in names]
        out = str(self.out)
        is_bucket = is_remote(out) and "@" not in out and str(Path.home()) not in out
        start = self.out if is_bucket or not is_private(out) else Path()
        return self.out.joinpath(*slugs), str(start.joinpath(*public))


def _slug(name: str) -> str:
    slug = re.sub(r"[^\w.@=+-]+", "--", name, flags=re.ASCII).strip(".-")
    if 0 < len(slug) <= _LONGEST_NAME and name.isascii():
        return slug
    return f"{_digest(name)}-{slug[-_LONGEST_NAME:]}".rstrip("-")


def _public_slug(name: str) -> str:
    return f"{_slug(public_name(name))}-{_digest(name)}" if is_private(name) else _slug(name)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def _tasks(config: dict[str, Any], calls: Calls, rules: str | None) -> Iterator[Task]:
    procedures = _fields(config["procedures"], "procedures") or {"default": {}}
    shared = {"command": config["command"]} | _fields(config["options"], "options")
    shared_rules = shared.pop("rules", None)  # a grid may also have scores, which take none
    entries = _fields(config["data"], "data")
    own = {
        (data, name): _keywords(entry) | _fields(procedure, f"procedures.{name}")
        for data, entry in entries.items()
        for name, procedure in procedures.items()
    }
    unused = {cell: _unused_lengths(shared | keywords) for cell, keywords in own.items()}
    # What no cell can use stays, and is refused.
    by_none = set.intersection(*unused.values()) if unused else set()
    not_paths = {*Settings.fields(), *NOT_DATA}
    for data, entry in entries.items():
        given = _keywords(entry)
        unset = (name for name in given if given[name] is None and name not in not_paths)
        missing = tuple(
            f"data.{data}.{name}" if given is entry else f"data.{data}" for name in unset
        )
        asked = {}
        for name in procedures:
            dropped = unused[data, name] - by_none
            kept = {key: value for key, value in shared.items() if key not in dropped}
            asked[str(name)] = kept | own[data, name]
        for keywords in (each for each in asked.values() if each["command"] != "score"):
            keywords["rules"] = rules or keywords.get("rules", shared_rules)
        for procedure, keywords in _sharing_passes(asked).items():
            try:
                yield _task(str(data), procedure, keywords, missing, calls)
            except JaxmemError as error:
                raise JaxmemError(f"{data}, {procedure}: {error}") from error


def _keywords(entry: Any) -> Keywords:
    return entry if isinstance(entry, dict) else {"data": entry}


def _unused_lengths(keywords: Keywords) -> set[str]:
    """Pairs and targets have lengths of their own."""
    of_pairs = ("suffixes", "prefix_column", "suffix_column")
    if any(keywords.get(name) is not None for name in of_pairs):
        return {"suffix"} if len(listed(keywords.get("prefix"))) > 1 else {"prefix", "suffix"}
    return {"suffix"} if keywords.get("target") else set()


def _fields(value: Any, name: str) -> Keywords:
    if not isinstance(value, dict):
        raise JaxmemError(f"{name} must map names to values, and not be {repr(value)[:80]}")
    return value


def _sharing_passes(procedures: dict[str, Keywords]) -> dict[str, Keywords]:
    """Joins procedures that differ only in decoding. With ε, each has its own walk anyway."""

    def rest(name: str) -> dict[str, Any]:
        # Data may be an array, which has no single ==.
        return {
            key: value if isinstance(value, str | int | float | tuple | list) else id(value)
            for key, value in procedures[name].items()
            if key != "decoding"
        }

    joined = {}
    for name, keywords in procedures.items():
        alike = sorted(other for other in procedures if rest(other) == rest(name))
        if len(alike) == 1 or keywords.get("epsilon"):
            joined[name] = keywords
            continue
        asked = (procedures[each].get("decoding") or Settings().decoding for each in alike)
        decodings = [decoding for some in asked for decoding in listed(some)]
        joined["+".join(alike)] = keywords | {"decoding": decodings}
    return joined


def _task(
    data: str, procedure: str, keywords: Keywords, missing: tuple[str, ...], calls: Calls
) -> Task:
    keywords = dict(keywords)
    if (command := keywords.pop("command")) not in tuple(calls):
        raise JaxmemError(f"command must be one of {', '.join(calls)}, not {command!r}")
    for name in keywords.keys() & _SET_BY_THE_SWEEP:
        raise JaxmemError(f"{name} is not an option, since the sweep sets it")
    arguments = [each for each in dataclasses.fields(calls[command]) if "flag" in each.metadata]
    arguments = [each for each in arguments if each.name not in NOT_DATA]
    inputs = {each.name: keywords.pop(each.name) for each in arguments if each.name in keywords}
    for name, value in inputs.items():
        if isinstance(value, Iterator):
            raise JaxmemError(f"every model reads {name}, so give a list and not an iterator")
    for each in arguments:
        if each.default is dataclasses.MISSING and each.name not in {"model", *inputs}:
            raise JaxmemError(f"{command} needs {each.name}")
    keywords = {name: value for name, value in keywords.items() if value is not None}
    # A path that is still missing stands as its field's name, so that the options can be checked.
    paths = {name: name if value is None else value for name, value in inputs.items()}
    options = Settings.recorded(calls[command].of({"model": None} | paths | keywords).settings())
    inputs = {name: value for name, value in inputs.items() if value is not None}
    return Task(data, procedure, command, inputs, keywords, options, missing)


def check_files(task: Task) -> None:
    for value in task.inputs.values():
        if path := path_of(value):
            find_files(path)


def open_pretrained(model: ModelName, shards: int | None) -> "Pretrained":
    """Without its weights, which load when they are first used."""
    return cast("Pretrained", open_model(model.name, model.revision, shards))
