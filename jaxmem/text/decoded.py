"""The text that a sequence's tokens stand for."""

import os
from collections.abc import Iterable

import numpy as np
import tokenizers

from jaxmem.text.store import Split
from jaxmem.text.tokenizer import Tokenizer

_BROKEN = "\ufffd"  # what a part of a character decodes to
_PARTS = range(4)  # how many tokens such a part can have


def can_decode(tokenizer: Tokenizer) -> bool:
    """With no decoder, tokens are joined by spaces, which is right only if they are words."""
    backend = tokenizer.backend
    return backend.decoder is not None or isinstance(backend.model, tokenizers.models.WordLevel)


def decoded(split: Split, tokenizer: Tokenizer) -> tuple[str, str]:
    """The prefix without its BOS, and the suffix.

    They are decoded together, since a decoder may drop the space that starts a text. A character
    across the boundary belongs to the suffix, and one that either end cuts is left out.
    """
    first = int(split.tokens[0] == tokenizer.bos_id)
    tokens, prefix = split.tokens[first:], split.prefix - first
    start, text = _whole_characters(tokens, _PARTS[: prefix + 1], tokenizer)
    _, before = _whole_characters(tokens[start:prefix], [0], tokenizer)
    shared = len(os.path.commonprefix([before, text]))  # noqa: RUF071 (not paths)
    # A suffix that is only a part of a character would otherwise have no text.
    return text[:shared], text[shared:] or tokenizer.decode(tokens[prefix:])


def _whole_characters(
    tokens: np.ndarray, starts: Iterable[int], tokenizer: Tokenizer
) -> tuple[int, str]:
    """The text, and the token at which it starts."""
    text = tokenizer.decode(tokens)
    if not (text.startswith(_BROKEN) or text.endswith(_BROKEN)):
        return 0, text
    # Some decoders spoil a whole run of byte tokens for one stray byte, so tokens are dropped.
    trials = (
        (start, tokenizer.decode(tokens[start : max(len(tokens) - dropped, 0)]).strip(_BROKEN))
        for start in starts
        for dropped in _PARTS
    )
    return max(trials, key=lambda trial: len(trial[1]))
