"""One model's prompts and suffixes, as another model can read them."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.text.decoded import decoded
from jaxmem.text.prompts import Prompts, PromptsBuilder
from jaxmem.text.sequences import Language, Sequences, check_ids
from jaxmem.text.store import Split
from jaxmem.text.tokenizer import ID, Tokenizer


class Retokenised(NamedTuple):
    """Each of the original prompts has one window, or several if its suffix needs them."""

    windows: Prompts
    owners: np.ndarray  # for each entry of `windows.indices`, the original prompt

    def means(self, sums: np.ndarray) -> np.ndarray:
        """For each original prompt and suffix length, from sums laid out as `windows.lengths`."""
        indices, places = self.windows.indices[:, 0], np.arange(sums.shape[1])
        both = np.stack([sums, self.windows.lengths], -1)
        padded = np.concatenate([both, np.zeros_like(both[:1])])  # for NO_PROMPT
        totals = np.zeros((self.owners.max() + 1, *both.shape[1:]))
        np.add.at(totals, self.owners, padded[indices, places])
        return totals[..., 0] / totals[..., 1].clip(min=1)


class Translation(NamedTuple):
    """From one tokenizer's ids to another's, through their text."""

    source: Tokenizer
    target: Tokenizer
    bos: str

    def __call__(self, split: Split) -> Split:
        """As for any pair. If that leaves the prefix no token, the text's first is not scored."""
        ((tokens, prefix),) = self.target.joined([decoded(split, self.source)], self.bos)
        if len(tokens) == 1 and not prefix and self.target.bos_id is not None:
            tokens = self.target.apply_bos(tokens, "always")
        split = Split(tokens[:, ID], max(prefix, 1))
        if split.suffix < 1:
            raise JaxmemError("the suffix leaves it no token to score")
        return split


def retokenised(
    sequences: Sequences, convert: Translation | None, reader: Language, bos_id: int | None
) -> Retokenised:
    """Without `convert`, the reader takes the ids as they are. `bos_id` is the reader's."""
    prompts, builder, owners = sequences.prompts, PromptsBuilder(), []

    def windows(split: Split) -> list[Split]:
        split = convert(split) if convert else split
        check_ids(split.tokens, reader, "in this text")
        return list(_windows(split, reader.context + 1, int(split.tokens[0] == bos_id)))

    for index, (split, lengths) in enumerate(zip(prompts.store, prompts.lengths, strict=True)):
        try:
            by_length = [windows(split.cut(length)) if length else [] for length in lengths]
        except JaxmemError as error:
            raise JaxmemError(f"id {sequences.id_of_prompt(index)!r}: {error}") from error
        for splits in zip_longest(*by_length):
            builder.add([splits])
            owners.append(index)
    return Retokenised(builder.build(), np.array(owners))


def _windows(split: Split, size: int, lead: int) -> Iterator[Split]:
    """Each suffix token is scored once, after half a window at least, or all that is before it.

    Every window starts with the first `lead` tokens.
    """
    tokens, start = split
    while start < len(tokens):
        end = min(max(size, start + size // 2), len(tokens))
        window = np.concatenate([tokens[:lead], tokens[max(end - size, 0) + lead : end]])
        yield Split(window, len(window) - (end - start))
        start = end
