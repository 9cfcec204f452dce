"""The options of `plant`."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import Format
from jaxmem.core.options import LAYOUT_OPTIONS, POSITIVE, PROBABILITY, Options, ScoreOptions, option

SCORED_BY = ("prefix", "suffix", "bos")  # these say which tokens of a text get scored


def _as_in_score(name: str) -> Any:
    field = ScoreOptions.__dataclass_fields__[name]
    return option(field.default, field.metadata["help"], field.metadata["rule"])


@dataclass(frozen=True, kw_only=True)
class PlantOptions(Options):
    repeats: tuple[int, ...] = option(
        (1, 4, 16), "How often a member is trained on. Each number gets an equal share.", POSITIVE
    )
    member_share: float = option(1 / 3, "The share of texts that are members.", PROBABILITY)
    control_share: float = option(
        1 / 3, "The share that are controls. The rest are held out.", PROBABILITY
    )
    prefix: int = option(50, "Tokens in the prompt that will be scored, counting a BOS.", POSITIVE)
    suffix: int = option(50, "Tokens after the prefix that will be scored.", POSITIVE)
    train_tokens: int | None = option(
        None, "Train on up to this many tokens of a member. By default, prefix + suffix.", POSITIVE
    )
    format: Format = _as_in_score("format")  # noqa: RUF009
    text_column: str | None = _as_in_score("text_column")
    prefix_column: str | None = _as_in_score("prefix_column")
    suffix_column: str | None = _as_in_score("suffix_column")
    sample: int | None = option(None, "Use this many rows, drawn at random.", POSITIVE)
    seed: int = _as_in_score("seed")
    bos: Literal["auto", "always", "never"] = _as_in_score("bos")
    learning_rate: float = option(
        1e-4,
        "Adam's peak rate. It rises over a tenth of the steps, and then falls linearly.",
        (lambda value: 0 < value < math.inf, "above 0"),
    )
    batch_size: int = option(8, "Texts in each update, over all devices.", POSITIVE)
    checkpoint_steps: int = option(200, "Updates from one checkpoint to the next.", POSITIVE)
    model_shards: int | None = _as_in_score("model_shards")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "repeats", tuple(sorted(self.repeats)))
        if self.member_share + self.control_share >= 1:
            raise JaxmemError("member_share and control_share leave no text to hold out")
        if self.train_tokens and self.train_tokens < self.prefix + self.suffix:
            raise JaxmemError(
                f"train_tokens must be at least prefix + suffix, {self.prefix + self.suffix}"
            )

    @property
    def scoring(self) -> ScoreOptions:
        """How the corpus is read: as `score` would read it."""
        names = (*SCORED_BY, *LAYOUT_OPTIONS, "sample", "seed")
        return ScoreOptions(**{name: getattr(self, name) for name in names})
