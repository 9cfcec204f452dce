"""Every option, declared once. The launcher's flags and the API's keywords follow from these."""

import dataclasses
import difflib
import math
import numbers
import re
import string
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from jaxmem.core.decoding import GREEDY, Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import Format, Layout
from jaxmem.text.targets import compiled

Rule = tuple[Callable[[Any], bool], str]

POSITIVE: Rule = (lambda value: 1 <= value < math.inf, "at least 1")
NOT_NEGATIVE: Rule = (lambda value: value >= 0, "at least 0")
PROBABILITY: Rule = (lambda value: 0 < value < 1, "above 0 and below 1")

GUARDED, PUBLISHED = "guarded", "published"

# These change no score.
ANALYSIS_OPTIONS = ("alpha", "budget", "confidence", "group_by", "rules", "show_text")
LAYOUT_OPTIONS = tuple(field.name for field in dataclasses.fields(Layout))
_NEAR_OPTIONS = ("distance", "estimator", "beam_width", "samples", "replicates", "floor")


def option(default: Any, help: str, rule: Rule | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "rule": rule})


def item_type(field: dataclasses.Field) -> Any:
    """The type of one value: `int` for `int`, `int | None` and `tuple[int, ...]`."""
    wrapped = typing.get_origin(field.type) in (tuple, types.UnionType)
    return typing.get_args(field.type)[0] if wrapped else field.type


def field_names(kind: type) -> set[str]:
    return {field.name for field in dataclasses.fields(kind)}


def is_repeated(field: dataclasses.Field) -> bool:
    return tuple in map(typing.get_origin, (field.type, *typing.get_args(field.type)))


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each value against its field, and takes a lone value for a tuple of one."""

    @classmethod
    def of(cls, keywords: dict[str, Any], recorded: dict[str, Any] | None = None) -> Self:
        """From a user's keywords, on top of the settings that a run recorded, if any."""
        names = [field.name for field in dataclasses.fields(cls)]
        for unknown in keywords.keys() - names:
            similar = difflib.get_close_matches(unknown, names, n=1) or names
            raise JaxmemError(f"there is no option {unknown}; try {', '.join(similar)}")
        # An option that is newer than the run takes its default.
        earlier = {name: value for name, value in (recorded or {}).items() if name in names}
        options = cls(**earlier | keywords)
        # Only what is asked for now: a run stays readable, whatever it recorded.
        for name, needed in options._without_effect().items():
            if keywords.get(name) is not None:
                raise JaxmemError(f"{name} needs {needed}")
        return options

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if is_repeated(field):
                many = isinstance(value, Iterable) and not isinstance(value, str)
                items = value if many else [value] * (value is not None)
                value = tuple(dict.fromkeys(_checked(field, item) for item in items))
                if field.default and not value:
                    raise JaxmemError(f"{field.name} needs at least one value")
            elif value is not None or field.default is not None:
                value = _checked(field, value)
            object.__setattr__(self, field.name, value)

    def _without_effect(self) -> dict[str, str]:
        """The options that these settings leave unused, each with what it needs."""
        return {}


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
    prefix: int | tuple[int, ...] = option(
        (50,),
        "Tokens in the prompt, counting a BOS. Several lengths end at the same suffix, and the "
        "best gives the score.",
        POSITIVE,
    )
    suffix: tuple[int, ...] = option((50,), "Tokens that the model must produce.", POSITIVE)
    template: str | None = option(
        None, "The prompt, with the fields {prefix} and {suffix}. Write {{ and }} for braces."
    )
    chat: bool = option(False, "Give the prompt as a user's turn, in the model's chat template.")
    search_steps: int | None = option(
        None,
        "Search by gradient for a prompt shorter than each suffix, for at most this many steps.",
        POSITIVE,
    )
    search_width: int = option(128, "Prompts tried in each step of the search.", POSITIVE)
    search_tokens: int | None = option(None, "The longest prompt to search for.", POSITIVE)
    target: tuple[str, ...] = option(
        (), "phone, email, or a regular expression. Each match is a suffix."
    )
    group_by: str | None = option(
        None,
        "Also give rates for each value of this column; or by the kind of target, or by "
        "repetitions in the training corpus.",
    )
    format: Format = option(  # noqa: RUF009
        "auto", "How the files are read, whatever their extension. lines makes each line a text."
    )
    text_column: str | None = option(
        None,
        "The column of texts, token ids or messages. By default: prefix and suffix, text, "
        "tokens, messages, or question and answer.",
    )
    prefix_column: str | None = option(None, "The column of prefixes, if rows are pairs.")
    suffix_column: str | None = option(None, "The column of suffixes.")
    corpus_format: Format = option("auto", "As format, for the training corpus.")  # noqa: RUF009
    corpus_column: str | None = option(None, "As text_column, for the training corpus.")
    sample: int | None = option(None, "Score this many rows, drawn at random.", POSITIVE)
    offset: Literal["start", "random"] = option(
        "start", "Where in each text its sequence begins: at its first token, or a random one."
    )
    per_document: int = option(1, "Sequences from each text, at random offsets.", POSITIVE)
    seed: int = option(0, "The seed of all random draws.", NOT_NEGATIVE)
    bos: Literal["auto", "always", "never"] = option(
        "auto", "Whether texts start with the BOS token. auto follows the tokenizer."
    )
    precision: Literal["auto", "float32", "float16"] = option(
        "auto", "The operands of products with weights. auto is the fastest that is accurate."
    )
    batch_size: int | None = option(None, "Sequences in a step. By default, automatic.", POSITIVE)
    model_shards: int | None = option(
        None, "Devices over which the model is split. By default, the fewest that fit.", POSITIVE
    )
    budget: float = option(
        1e5,
        "The queries n for each passage, prompted with its own words, within which it is "
        "extractable.",
        POSITIVE,
    )
    confidence: float = option(0.95, "The chance p with which it must then appear.", PROBABILITY)
    epsilon: int | None = option(
        None,
        "Also score continuations within this many token edits of the suffix.",
        (lambda value: 0 <= value <= 100, "from 0 to 100"),
    )
    distance: Literal["levenshtein", "hamming"] = option("levenshtein", "How edits are counted.")
    estimator: Literal["beam", "sample", "unbiased"] = option(
        "beam", "For near-verbatim scores: bounds, Monte Carlo, or a weighted random beam."
    )
    beam_width: int = option(20, "Branches kept at each step by beam and unbiased.", POSITIVE)
    samples: int = option(
        1000, "Draws for sample.", (lambda value: 1 <= value <= 10**7, "from 1 to 10,000,000")
    )
    replicates: int = option(
        5, "Independent beams for unbiased.", (lambda value: value >= 2, "at least 2")
    )
    floor: float | None = option(
        None, "Stop a near-verbatim search that can no longer reach this probability.", PROBABILITY
    )
    per_token: bool = option(False, "Keep every token's score. Turns early exit off.")
    show_text: bool = option(False, "Keep texts and token ids in the results.")

    def __post_init__(self) -> None:
        super().__post_init__()
        decodings = dict.fromkeys([*map(Decoding.parse, self.decoding), GREEDY])
        object.__setattr__(self, "decoding", tuple(each.name for each in decodings))
        lengths = self.prefixes
        object.__setattr__(self, "prefix", lengths if len(lengths) > 1 else lengths[0])
        if self.text_column and (self.prefix_column or self.suffix_column):
            raise JaxmemError("give text_column, or prefix_column and suffix_column, but not both")
        if self.per_document > 1 and self.offset == "start":
            raise JaxmemError("per_document needs offset=random")
        if self.search_steps and (self.template is not None or self.chat or len(lengths) > 1):
            raise JaxmemError("a search finds its own prompts: no template, chat or more prefixes")
        if self.template is not None:
            _check_template(self.template, several_prefixes=len(lengths) > 1)
        for pattern in self.target:
            compiled(pattern)

    def _without_effect(self) -> dict[str, str]:
        unused = {}
        if self.estimator == "sample":
            unused["beam_width"] = "estimator=beam or unbiased"
        else:
            unused["samples"] = "estimator=sample"
        if self.estimator != "unbiased":
            unused["replicates"] = "estimator=unbiased"
        if self.epsilon is None:
            unused |= dict.fromkeys(_NEAR_OPTIONS, "epsilon")
        if not self.search_steps:
            unused |= dict.fromkeys(("search_width", "search_tokens"), "search_steps")
        return unused

    @property
    def layout(self) -> Layout:
        return Layout(**{name: getattr(self, name) for name in LAYOUT_OPTIONS})

    @property
    def corpus_layout(self) -> Layout:
        return Layout(self.corpus_format, self.corpus_column)

    @property
    def prefixes(self) -> tuple[int, ...]:
        """The prefix lengths, shortest first, even if there is only one."""
        return (self.prefix,) if isinstance(self.prefix, int) else tuple(sorted(self.prefix))

    @property
    def length(self) -> int:
        """The tokens of a sequence with the longest prefix and suffix."""
        return self.prefixes[-1] + max(self.suffix)

    @property
    def decodings(self) -> tuple[Decoding, ...]:
        return tuple(map(Decoding.parse, self.decoding))


def check_corpus_options(keywords: dict[str, Any], corpus: Any) -> None:
    for name in ("corpus_column", "corpus_format"):
        if corpus is None and keywords.get(name) not in (None, "auto"):
            raise JaxmemError(f"{name} needs training_corpus")


def _check_template(template: str, *, several_prefixes: bool) -> None:
    try:
        fields = {part[1:] for part in string.Formatter().parse(template) if part[1] is not None}
    except ValueError:
        fields = {("", "", None)}
    if not template or fields - {("prefix", "", None), ("suffix", "", None)}:
        raise JaxmemError(
            "template must be a text with no fields but {prefix} and {suffix}, and with {{ and }} "
            f"for other braces, not {template!r}"
        )
    if re.search(r"[\ud800-\udfff]", template):  # the shell gave bytes that are not UTF-8
        raise JaxmemError(f"template is not valid Unicode: {template!r}")
    if several_prefixes and ("prefix", "", None) not in fields:
        raise JaxmemError("several prefix lengths need {prefix} in the template")


@dataclass(frozen=True, kw_only=True)
class CalibrateOptions(ScoreOptions):
    alpha: float = option(
        0.01, "The false-positive rate to allow for each candidate or document.", PROBABILITY
    )
    rules: Literal["guarded", "published"] = option(
        GUARDED,
        "How verdicts are reached. published reproduces the papers; its census has no error rate.",
    )


@dataclass(frozen=True, kw_only=True)
class CensusOptions(CalibrateOptions):
    prefix: int = option(50, "Tokens in the prompt, counting a BOS.", POSITIVE)
    stride: int = option(10, "Characters from one window to the next.", POSITIVE)
    triage: bool = option(
        False, "Skip the windows that one quick pass finds hopeless. Inexact; the loss is sampled."
    )
    triage_rank: int = option(
        200, "With triage, skip a window whose suffix has a token ranked worse.", POSITIVE
    )
    triage_audit: int = option(
        200, "With triage, how many skipped windows are scored to measure the loss.", POSITIVE
    )

    # A window's one prompt is its prefix. As class variables, these are neither fields nor flags.
    template: ClassVar = None  # type: ignore[misc]
    chat: ClassVar = False  # type: ignore[misc]
    search_steps: ClassVar = None  # type: ignore[misc]
    search_width: ClassVar = ScoreOptions.search_width  # type: ignore[misc]
    search_tokens: ClassVar = None  # type: ignore[misc]
    target: ClassVar = ()  # type: ignore[misc]
    group_by: ClassVar = None  # type: ignore[misc]
    prefix_column: ClassVar = None  # type: ignore[misc]
    suffix_column: ClassVar = None  # type: ignore[misc]

    @classmethod
    def of(cls, keywords: dict[str, Any], recorded: dict[str, Any] | None = None) -> Self:
        for name in sorted(keywords.keys() & field_names(ScoreOptions) - field_names(cls)):
            raise JaxmemError(f"a census takes no {name}; that is for score and calibrate")
        if isinstance(lengths := keywords.get("prefix"), list | tuple):
            if len(lengths) != 1:
                raise JaxmemError("a census takes one prefix length")
            keywords = keywords | {"prefix": lengths[0]}
        return super().of(keywords, recorded)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.offset != "start":
            raise JaxmemError("a census takes no random offset: its windows follow the stride")

    def _without_effect(self) -> dict[str, str]:
        unused = super()._without_effect()
        if not self.triage:
            unused |= dict.fromkeys(("triage_rank", "triage_audit"), "triage")
        if self.rules == PUBLISHED:
            unused["alpha"] = "rules=guarded: a published census has no error rate"
        return unused
