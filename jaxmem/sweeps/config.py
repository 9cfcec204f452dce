"""A sweep's config: from a file or a mapping, with overrides."""

import contextlib
import copy
import itertools
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from absl import flags
from ml_collections import ConfigDict, config_flags
from ml_collections.config_dict import placeholder

from jaxmem.core.errors import JaxmemError, first_line, given_twice
from jaxmem.core.fields import choices_of, is_repeated, item_type, listed
from jaxmem.core.options import Settings
from jaxmem.sweeps import small

SweepConfig: TypeAlias = ConfigDict | Mapping[str, Any] | str | os.PathLike | None

NOT_DATA = ("label_column", "member_label", "reference")  # arguments that name no file of data
_LISTS = ("models", "revisions")
_DEFAULTS: dict[str, Any] = {
    "command": "score",
    "models": (),
    "revisions": (),
    "data": {},
    "procedures": {},
    "options": {},
    "out": "runs/sweep",
}


def read_config(config: SweepConfig, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Every field, in plain dictionaries. Overrides are by dotted name, such as `data.enron`."""
    defaults = _DEFAULTS
    if isinstance(config, str | os.PathLike):
        file, *argument = os.fspath(config).split(":", 1)
        defaults = defaults | {"out": f"runs/{'-'.join([Path(file).stem, *argument])}"}
        config = _execute(Path(file), argument)
    config = small.get_config() if config is None else config
    if not isinstance(config, ConfigDict | Mapping):
        raise JaxmemError(f"a config is a ConfigDict or a dict, not {type(config).__name__}")
    fields = _plain(defaults) | _overridden(config, overrides or {})
    for unknown in fields.keys() - _DEFAULTS.keys():
        raise JaxmemError(f"a config has no field {unknown}; its fields are {', '.join(_DEFAULTS)}")
    for name in _LISTS:
        fields[name] = listed(fields[name])
    return fields | {"out": fields["out"] or defaults["out"]}


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """The values of flags such as `--config.options.sample=100`, as ml_collections reads them.

    Types come from the options and not from the config, so any field can be set, and a list's
    flag repeated.
    """
    names = [each.partition("=")[0].partition(".")[2] for each in arguments]
    _check_independent(names)
    blanks = {name: placeholder(_kind(name)) for name in names}
    values, argv = flags.FlagValues(), ["jaxmem", *arguments]
    try:
        blank = ConfigDict(_overridden({}, blanks))
        config_flags.DEFINE_config_dict("config", blank, flag_values=values, sys_argv=argv)
        values(argv)
    except (flags.Error, LookupError, TypeError, ValueError) as error:
        raise JaxmemError(f"cannot override the config: {first_line(error)}") from error
    given = config_flags.get_override_values(values["config"])
    # As a text or a list, None would be read as the word itself, or as an item.
    return {name: None if value in ("None", (None,)) else value for name, value in given.items()}


def _check_independent(names: Sequence[str]) -> None:
    """Refuses overrides of which one would undo another."""
    for name, other in itertools.permutations(names, 2):
        if name == other and _kind(name) is not tuple:
            raise given_twice(f"config.{name}")
        if other.startswith(f"{name}."):
            raise JaxmemError(f"--config.{name} replaces --config.{other}; give only one")


def _kind(name: str) -> type:
    """A data set or a procedure may have an option's name without being that option."""
    parent, _, last = name.rpartition(".")
    if parent not in ("", "data", "procedures"):
        field = Settings.fields().get(last)
        if field and is_repeated(field):
            return tuple
        if last in NOT_DATA or (field and item_type(field) is str and not choices_of(field)):
            return str
    return tuple if name in _LISTS else object


def _overridden(config: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        if isinstance(config, ConfigDict):  # changed as such, so that references to a field follow
            config = copy.deepcopy(config)
            stack.enter_context(config.unlocked())
            stack.enter_context(config.ignore_type())
        else:
            config = _plain(config)
        for name, value in overrides.items():
            holder, (*parents, last) = config, name.split(".")
            for parent in parents:
                if holder.get(parent) is None:
                    holder[parent] = {}
                if not isinstance(holder := holder[parent], ConfigDict | dict):
                    raise JaxmemError(f"cannot set {name}, since {parent} has no fields")
            holder[last] = _plain(value)
    return _plain(config)


def _plain(value: Any) -> Any:
    """A copy that shares no dictionary with the original."""
    if isinstance(value, ConfigDict | Mapping):
        return {key: _plain(value[key]) for key in value}
    return value


def _execute(file: Path, argument: Sequence[str]) -> Any:
    if not file.is_file():
        raise JaxmemError(f"no config at {file}")
    names: dict[str, Any] = {"__file__": str(file), "__name__": file.stem}
    try:
        with _importing_from(file.parent.absolute()):
            exec(compile(file.read_bytes(), file, "exec"), names)
            if "get_config" not in names:
                raise JaxmemError("it defines no get_config()")
            config = names["get_config"](*argument)
    except Exception as error:  # it is the user's own code
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == str(file)]
        raise JaxmemError(f"{file}{''.join(lines[-1:])}: {first_line(error)}") from error
    if config is None:
        raise JaxmemError(f"{file}: get_config() returned nothing")
    return config


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets a config import the files beside it, which another folder's configs must not see."""
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            if (folder / f"{name}.py").is_file():
                del sys.modules[name]
