"""The prompt rules that need no weights: natural prefixes, and templates around them."""

import numpy as np

from jaxmem.core.options import ScoreOptions
from jaxmem.text.passages import Passage, PassageCutter
from jaxmem.text.prompts import Choices
from jaxmem.text.sequences import Language
from jaxmem.text.store import Split
from jaxmem.text.tokenizer import END, ID, START

_LOOKAHEAD = 16  # characters after a suffix that may decide how its end is tokenised


class PromptRule:
    def __init__(self, language: Language, options: ScoreOptions, *, templated: bool):
        self._language, self._options, self._templated = language, options, templated
        self._cutter = PassageCutter(language, options)

    def choices(self, passage: Passage, suffixes: list[int]) -> Choices:
        """A split for each prefix length and suffix length, or None where there can be none."""
        prefixes = self._options.prefixes
        several = len(prefixes) > 1  # a lone length does not apply to a pair
        cuts = [self._cutter.shortened(passage, n) for n in prefixes] if several else [passage]
        return [[self._split(cut, n) if n else None for n in suffixes] for cut in cuts]

    def _split(self, passage: Passage, suffix: int) -> Split | None:
        split = Split(passage.tokens[:, ID], passage.prefix).cut(suffix)
        if self._templated and passage.text is None:
            split = self._around_ids(split)
        elif self._templated:
            split = self._around(passage, suffix)
        return split if split.prefix and split.suffix else None

    def _around(self, passage: Passage, suffix: int) -> Split:
        """The prompt and the suffix are tokenised joined, as a pair is."""
        text, tokens = passage.text or "", passage.tokens
        first = tokens[self._cutter.bos_length(passage), START]
        own = tokens[passage.prefix : passage.prefix + suffix]
        start, end = passage.span or (own[0, START], own[-1, END])
        if self._options.chat and not passage.span and (words := text[start:end].lstrip()):
            start = end - len(words)  # a token may open with a space, but a reply does not
        prompt, trimmed = self._filled(text[first:start], text[start:end])
        start += trimmed
        pair = prompt, text[start : end + _LOOKAHEAD]
        ((tokens, prefix),) = self._language.tokenizer.joined([pair], self._options.bos)
        return Split(tokens[tokens[:, START] < len(prompt) + end - start, ID], prefix)

    def _around_ids(self, split: Split) -> Split:
        """The fields are decoded, but the suffix is scored as it was given."""
        tokenizer = self._language.tokenizer
        prefix, suffix = np.split(split.tokens, [split.prefix])
        prefix = prefix[1:] if len(prefix) and prefix[0] == tokenizer.bos_id else prefix
        text, _ = self._filled(tokenizer.decode(prefix), tokenizer.decode(suffix))
        prompt = tokenizer.apply_bos(tokenizer.whole([text])[0], self._options.bos)[:, ID]
        return Split(np.concatenate([prompt, suffix]), len(prompt))

    def _filled(self, prefix: str, suffix: str) -> tuple[str, int]:
        """The prompt, and how many characters a chat template trims from the suffix's start."""
        prompt = (self._options.template or "{prefix}").format(prefix=prefix, suffix=suffix)
        if not self._options.chat:
            return prompt, 0
        opening = suffix.rstrip()  # the reply goes on, so white space at this end is not trimmed
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": opening}]
        prompt, reply = self._language.tokenizer.chat(turns)
        return prompt, len(opening) - len(reply)
