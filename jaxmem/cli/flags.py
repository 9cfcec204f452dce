"""absl flags from a dataclass of options."""

import dataclasses
import textwrap
import typing
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import is_repeated, item_type


class _Integers(flags.MultiFlag):
    """Takes `--repeats=1,4` as it takes `--repeats=1 --repeats=4`."""

    def parse(self, arguments: Any) -> None:
        super().parse(arguments.split(","))


def _define_integers(name: str, default: None, help: str, flag_values: flags.FlagValues) -> None:
    flag = _Integers(flags.IntegerParser(), flags.ArgumentSerializer(), name, default, help)
    flags.DEFINE_flag(flag, flag_values)


_DEFINE: dict[tuple[type, bool], Any] = {
    (bool, False): flags.DEFINE_boolean,
    (float, False): flags.DEFINE_float,
    (int, False): flags.DEFINE_integer,
    (str, False): flags.DEFINE_string,
    (int, True): _define_integers,
    (str, True): flags.DEFINE_multi_string,
}

Fields = Sequence[dataclasses.Field]


def parse(fields: Fields, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, and the positional arguments."""
    values = flags.FlagValues()
    for field in fields:
        kind = str if typing.get_args(item_type(field)) else item_type(field)
        _DEFINE[kind, is_repeated(field)](field.name, None, "-", flag_values=values)
    try:
        positional = values(["jaxmem", *arguments])[1:]
    except flags.Error as error:
        raise JaxmemError(str(error)) from error
    for field in fields:
        if not is_repeated(field) and values[field.name].present > 1:
            raise given_twice(field.name)
    return {name: values[name].value for name in values if values[name].present}, positional


def given_twice(name: str) -> JaxmemError:
    """absl would keep the last, and drop the others without a word."""
    return JaxmemError(f"this command takes only one --{name}")


def describe(fields: Fields) -> str:
    """The flags' part of `--help`."""
    entries = []
    for field in fields:
        kind = item_type(field)
        value = "|".join(typing.get_args(kind)) or {int: "N", float: "X"}.get(kind, "...")
        defaults = field.default if is_repeated(field) else [field.default]
        shown = ", ".join(str(d) for d in defaults if d is not None and kind is not bool)  # type: ignore[union-attr]
        several = f" May be repeated{', or joined by commas' * (kind is int)}."
        notes = several * is_repeated(field) + f" Default: {shown}." * bool(shown)
        entries.append(f"  --{field.name}" + f"={value}" * (kind is not bool))
        entries.append(textwrap.indent(textwrap.fill(field.metadata["help"] + notes, 88), " " * 6))
    return "\n".join(entries)
