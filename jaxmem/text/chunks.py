"""A document's own tokens, in overlapping chunks in which each token is a target once."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxmem.core.options import CensusOptions
from jaxmem.text.documents import Document
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.tokenizer import ID, START

_TOKENS_PER_CHARACTER = 4  # at most: one for each byte


class Chunks:
    """Each is two windows long. Its first half is context, and its second half the targets."""

    def __init__(self, document: Document, language: Language, options: CensusOptions):
        first, last = document.body
        (tokens,) = language.tokenizer.whole([document.text[:last]])
        tokens = tokens[tokens[:, START] >= first]
        self._ids, self._starts = tokens[:, ID].astype(np.int32), tokens[:, START]

        size = min(2 * options.length, language.context)
        bos = language.tokenizer.starts_with_bos(options.bos)
        self.targets = size // 2
        bos_length = 1 if bos else 0
        self._lead = size - self.targets - bos_length  # the first tokens, which are only context
        padded = np.pad(self._ids, (bos_length, size))
        firsts = np.arange(0, max(len(self._ids) - self._lead, 1), self.targets)
        self.rows = sliding_window_view(padded, size)[firsts]
        if bos:
            self.rows[:, 0] = np.array(language.tokenizer.bos_id)

    def worst(self, ranks: np.ndarray, windows: Sequences, suffix: int) -> np.ndarray:
        """The greatest of the chunks' `ranks` over the first `suffix` targets of each window.

        It is 0 for a window whose suffix is tokenised differently from the whole document.
        """
        by_token = np.pad(ranks.ravel(), (self._lead, suffix))
        from_token = sliding_window_view(by_token, suffix).max(1)
        worst = np.zeros(len(windows.indices), ranks.dtype)
        ids, nearest = self._ids.tobytes(), np.searchsorted(self._starts, windows.starts).tolist()
        for window, (index, first) in enumerate(zip(windows.indices, nearest, strict=True)):
            tokens, prefix = windows.store[index]
            wanted = tokens[prefix : prefix + suffix].tobytes()
            for place in range(first, first + _TOKENS_PER_CHARACTER):
                if ids.startswith(wanted, place * self._ids.itemsize):
                    worst[window] = from_token[place]
                    break
        return worst
