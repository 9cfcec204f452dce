"""Where a record's sequences lie: at its start, at random, at a given suffix, or at each target."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.text.conversations import Conversation
from jaxmem.text.records import Pair, Record
from jaxmem.text.sequences import NO_CHARACTER, Language
from jaxmem.text.targets import Target, TimeLimit, find_targets
from jaxmem.text.tokenizer import END, ID, START, Tokens


@dataclass(slots=True)
class Passage:
    """Tokens, of which the first `prefix` come before the suffix."""

    tokens: Tokens
    prefix: int
    text: str | None = None  # that the tokens' spans refer to; None for given ids
    span: tuple[int, int] | None = None  # the suffix's characters, if it was chosen by those
    offset: int = 0
    kind: str = ""  # of target
    targets: Sequence[Target] = ()  # in a whole record


class PassageCutter:
    def __init__(self, language: Language, options: ScoreOptions):
        self._language, self._options = language, options
        self._limit = TimeLimit()

    def whole(self, records: Sequence[Record]) -> Iterator[Passage]:
        """As much of each record as is needed. They must all be of one form."""
        contents = [self._rendered(record) for record in records]
        texts = [each for each in contents if _is_text(each)]
        tokenised = self._tokenise(texts)
        return (next(tokenised) if _is_text(each) else self._given(each) for each in contents)

    def within(self, whole: Passage, where: str) -> list[Passage]:
        options = self._options
        if options.target:
            targets = self._targets(whole, where)
            if options.offset == "random":
                return [targets[each] for each in self._draw(whole, len(targets))]
            return targets
        if options.offset == "start":
            return [whole]
        offsets = self._draw(whole, max(len(whole.tokens) - options.length + 1, 1))
        return [self._from(whole, offset) for offset in offsets]

    def shortened(self, passage: Passage, prefix: int) -> Passage:
        """With no more than `prefix` tokens before the suffix. A text keeps its BOS."""
        if passage.prefix <= prefix:
            return passage
        head, suffix = np.split(passage.tokens, [passage.prefix])
        head = self._opened(passage, head[len(head) - prefix + self.bos_length(passage) :])
        return replace(passage, tokens=np.concatenate([head, suffix]), prefix=len(head))

    def bos_length(self, passage: Passage) -> int:
        """1 if a BOS was put before its text, and otherwise 0."""
        is_text = passage.text is not None
        return 1 if is_text and self._language.tokenizer.starts_with_bos(self._options.bos) else 0

    def _opened(self, passage: Passage, tokens: Tokens) -> Tokens:
        if passage.text is None:
            return tokens
        return self._language.tokenizer.apply_bos(tokens, self._options.bos)

    def _rendered(self, record: Record) -> str | np.ndarray | Pair:
        if not isinstance(record.content, Conversation):
            return record.content
        if not record.content.replies:
            raise JaxmemError(f"{record.where}: no message has the role 'assistant'")
        try:
            return Pair(*self._language.tokenizer.chat(record.content.turns))
        except JaxmemError as error:
            raise JaxmemError(f"{record.where}: {error}") from error

    def _tokenise(self, contents: list) -> Iterator[Passage]:
        tokenizer, options = self._language.tokenizer, self._options
        if isinstance(contents[0], Pair):
            for pair, joined in zip(contents, tokenizer.joined(contents, options.bos), strict=True):
                text = "".join(pair)
                targets = find_targets(text, options.target, len(pair.prefix), self._limit)
                yield Passage(*joined, text, (len(pair.prefix), len(text)), targets=targets)
            return
        found = [find_targets(text, options.target, 0, self._limit) for text in contents]
        if options.target:
            ends = [max((each.end for each in targets), default=0) for targets in found]
            heads = tokenizer.through(contents, ends)
            tokenised = [tokenizer.apply_bos(tokens, options.bos) for tokens in heads]
        elif options.offset == "random":
            tokenised = [tokenizer.apply_bos(t, options.bos) for t in tokenizer.whole(contents)]
        else:
            # One token more than can be scored shows that a text goes on.
            count = options.length if options.suffix_lengths else self._language.context + 2
            tokenised = tokenizer.heads(contents, count, options.bos)
        for text, tokens, targets in zip(contents, tokenised, found, strict=True):
            yield Passage(tokens, options.prefixes[-1], text, targets=targets)

    def _given(self, content: str | np.ndarray | Pair) -> Passage:
        parts = [np.asarray(part if len(part) else [], np.int64) for part in _parts(content)]
        tokens = np.full((sum(map(len, parts)), 3), NO_CHARACTER)
        tokens[:, ID] = np.concatenate(parts)
        return Passage(tokens, len(parts[0]) if len(parts) == 2 else self._options.prefixes[-1])

    def _draw(self, whole: Passage, places: int) -> list[int]:
        """Random places. They depend on the text's tokens and the seed, and not on its group."""
        checksum = zlib.crc32(whole.tokens[:, ID].astype("<i4").tobytes())
        rng = np.random.default_rng([self._options.seed, checksum])
        count = min(self._options.per_document, places)
        return sorted(rng.choice(places, count, replace=False).tolist()) if count else []

    def _from(self, whole: Passage, offset: int) -> Passage:
        if not offset:
            return whole
        # Adding a BOS copies these, so they are cut first, with room for any BOS that it drops.
        tokens = whole.tokens[offset + self.bos_length(whole) :][: 2 * self._options.length]
        return replace(whole, tokens=self._opened(whole, tokens), offset=offset)

    def _targets(self, whole: Passage, where: str) -> list[Passage]:
        """A token that a match touches is the suffix's. A pair is searched in its suffix."""
        if whole.text is None:
            if len(whole.tokens):
                raise JaxmemError(f"{where}: target needs text, not token ids")
            return []
        starts, ends = (np.ascontiguousarray(whole.tokens[:, each]) for each in (START, END))
        passages = []
        for start, end, kind in whole.targets:
            first, last = ends.searchsorted(start, "right"), starts.searchsorted(end)
            found = Passage(whole.tokens[:last], int(first), whole.text, (start, end), start, kind)
            longest = found.prefix if whole.span else self._options.prefixes[-1]
            passages.append(self.shortened(found, longest))
        return passages


def _parts(content: str | np.ndarray | Pair) -> tuple[str | np.ndarray, ...]:
    return content if isinstance(content, Pair) else (content,)


def _is_text(content: str | np.ndarray | Pair) -> bool:
    return isinstance(_parts(content)[0], str) and any(_parts(content))
