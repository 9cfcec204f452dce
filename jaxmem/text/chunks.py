"""A document's own tokens, in overlapping chunks in which each token is a target once."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxmem.text.document_tokens import DocumentTokens
from jaxmem.text.documents import Document
from jaxmem.text.sequences import Sequences
from jaxmem.text.tokenizer import ID, START, Tokenizer

_TOKENS_PER_CHARACTER = 4  # at most: one for each byte


class Chunks:
    """Each has `size` tokens. Its last are the `targets`, and the others are their context."""

    def __init__(self, document: Document, tokenizer: Tokenizer, bos: str, size: int, targets: int):
        first, last = document.body
        tokens = DocumentTokens(tokenizer, document.text[:last]).tokens
        tokens = tokens[tokens[:, START] >= first]
        self._ids, self._starts, self.targets = tokens[:, ID], tokens[:, START], targets

        bos_length = 1 if tokenizer.starts_with_bos(bos) else 0
        self._lead = size - targets - bos_length  # the first tokens, which are only context
        padded = np.pad(self._ids, (bos_length, size))
        firsts = np.arange(0, max(len(self._ids) - self._lead, 1), targets)
        self.rows = sliding_window_view(padded, size)[firsts]
        if bos_length:
            self.rows[:, 0] = np.array(tokenizer.bos_id)

    def worst(self, values: np.ndarray, windows: Sequences, suffix: int, span: int) -> np.ndarray:
        """The greatest of the targets' `values` over the first `span` of each window's suffix.

        It is 0 for a window whose first `suffix` targets are not the whole document's tokens.
        """
        by_token = np.pad(values.ravel(), (self._lead, span))
        from_token = sliding_window_view(by_token, span).max(1)
        worst = np.zeros(len(windows.indices), values.dtype)
        ids, nearest = self._ids.tobytes(), np.searchsorted(self._starts, windows.starts)
        for window, (index, first) in enumerate(zip(windows.indices, nearest, strict=True)):
            tokens, prefix = windows.store[index]
            wanted = tokens[prefix : prefix + suffix].tobytes()
            for place in range(first, first + _TOKENS_PER_CHARACTER):
                if ids.startswith(wanted, place * self._ids.itemsize):
                    worst[window] = from_token[place]
                    break
        return worst
