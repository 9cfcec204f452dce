"""Every option, declared once. The launcher's flags and the API's keywords follow from these."""

import dataclasses
import difflib
import numbers
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self

from jaxmem.errors import JaxmemError
from jaxmem.scoring.decoding import GREEDY, Decoding

Rule = tuple[Callable[[Any], bool], str]

POSITIVE: Rule = (lambda value: value >= 1, "at least 1")
NOT_NEGATIVE: Rule = (lambda value: value >= 0, "at least 0")
PROBABILITY: Rule = (lambda value: 0 < value < 1, "above 0 and below 1")


def option(default: Any, help: str, rule: Rule | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "rule": rule})


def item_type(field: dataclasses.Field) -> Any:
    """The type of one value: `int` for `int`, `int | None` and `tuple[int, ...]`."""
    wrapped = typing.get_origin(field.type) in (tuple, types.UnionType)
    return typing.get_args(field.type)[0] if wrapped else field.type


def is_repeated(field: dataclasses.Field) -> bool:
    return typing.get_origin(field.type) is tuple


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each value against its field, and takes a lone value for a tuple of one."""

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for unknown in keywords.keys() - names:
            similar = difflib.get_close_matches(unknown, names, n=1) or names
            raise JaxmemError(f"there is no option {unknown}; try {', '.join(similar)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if is_repeated(field):
                many = isinstance(value, Iterable) and not isinstance(value, str)
                items = value if many else [value]
                value = tuple(dict.fromkeys(_checked(field, item) for item in items))
                if field.default and not value:
                    raise JaxmemError(f"{field.name} needs at least one value")
            elif value is not None or field.default is not None:
                value = _checked(field, value)
            object.__setattr__(self, field.name, value)


def _checked(field: dataclasses.Field, value: Any) -> Any:
    kind = item_type(field)
    if choices := typing.get_args(kind):
        if value not in choices:
            raise JaxmemError(f"{field.name} must be one of {', '.join(choices)}, not {value!r}")
        return value
    if not isinstance(value, {int: numbers.Integral, float: numbers.Real}.get(kind, kind)):
        raise JaxmemError(f"{field.name} must be of type {kind.__name__}, not {value!r}")
    if (rule := field.metadata["rule"]) and not rule[0](value):
        raise JaxmemError(f"{field.name} must be {rule[1]}, not {value!r}")
    return kind(value)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(Options):
    decoding: tuple[str, ...] = option(
        ("top_k=40",),
        "greedy, or any of top_k, top_p, min_p and temperature, as in top_k=40,temperature=0.7. "
        "Greedy is always scored too.",
    )
    prefix: int = option(50, "Tokens in the prompt, counting a BOS.", POSITIVE)
    suffix: tuple[int, ...] = option((50,), "Tokens that the model must produce.", POSITIVE)
    text_column: str | None = option(
        None, "The column of texts or token ids. By default: prefix and suffix, text, or tokens."
    )
    sample: int | None = option(None, "Score this many rows, drawn at random.", POSITIVE)
    seed: int = option(0, "The seed of all random draws.", NOT_NEGATIVE)
    bos: Literal["auto", "always", "never"] = option(
        "auto", "Whether texts start with the BOS token. auto follows the tokenizer."
    )
    precision: Literal["auto", "float32", "float16"] = option(
        "auto", "The operands of products with weights. auto is the fastest that is accurate."
    )
    batch_size: int | None = option(None, "Sequences in a step. By default, automatic.", POSITIVE)
    confidence: float = option(
        0.95, "The chance p for which each sequence's queries are counted.", PROBABILITY
    )
    per_token: bool = option(False, "Keep each suffix token's score. Turns early exit off.")
    show_text: bool = option(False, "Keep texts and token ids in the results.")

    def __post_init__(self) -> None:
        super().__post_init__()
        decodings = dict.fromkeys([*map(Decoding.parse, self.decoding), GREEDY])
        object.__setattr__(self, "decoding", tuple(each.name for each in decodings))

    @property
    def decodings(self) -> tuple[Decoding, ...]:
        return tuple(map(Decoding.parse, self.decoding))
