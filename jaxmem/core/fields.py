"""How an option is declared and checked. Flags, keywords and their help all follow from this."""

import dataclasses
import difflib
import enum
import math
import numbers
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

from jaxmem.core.errors import JaxmemError

Item = TypeVar("Item")


class Several(Protocol[Item]):
    """The type of an option that takes one value or many, and holds a tuple."""

    def __get__(self, options: object, owner: type) -> tuple[Item, ...]: ...
    def __set__(self, options: object, value: Item | Iterable[Item]) -> None: ...


class Changes(enum.Enum):
    """What an option can change. That decides where two runs must agree on it."""

    SCORES = "what a score means, so groups that are compared must agree"
    ROWS = "which rows are scored, or their rounding: a finished run keeps its own"
    EXTRAS = "what else a run reads and stores"
    ANALYSIS = "only the figures, so a finished run can be analysed again"
    SPEED = "no result, so even the launches of one run may differ"


class Rule(NamedTuple):
    holds: Callable[[Any], Any]
    wording: str


POSITIVE = Rule(lambda value: 1 <= value < math.inf, "at least 1")
PROBABILITY = Rule(lambda value: 0 < value < 1, "above 0 and below 1")


def option(
    default: Any,
    help: str,
    rule: Rule | None = None,
    *,
    changes: Changes = Changes.SCORES,
    needs: Sequence[Rule] = (),
    choices: Iterable[str] = (),
) -> Any:
    """`rule` is for its value. It has no effect unless each of `needs` holds for the options."""
    metadata = {"help": help, "rule": rule, "changes": changes, "needs": needs, "choices": choices}
    return dataclasses.field(default=default, metadata=metadata)


def argument(help: str, default: Any = None, flag: type | None = str) -> Any:
    """A field that is no setting, such as the data. `flag` is the type of its flag, if any."""
    return dataclasses.field(default=default, metadata={"help": help, "flag": flag})


def required(help: str) -> dict[str, Any]:
    """The metadata of an argument with no default. Only `field` tells a type checker so."""
    return {"help": help, "flag": str}


def item_type(field: Field) -> Any:
    """The type of one value: `int` for `int`, `int | None` and `Several[int]`."""
    return field.metadata.get("flag", str if choices_of(field) else _item(field))


def choices_of(field: Field) -> Sequence[str]:
    is_literal = typing.get_origin(item := _item(field)) is Literal
    return typing.get_args(item) if is_literal else [*field.metadata.get("choices", ())]


def words_of(field: Field) -> Sequence[str]:
    """What may stand in place of a number: `all`, for `int | Literal["all"]`."""
    literals = (each for each in _alternatives(field)[1:] if typing.get_origin(each) is Literal)
    return [word for each in literals for word in typing.get_args(each)]


def _item(field: Field) -> Any:
    return _alternatives(field)[0]


def _alternatives(field: Field) -> tuple[Any, ...]:
    is_several = typing.get_origin(field.type) is Several
    kind = typing.get_args(field.type)[0] if is_several else field.type
    is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
    return typing.get_args(kind) if is_union else (kind,)


def is_repeated(field: Field) -> bool:
    origins = set(map(typing.get_origin, (field.type, *typing.get_args(field.type))))
    return "flag" not in field.metadata and bool(origins & {Several, Iterable})


def listed(value: Any) -> list[Any]:
    """A lone value stands for a list of one, and None for an empty one."""
    if value is None:
        return []
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_many else [value]


@dataclass(kw_only=True)
class Options:
    """A group of options. A command inherits from the groups that it takes."""

    given: frozenset[str] = dataclasses.field(default=frozenset(), init=False, repr=False)
    subject: ClassVar[str] = "this command"  # as an error names it

    @classmethod
    def fields(cls, *changes: Changes) -> dict[str, Field]:
        """The options by name: all of them, or those that change one of these."""
        return {
            field.name: field
            for field in dataclasses.fields(cls)
            if field.metadata.get("changes") in (changes or tuple(Changes))
        }

    @classmethod
    def unchecked(cls, keywords: Mapping[str, Any]) -> Self:
        """From a user's keywords. Each is checked alone, but not yet against the others."""
        names = [field.name for field in dataclasses.fields(cls) if field.init]
        for name in sorted(keywords.keys() - names):
            if similar := difflib.get_close_matches(name, names, n=1, cutoff=0.75):
                raise JaxmemError(f"there is no option {name}; try {similar[0]}")
            raise JaxmemError(f"{cls.subject} takes no {name}")
        options = cls(**keywords)
        options.given = frozenset(keywords)
        return options

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        return cls.unchecked(keywords).checked()

    @classmethod
    def recorded(cls, settings: Mapping[str, Any]) -> Self:
        """From a run's settings. An option that is newer than the run takes its default."""
        return cls(**{name: settings[name] for name in cls.fields().keys() & settings})

    def inheriting(self, settings: Mapping[str, Any]) -> Self:
        """With these settings in place of the defaults of the options that were not given."""
        names = self.fields().keys() & settings.keys() - self.given
        options = dataclasses.replace(self, **{name: settings[name] for name in names})
        options.given = self.given
        return options

    def checked(self) -> Self:
        """Refuses options that conflict, and any that was given and can have no effect."""
        self.check()
        for name, field in self.fields().items():
            if self.has(name) and (lacking := self.lacks(field)):
                raise JaxmemError(f"{name} needs {lacking}")
        return self

    def has(self, name: str) -> bool:
        """Whether the user gave it a value."""
        return name in self.given and getattr(self, name) is not None

    def check(self) -> None:
        """Each group adds its own conflicts."""

    def lacks(self, field: Field) -> str | None:
        """What this option needs in order to have an effect, if that is missing."""
        return next(
            (need.wording for need in field.metadata["needs"] if not need.holds(self)), None
        )

    def settings(self, *changes: Changes) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields(*changes)}

    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            value = getattr(self, name)
            if is_repeated(field):
                value = tuple(dict.fromkeys(_checked(field, item) for item in listed(value)))
                if field.default and not value:
                    raise JaxmemError(f"{name} needs at least one value")
            elif value is not None or field.default is not None:
                value = _checked(field, value)
            setattr(self, name, value)


def _checked(field: Field, value: Any) -> Any:
    kind, choices, rule = item_type(field), choices_of(field), field.metadata["rule"]
    if isinstance(value, str) and value in words_of(field):
        return value
    if choices and value not in choices:
        raise JaxmemError(f"{field.name} must be one of {', '.join(choices)}, not {value!r}")
    if not isinstance(value, {int: numbers.Integral, float: numbers.Real}.get(kind, kind)):
        wanted = " or ".join([kind.__name__, *map(repr, words_of(field))])
        raise JaxmemError(f"{field.name} must be of type {wanted}, not {value!r}")
    if rule and not rule.holds(value):
        raise JaxmemError(f"{field.name} must be {rule.wording}, not {value!r}")
    return kind(value)
