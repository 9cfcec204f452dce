"""The options of `plant`."""

import math
from dataclasses import dataclass

from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import POSITIVE, PROBABILITY, Changes, Rule, Several, option
from jaxmem.core.layout import SaveFormat
from jaxmem.core.options import PairOptions, ScoreOptions

SCORED_BY = ("prefix", "suffix", "bos")  # these say which tokens of a text get scored


@dataclass(kw_only=True)
class PlantOptions(PairOptions):
    repeats: Several[int] = option(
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
    learning_rate: float = option(
        1e-4,
        "Adam's peak rate. It rises over a tenth of the steps, and then falls linearly.",
        Rule(lambda value: 0 < value < math.inf, "above 0"),
    )
    batch_size: int = option(8, "Texts in each update, over all devices.", POSITIVE)
    checkpoint_steps: int = option(
        200, "Updates from one checkpoint to the next.", POSITIVE, changes=Changes.SPEED
    )
    curve_points: int | None = option(
        None,
        "How often memorization is measured after the start. By default, 2 to 20 times, for about "
        "a sixth of the training's arithmetic. 0 records no curve.",
        Rule(lambda value: value >= 0, "at least 0"),
        changes=Changes.EXTRAS,
    )
    curve_texts: int = option(
        32,
        "Texts that the curve follows: of the controls, and for each number of repeats.",
        POSITIVE,
        changes=Changes.EXTRAS,
        needs=[Rule(lambda options: options.curve_points != 0, "curve_points above 0")],
    )
    save_format: SaveFormat = option(
        "orbax", "How the fine-tuned weights are saved. transformers loads safetensors."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.repeats = tuple(sorted(self.repeats))

    def check(self) -> None:
        super().check()
        if self.member_share + self.control_share >= 1:
            raise JaxmemError("member_share and control_share leave no text to hold out")
        if self.train_tokens and self.train_tokens < self.prefix + self.suffix:
            raise JaxmemError(
                f"train_tokens must be at least prefix + suffix, {self.prefix + self.suffix}"
            )

    @property
    def scoring(self) -> ScoreOptions:
        """How the corpus is read: as `score` would read it."""
        return ScoreOptions.recorded(self.settings())
