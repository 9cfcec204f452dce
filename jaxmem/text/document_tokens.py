"""A long text's tokens, found a piece at a time: a tokenizer takes 150 bytes for each character.

Two tokenisations that start at different characters soon fall into step, and are the same from
there on. So overlapping pieces are joined at a token that they share.
"""

import numpy as np
from tokenizers import Encoding
from tokenizers.models import BPE

from jaxmem.text.tokenizer import END, START, Tokenizer, Tokens, located

_PIECE, _OVERLAP = 1 << 15, 1 << 11  # characters


class DocumentTokens:
    """With the places at which another tokenisation may join them."""

    def __init__(self, tokenizer: Tokenizer, text: str):
        self._backend = backend = tokenizer.backend
        # BPE over one long word, as in SentencePiece, is settled by any token that both share.
        # Where a pattern splits words first, the shared token must also start a word.
        splits_words = len(set(backend.encode("a b, c\n1 d").word_ids)) > 1
        self._anywhere = isinstance(backend.model, BPE) and not splits_words
        self.tokens, may_join = self._in_pieces(text)
        self._joins = np.flatnonzero(may_join).astype(np.int32)
        self._join_starts = self.tokens[self._joins, START]

    def may_join(self, tokens: Tokens, encoding: Encoding) -> np.ndarray:
        words, opens = np.array(encoding.word_ids), np.zeros(len(tokens), bool)
        opens[1:] = tokens[1:, START] >= tokens[:-1, END]
        opens[1:] &= self._anywhere | (words[1:] != words[:-1])
        return opens

    def joins(self, others: Tokens) -> np.ndarray:
        """The place at which each of these tokens joins the document's, or -1."""
        return _places(others, self.tokens, self._joins, self._join_starts)

    def _in_pieces(self, text: str) -> tuple[Tokens, np.ndarray]:
        def piece(start: int, end: int) -> tuple[Tokens, np.ndarray]:
            encoding = self._backend.encode(text[start:end])
            tokens = located(encoding).astype(np.int32)
            tokens[:, START:] += start
            return tokens, self.may_join(tokens, encoding)

        parts, start, end, taken = [], 0, _PIECE, 0
        tokens, may_join = piece(start, end)
        while end < len(text):
            following, may_follow = piece(end - _OVERLAP, end + _PIECE)
            joins = np.flatnonzero(may_join)
            ours = _places(following, tokens, joins, tokens[joins, START])
            # Only the middle of the overlap is far from both cuts.
            is_central = abs(following[:, START] - (end - _OVERLAP // 2)) < _OVERLAP // 4
            if len(shared := np.flatnonzero(may_follow & is_central & (ours > taken))):
                parts.append((tokens[taken : ours[shared[0]]], may_join[taken : ours[shared[0]]]))
                tokens, may_join, taken = following, may_follow, shared[0]
                start, end = end - _OVERLAP, end + _PIECE
            else:  # as within one very long word
                end += end - start
                tokens, may_join = piece(start, end)
        every_token, every_join = zip(*parts, (tokens[taken:], may_join[taken:]), strict=True)
        return np.concatenate(every_token), np.concatenate(every_join)


def _places(others: Tokens, tokens: Tokens, joins: np.ndarray, starts: np.ndarray) -> np.ndarray:
    if not len(joins):
        return np.full(len(others), -1)
    nearest = starts.searchsorted(others[:, START].astype(starts.dtype), "right") - 1
    return np.where((tokens[joins[nearest]] == others).all(1), joins[nearest], -1)
