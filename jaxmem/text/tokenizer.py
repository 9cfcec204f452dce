"""Text to tokens, with the characters that each one spans. The option `bos` decides on a BOS."""

import functools
import hashlib
import itertools
import os
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import tokenizers

from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.text.pipelines import encode_alike

Tokens = np.ndarray  # a row for each token, with these columns:
ID, START, END = range(3)

_CHARACTERS_PER_TOKEN = 6  # a first guess, doubled for the texts that need more
_REACH = 512  # tokens: a merge is taken to have no effect this far back, even within one word
_REPLY = "\U000f0003"  # from the private use area: marks where a reply goes
_DATE = "26 Jul 2024"  # Llama's templates would otherwise state today's, and change overnight


def located(encoding: Any) -> Tokens:
    count = len(encoding)
    tokens = np.empty((count, 3), np.int64)
    tokens[:, ID] = encoding.ids
    spans = np.fromiter(itertools.chain.from_iterable(encoding.offsets), np.int64, 2 * count)
    tokens[:, START:] = spans.reshape(count, 2)
    # An accent that normalisation folds into a letter is in no span. It goes with its letter.
    tokens[:-1, END] = np.maximum(tokens[:-1, END], tokens[1:, START])
    return tokens


def _bare(pipeline: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    bare = tokenizers.Tokenizer.from_str(pipeline.to_str())
    bare.post_processor = None  # it would also trim spaces from the offsets
    bare.no_padding()
    bare.no_truncation()
    if isinstance(bare.model, tokenizers.models.BPE):
        bare.model.dropout = None  # for training: it skips merges at random
    return bare


def _leading_ids(encoding: Any, post_processor: Any) -> list[int]:
    """What the post-processor puts before a text."""
    if post_processor is None:
        return []
    processed = post_processor.process(encoding)
    added = processed.special_tokens_mask
    return processed.ids[: added.index(0) if 0 in added else 1]


class Tokenizer:
    """A tokenizer that adds nothing of its own, and neither pads nor truncates.

    Args:
        pretrained: from transformers. It has the chat template, and names the special tokens.
        pipeline: what turns text into ids, if not `pretrained`'s own.
    """

    def __init__(self, pretrained: Any, pipeline: tokenizers.Tokenizer | None = None):
        self._pretrained = pretrained
        self._rebuilt = pipeline is not None and pipeline is not pretrained.backend_tokenizer
        pipeline = pipeline or pretrained.backend_tokenizer
        self.backend = _bare(pipeline)
        self.backend.encode_special_tokens = pretrained.split_special_tokens
        self._leading = _leading_ids(self.backend.encode("a"), pipeline.post_processor)
        self.adds_bos = bool(self._leading)
        self.bos_id = self._leading[0] if self.adds_bos else self._id_of(pretrained.bos_token)
        self.eos_id = self._id_of(pretrained.eos_token)
        added = self.backend.get_added_tokens_decoder().values()
        self._margin = max((len(token.content) for token in added), default=0) + 8

    def _id_of(self, token: str | None) -> int | None:
        return None if token is None else self.backend.token_to_id(token)

    @functools.cached_property
    def fingerprint(self) -> str:
        pipeline = self.backend.to_str()
        if self._rebuilt:
            # Stored runs hashed transformers' form of the pipeline. Keep that if the ids are equal.
            rebuilt = _bare(self._pretrained.backend_tokenizer).to_str()
            if encode_alike(rebuilt, pipeline):
                pipeline = rebuilt
        return hashlib.sha256(f"{self.bos_id} {self.adds_bos} {pipeline}".encode()).hexdigest()

    def starts_with_bos(self, bos: str) -> bool:
        """Whether the rule `bos` puts a BOS before every text."""
        if bos == "always" and self.bos_id is None:
            raise JaxmemError("bos=always, but this tokenizer has no BOS token")
        if bos == "auto" and len(set(self._leading)) > 1:
            raise JaxmemError(
                f"this tokenizer starts a text with {len(self._leading)} tokens, not one BOS; "
                "give token ids, or set bos to always or never"
            )
        return bos == "always" or (bos == "auto" and self.adds_bos)

    def apply_bos(self, tokens: Tokens, bos: str) -> Tokens:
        """Starts the tokens with one BOS or with none, whatever their text began with."""
        wanted = self.starts_with_bos(bos)
        while (wanted or bos == "never") and len(tokens) and tokens[0, ID] == self.bos_id:
            tokens = tokens[1:]
        return np.concatenate([np.array([[self.bos_id, 0, 0]]), tokens]) if wanted else tokens

    def whole(self, texts: Sequence[str]) -> list[Tokens]:
        return [located(encoding) for encoding in self.backend.encode_batch(texts)]

    def heads(
        self, texts: Sequence[str], count: int, bos: str, starts: Sequence[int] | None = None
    ) -> list[Tokens]:
        """The first `count` tokens of each `text[start:]`, tokenising no more than is needed."""
        starts = starts or [0] * len(texts)
        heads: dict[int, Tokens] = {}
        size = count * _CHARACTERS_PER_TOKEN + self._margin
        while todo := [index for index in range(len(texts)) if index not in heads]:
            pieces = [texts[index][starts[index] : starts[index] + size] for index in todo]
            for index, encoding in zip(todo, self.backend.encode_batch(pieces), strict=True):
                complete = len(texts[index]) <= starts[index] + size
                settled = len(encoding) if complete else self._settled(encoding, size)
                tokens = self.apply_bos(located(encoding)[:settled], bos)
                if complete or len(tokens) >= count:
                    heads[index] = tokens[:count] + np.array([0, starts[index], starts[index]])
            size *= 2
        return [heads[index] for index in range(len(texts))]

    def through(self, texts: Sequence[str], ends: Sequence[int]) -> list[Tokens]:
        """Each text's tokens that start before its `end`, tokenising no more than is needed."""
        found: dict[int, Tokens] = {}
        beyond = 4 * self._margin
        while todo := [index for index in range(len(texts)) if index not in found]:
            pieces = [texts[index][: ends[index] + beyond] for index in todo]
            for index, encoding in zip(todo, self.backend.encode_batch(pieces), strict=True):
                tokens, size = located(encoding), ends[index] + beyond
                wanted = int(np.searchsorted(tokens[:, START], ends[index]))
                if len(texts[index]) <= size or wanted < self._settled(encoding, size):
                    found[index] = tokens[:wanted]
            beyond *= 4
        return [found[index] for index in range(len(texts))]

    def _settled(self, encoding: Any, size: int) -> int:
        """How many tokens no later text can change: those of words well before the cut."""
        for token in reversed(range(len(encoding))):
            if encoding.token_to_chars(token)[1] <= size - self._margin:
                word_start = encoding.word_to_tokens(encoding.token_to_word(token))[0]
                return max(word_start, token - _REACH)
        return 0

    def joined(self, pairs: Sequence[tuple[str, str]], bos: str) -> list[tuple[Tokens, int]]:
        """The tokens of each prefix and suffix as one text, and how many are the prefix's."""
        texts = [self.apply_bos(each, bos) for each in self.whole(list(map("".join, pairs)))]
        return [
            (tokens, int((tokens[:, END] <= len(prefix)).sum()))
            for (prefix, _), tokens in zip(pairs, texts, strict=True)
        ]

    @functools.cached_property
    def chat_fingerprint(self) -> str:
        """Of the chat template, and of the date too if the template reads that from the clock."""
        if not (template := self._pretrained.chat_template):
            raise JaxmemError("this tokenizer has no chat template; is the model a base model?")
        described = repr(template)
        if "strftime_now" in described:
            described += self._render([{"role": "user", "content": "a"}])
        return hashlib.sha256(described.encode()).hexdigest()

    def chat(self, turns: Sequence[dict[str, Any]]) -> tuple[str, str]:
        """What the chat template puts before the assistant's last turn, and that turn's text.

        Together they are the start of the template's own rendering. A generation prompt would not
        do: it may lack a space or a tag that leads the reply.
        """
        _ = self.chat_fingerprint
        last = max(place for place, turn in enumerate(turns) if turn["role"] == "assistant")
        stand_in = self._render([*turns[:last], turns[last] | {"content": _REPLY}])
        usual, marker, ending = stand_in.rpartition(_REPLY)
        if not marker:
            raise JaxmemError("the chat template leaves out the assistant's last turn")
        rendered, written = self._render(turns[: last + 1]), turns[last]["content"]
        replies = written, written.strip()  # many templates trim it
        for reply in replies:
            if rendered.startswith(usual + reply):
                return usual, reply

        # The template writes this reply's turn in another way, as when it has its own <think>.
        # A copy of the reply in an earlier turn would end before the two renderings part.
        shared = len(os.path.commonprefix([usual, rendered]))  # noqa: RUF071 (not paths)
        for reply in replies:
            start = rendered.removesuffix(ending).rfind(reply, max(shared - len(reply) + 1, 0))
            if start >= 0:
                return rendered[:start], reply
        raise JaxmemError(
            "the chat template rewrites the assistant's reply; "
            "write it as the template does, or give the rendered prompt and reply as a pair"
        )

    def _render(self, turns: Sequence[dict[str, Any]]) -> str:
        try:
            return self._pretrained.apply_chat_template(
                list(turns), tokenize=False, date_string=_DATE
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise JaxmemError(f"the chat template refuses this ({first_line(error)})") from error

    def decode(self, ids: np.ndarray) -> str:
        return self.backend.decode(ids.tolist(), skip_special_tokens=False)
