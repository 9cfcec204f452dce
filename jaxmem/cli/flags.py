"""absl flags from a dataclass of options."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.core.errors import JaxmemError, given_twice
from jaxmem.core.fields import choices_of, is_repeated, item_type, listed, words_of


class _Integers(flags.MultiFlag):
    """Takes `--repeats=1,4` as it takes `--repeats=1 --repeats=4`."""

    def parse(self, arguments: Any) -> None:
        super().parse(arguments.split(","))


class _IntegerOrWord(flags.IntegerParser):
    def __init__(self, words: Sequence[str]):
        super().__init__()
        self._words = words

    def parse(self, argument: str) -> Any:
        return argument if argument in self._words else super().parse(argument)


def _define(field: dataclasses.Field, values: flags.FlagValues) -> None:
    kind = item_type(field), is_repeated(field)
    if kind == (int, True):
        parser, serializer = _IntegerOrWord(words_of(field)), flags.ArgumentSerializer()
        flags.DEFINE_flag(_Integers(parser, serializer, field.name, None, "-"), values)
    else:
        _DEFINE[kind](field.name, None, "-", flag_values=values)


_DEFINE: dict[tuple[type, bool], Any] = {
    (bool, False): flags.DEFINE_boolean,
    (float, False): flags.DEFINE_float,
    (int, False): flags.DEFINE_integer,
    (str, False): flags.DEFINE_string,
    (str, True): flags.DEFINE_multi_string,
}

Fields = Sequence[dataclasses.Field]


def parse(fields: Fields, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, and the positional arguments."""
    values = flags.FlagValues()
    fields = list(filter(item_type, fields))  # some arguments are only for Python
    for field in fields:
        _define(field, values)
    try:
        positional = values(["jaxmem", *arguments])[1:]
    except flags.Error as error:
        raise JaxmemError(str(error)) from error
    for field in fields:
        if not is_repeated(field) and values[field.name].present > 1:
            raise given_twice(field.name)
    return {name: values[name].value for name in values if values[name].present}, positional


def describe(fields: Fields) -> str:
    """The flags' part of `--help`."""
    entries = []
    for field in filter(item_type, fields):
        kind, about = item_type(field), field.metadata["help"]
        if is_repeated(field):
            about += (
                " May be repeated, or joined by commas." if kind is int else " May be repeated."
            )
        if kind is bool:
            entries.append(f"  --{field.name}")
        else:
            value = "|".join(choices_of(field)) or {int: "N", float: "X"}.get(kind, "...")
            entries.append(f"  --{field.name}={'|'.join([value, *words_of(field)])}")
            if "flag" not in field.metadata and (defaults := listed(field.default)):
                about += f" Default: {', '.join(map(str, defaults))}."
        entries.append(textwrap.indent(textwrap.fill(about, 88), " " * 6))
    return "\n".join(entries)
