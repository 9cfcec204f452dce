"""Every option of scoring, declared once, in the groups from which commands are composed."""

import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from jaxmem.core.decoding import GREEDY, Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import POSITIVE, PROBABILITY, Changes, Options, Rule, Several, option
from jaxmem.core.layout import FORMATS, Layout
from jaxmem.core.patterns import compiled

GUARDED, PUBLISHED = "guarded", "published"
ALL = "all"  # in place of a suffix length: each text to its end

ROWS, EXTRAS, ANALYSIS, SPEED = Changes.ROWS, Changes.EXTRAS, Changes.ANALYSIS, Changes.SPEED

_EPSILON = Rule(lambda options: options.epsilon is not None, "epsilon")
_BEAM = Rule(lambda options: options.estimator != "sample", "estimator=beam or unbiased")
_SAMPLE = Rule(lambda options: options.estimator == "sample", "estimator=sample")
_UNBIASED = Rule(lambda options: options.estimator == "unbiased", "estimator=unbiased")
_SEARCH = Rule(lambda options: options.search_steps, "search_steps")
_TRIAGE = Rule(lambda options: options.triage, "triage")
EDITS_ALLOWED = Rule(lambda value: 0 <= value <= 100, "from 0 to 100")
DRAWS = Rule(lambda value: 1 <= value <= 10**7, "from 1 to 10,000,000")


@dataclass(kw_only=True)
class InputOptions(Options):
    """How any input becomes tokens, and where the model lies."""

    format: str = option(
        "auto",
        "How the files are read, whatever their extension. lines makes each line a text.",
        choices=FORMATS,
        changes=ROWS,
    )
    text_column: str | None = option(
        None,
        "The column of texts, token ids or messages. By default: prefix and suffix, text, "
        "tokens, messages, or question and answer.",
        changes=ROWS,
    )
    sample: int | None = option(
        None, "Use this many rows, drawn at random.", POSITIVE, changes=ROWS
    )
    seed: int = option(
        0, "The seed of all random draws.", Rule(lambda n: n >= 0, "at least 0"), changes=ROWS
    )
    bos: Literal["auto", "always", "never"] = option(
        "auto", "Whether texts start with the BOS token. auto follows the tokenizer."
    )
    model_shards: int | None = option(
        None,
        "Devices over which the model is split. By default, the fewest that fit.",
        POSITIVE,
        changes=SPEED,
    )

    @property
    def layout(self) -> Layout:
        return Layout(self.format, self.text_column)


@dataclass(kw_only=True)
class PairOptions(InputOptions):
    """For tables whose rows may be pairs."""

    prefix_column: str | None = option(
        None, "The column of prefixes, if rows are pairs.", changes=ROWS
    )
    suffix_column: str | None = option(None, "The column of suffixes.", changes=ROWS)

    def check(self) -> None:
        super().check()
        if self.text_column and (self.prefix_column or self.suffix_column):
            raise JaxmemError("give text_column, or prefix_column and suffix_column, but not both")

    @property
    def layout(self) -> Layout:
        return Layout(self.format, self.text_column, self.prefix_column, self.suffix_column)


@dataclass(kw_only=True)
class SequenceOptions(InputOptions):
    """What is scored, and under which decodings."""

    decoding: Several[str] = option(
        ("top_k=40",),
        "greedy, or any of top_k, top_p, min_p and temperature, as in top_k=40,temperature=0.7. "
        "Greedy is always scored too.",
    )
    prefix: int | Iterable[int] = option(
        (50,),
        "Tokens in the prompt, counting a BOS. Several lengths end at the same suffix, and the "
        "best gives the score.",
        POSITIVE,
    )
    suffix: Several[int | Literal["all"]] = option(
        (50,),
        "Tokens that the model must produce. all is the rest of each text, up to the context.",
        POSITIVE,
    )
    precision: Literal["auto", "float32", "split", "float16"] = option(
        "auto",
        "The arithmetic of the model's matrix products. auto is the fastest that is accurate.",
        changes=ROWS,
    )
    batch_size: int | None = option(
        None, "Sequences in a step. By default, automatic.", POSITIVE, changes=SPEED
    )
    show_text: bool = option(False, "Keep texts and token ids in the results.", changes=ANALYSIS)

    def __post_init__(self) -> None:
        super().__post_init__()
        decodings = dict.fromkeys([*map(Decoding.parse, self.decoding), GREEDY])
        self.decoding = tuple(each.name for each in decodings)
        lengths = self.prefixes
        self.prefix = lengths if len(lengths) > 1 else lengths[0]
        if ALL in self.suffix and len(self.suffix) > 1:
            raise JaxmemError("suffix=all takes no other suffix length beside it")

    @property
    def prefixes(self) -> tuple[int, ...]:
        """The prefix lengths, shortest first, even if there is only one."""
        return (self.prefix,) if isinstance(self.prefix, int) else tuple(sorted(self.prefix))

    @property
    def suffix_lengths(self) -> tuple[int, ...]:
        """The suffix lengths. There are none if each text is scored to its end."""
        return tuple(each for each in self.suffix if isinstance(each, int))

    @property
    def length(self) -> int:
        """The tokens of a sequence with the longest prefix and suffix. With `all`, the fewest."""
        return self.prefixes[-1] + max(self.suffix_lengths, default=1)

    @property
    def decodings(self) -> tuple[Decoding, ...]:
        return tuple(map(Decoding.parse, self.decoding))


@dataclass(kw_only=True)
class PromptOptions(SequenceOptions, PairOptions):
    """Where a row's sequences lie, and what is put around their prefixes."""

    template: str | None = option(
        None, "The prompt, with the fields {prefix} and {suffix}. Write {{ and }} for braces."
    )
    chat: bool = option(False, "Give the prompt as a user's turn, in the model's chat template.")
    target: Several[str] = option(
        (), "phone, email, or a regular expression. Each match is a suffix."
    )
    offset: Literal["start", "random"] = option(
        "start", "Where in each text its sequence begins: at its first token, or a random one."
    )
    per_document: int = option(1, "Sequences from each text, at random offsets.", POSITIVE)

    def check(self) -> None:
        super().check()
        if self.per_document > 1 and self.offset == "start":
            raise JaxmemError("per_document needs offset=random")
        if self.offset == "random" and not (self.suffix_lengths or self.target):
            raise JaxmemError("suffix=all scores each text from its start, and takes no offset")
        if self.template is not None:
            _check_template(self.template, several_prefixes=len(self.prefixes) > 1)
        for pattern in self.target:
            compiled(pattern)


@dataclass(kw_only=True)
class NearOptions(SequenceOptions):
    """Near-verbatim scores."""

    epsilon: int | None = option(
        None, "Also score continuations within this many token edits of the suffix.", EDITS_ALLOWED
    )
    distance: Literal["levenshtein", "hamming"] = option(
        "levenshtein", "How edits are counted.", needs=[_EPSILON]
    )
    estimator: Literal["beam", "sample", "unbiased"] = option(
        "beam",
        "For near-verbatim scores: bounds, Monte Carlo, or a weighted random beam.",
        needs=[_EPSILON],
    )
    beam_width: int = option(
        20, "Branches kept at each step by beam and unbiased.", POSITIVE, needs=[_EPSILON, _BEAM]
    )
    samples: int = option(
        1000,
        "Continuations drawn for each sequence by estimator=sample.",
        DRAWS,
        needs=[_EPSILON, _SAMPLE],
    )
    replicates: int = option(
        5,
        "Independent beams that estimator=unbiased averages. More give a narrower interval.",
        Rule(lambda value: value >= 2, "at least 2"),
        needs=[_EPSILON, _UNBIASED],
    )
    floor: float | None = option(
        None,
        "Stop a near-verbatim search that can no longer reach this probability. In a guarded "
        "census, a beam stops at τ's floor by default.",
        PROBABILITY,
        needs=[_EPSILON],
    )


@dataclass(kw_only=True)
class RunOptions(NearOptions):
    """What every command takes that stores scores."""

    budget: float = option(
        1e5,
        "The number n of queries allowed for each passage, prompted with its own words.",
        POSITIVE,
        changes=ANALYSIS,
    )
    confidence: float = option(
        0.95,
        "A passage is extractable if it appears within the budget with this chance, p.",
        PROBABILITY,
        changes=ANALYSIS,
    )
    per_token: bool = option(
        False, "Keep every token's score. Turns early exit off.", changes=EXTRAS
    )
    corpus_format: str = option(
        "auto", "As format, for the training corpus.", choices=FORMATS, changes=EXTRAS
    )
    corpus_column: str | None = option(
        None, "As text_column, for the training corpus.", changes=EXTRAS
    )

    @property
    def corpus_layout(self) -> Layout:
        return Layout(self.corpus_format, self.corpus_column)


@dataclass(kw_only=True)
class ScoreOptions(RunOptions, PromptOptions):
    metric: Several[str] = option(
        (),
        "A membership score to give beside q: loss, zlib, min_k, min_k_plus or reference.",
        changes=EXTRAS,
    )
    search_steps: int | None = option(
        None,
        "Search by gradient for a prompt shorter than each suffix, for at most this many steps.",
        POSITIVE,
    )
    search_width: int = option(
        128, "Prompts tried in each step of the search.", POSITIVE, needs=[_SEARCH]
    )
    search_tokens: int | None = option(
        None, "The longest prompt to search for.", POSITIVE, needs=[_SEARCH]
    )
    group_by: str | None = option(
        None,
        "Also give rates for each value of this column; or by the kind of target, or by "
        "repetitions in the training corpus.",
        changes=ANALYSIS,
    )

    def check(self) -> None:
        has_prompts = self.template is not None or self.chat or len(self.prefixes) > 1
        if self.search_steps and has_prompts:
            raise JaxmemError("a search finds its own prompts: no template, chat or more prefixes")
        if self.search_steps and self.metric:
            raise JaxmemError("a metric needs a prompt for every text, and a search may find none")
        super().check()


@dataclass(kw_only=True)
class VerdictOptions(Options):
    alpha: float = option(
        0.01,
        "The false-positive rate to allow for each candidate or document.",
        PROBABILITY,
        changes=ANALYSIS,
    )
    rules: Literal["guarded", "published"] = option(
        GUARDED,
        "How verdicts are reached. published reproduces the papers; its census has no error rate.",
        changes=ANALYSIS,
    )


@dataclass(kw_only=True)
class WindowOptions(Options):
    stride: int = option(10, "Characters from one window to the next.", POSITIVE)
    triage: bool = option(
        False,
        "Skip the windows that one quick pass predicts to score far below τ's floor. Every score "
        "is still exact, and the loss is sampled.",
        changes=EXTRAS,
    )
    triage_rank: int | None = option(
        None,
        "With triage, go by rank in place of the predicted score: skip a window whose suffix has "
        "a token ranked worse. Controls are then scored whole.",
        POSITIVE,
        changes=EXTRAS,
        needs=[_TRIAGE],
    )
    triage_audit: int = option(
        200,
        "With triage, how many rejected windows of each text are scored to measure the loss.",
        POSITIVE,
        changes=EXTRAS,
        needs=[_TRIAGE],
    )


@dataclass(kw_only=True)
class CensusOptions(WindowOptions, VerdictOptions, RunOptions):
    subject = "a census"
    prefix: int = option(50, "Tokens in the prompt, counting a BOS.", POSITIVE)
    suffix: Several[int] = option((50,), "Tokens that the model must produce.", POSITIVE)

    def __post_init__(self) -> None:
        if isinstance(lengths := self.prefix, list | tuple):  # as a sweep's flag gives it
            if len(lengths) != 1:
                raise JaxmemError("a census takes one prefix length")
            self.prefix = lengths[0]
        super().__post_init__()

    def check(self) -> None:
        super().check()
        if self.rules == PUBLISHED and self.has("alpha"):
            raise JaxmemError("alpha needs rules=guarded: a published census has no error rate")


@dataclass(kw_only=True)
class Settings(WindowOptions, VerdictOptions, ScoreOptions):
    """Those of any run of scores. An option that its command does not take has its default."""

    @classmethod
    def recorded(cls, settings: Mapping[str, Any]) -> Self:
        return super().recorded({"rules": PUBLISHED, **settings})  # early runs name none

    def __post_init__(self) -> None:
        super().__post_init__()
        self._is_sealed = True

    def __setattr__(self, name: str, value: Any) -> None:
        """A result would otherwise disagree with its own provenance."""
        if name != "given" and hasattr(self, "_is_sealed"):
            raise AttributeError(f"a run's {name} cannot be set; use jaxmem.reanalyse")
        super().__setattr__(name, value)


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
