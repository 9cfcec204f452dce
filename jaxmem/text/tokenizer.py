"""Text to token ids, with the BOS in the user's hands."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers

from jaxmem.errors import JaxmemError

_CHARACTERS_PER_TOKEN = 6  # a first guess, doubled for the texts that need more


class Tokenizer:
    """A transformers tokenizer that adds nothing of its own, and neither pads nor truncates."""

    def __init__(self, pretrained: Any):
        self.backend = tokenizers.Tokenizer.from_str(pretrained.backend_tokenizer.to_str())
        self.backend.post_processor = None  # it would also trim spaces from the offsets
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = pretrained.split_special_tokens
        self.bos_id: int | None = pretrained.bos_token_id
        self.adds_bos = pretrained("a")["input_ids"][:1] == [self.bos_id]
        added = self.backend.get_added_tokens_decoder().values()
        self._margin = max((len(token.content) for token in added), default=0) + 8

    @functools.cached_property
    def fingerprint(self) -> str:
        described = f"{self.bos_id} {self.adds_bos} {self.backend.to_str()}"
        return hashlib.sha256(described.encode()).hexdigest()

    def starts_with_bos(self, bos: str) -> bool:
        """Whether the rule `bos` puts a BOS before every text."""
        if bos == "always" and self.bos_id is None:
            raise JaxmemError("bos=always, but this tokenizer has no BOS token")
        return bos == "always" or (bos == "auto" and self.adds_bos)

    def apply_bos(self, ids: Sequence[int], bos: str) -> np.ndarray:
        """Starts the ids with one BOS or with none, whatever their text began with."""
        wanted = self.starts_with_bos(bos)
        if not wanted and bos == "auto":
            return np.array(ids, np.int64)
        start = next((i for i, token in enumerate(ids) if token != self.bos_id), len(ids))
        return np.array([self.bos_id] * wanted + list(ids[start:]), np.int64)

    def heads(self, texts: Sequence[str], count: int, bos: str) -> list[np.ndarray]:
        """The first `count` tokens of each whole text, from no more of it than settles them."""
        heads: dict[int, np.ndarray] = {}
        size = count * _CHARACTERS_PER_TOKEN + self._margin
        while todo := [index for index in range(len(texts)) if index not in heads]:
            encodings = self.backend.encode_batch([texts[index][:size] for index in todo])
            for index, encoding in zip(todo, encodings, strict=True):
                whole = len(texts[index]) <= size
                settled = len(encoding) if whole else self._settled(encoding, size)
                ids = self.apply_bos(encoding.ids[:settled], bos)
                if whole or len(ids) >= count:
                    heads[index] = ids[:count]
            size *= 2
        return [heads[index] for index in range(len(texts))]

    def _settled(self, encoding: Any, size: int) -> int:
        """How many tokens no later text can change: those of words well before the cut."""
        for token in reversed(range(len(encoding))):
            if encoding.token_to_chars(token)[1] <= size - self._margin:
                return encoding.word_to_tokens(encoding.token_to_word(token))[0]
        return 0

    def joined(self, pairs: Sequence[tuple[str, str]], bos: str) -> list[tuple[np.ndarray, int]]:
        """The tokens of each prefix and suffix as one text, and how many are the prefix's."""
        encodings = self.backend.encode_batch([prefix + suffix for prefix, suffix in pairs])
        splits = []
        for (prefix, _), encoding in zip(pairs, encodings, strict=True):
            ids = self.apply_bos(encoding.ids, bos)
            in_suffix = sum(end > len(prefix) for _, end in encoding.offsets)
            splits.append((ids, max(len(ids) - in_suffix, self.starts_with_bos(bos))))
        return splits

    def decode(self, ids: np.ndarray) -> str:
        return self.backend.decode(ids.tolist(), skip_special_tokens=False)
