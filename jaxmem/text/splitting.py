"""Rows of input to prefixes, suffixes and prompts. All input is checked here, before scoring."""

import itertools
from collections.abc import Collection
from dataclasses import replace

from jaxmem.core.columns import KIND, LABEL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.core.provenance import DataRecord
from jaxmem.text.conversations import Conversation
from jaxmem.text.labels import Labels
from jaxmem.text.passages import Passage, PassageCutter
from jaxmem.text.prompts import Choices, PromptsBuilder
from jaxmem.text.records import Pair, Record
from jaxmem.text.rules import PromptRule
from jaxmem.text.sequences import Language, Sequences, SequencesBuilder, check_ids, check_length
from jaxmem.text.source import Data, Source, batched, sample
from jaxmem.text.store import Split
from jaxmem.text.tokenizer import END, ID, START

_FORMS = {Pair: "(prefix, suffix) pairs", Conversation: "messages"}
TEXTS = "whole texts"


def split_rows(
    data: Data, language: Language, options: ScoreOptions, counted: Collection[str] = ()
) -> Sequences:
    """`counted` names the columns, such as repetitions, that are yet to come from elsewhere."""
    source = Source(data, options.layout, options.group_by)
    records = iter(sample(source, options.sample, options.seed) if options.sample else source)
    head = []  # up to the first row that is not empty, which shows the form of them all
    for record in records:
        head.append(record)
        if not record.is_empty:
            break
    splitter = _Splitter(source, _form(head[-1]), language, options)
    for batch in batched(itertools.chain(head, records)):
        splitter.add(batch)
    return splitter.finish(counted)


def _form(record: Record) -> str:
    return _FORMS.get(type(record.content), TEXTS)


def _origin(record: Record, whole: Passage) -> int:
    """Whence characters are counted: in a conversation, from its last reply as it was written."""
    if not (isinstance(record.content, Conversation) and whole.text and whole.span):
        return 0
    start = whole.span[0]
    return start - record.content.replies[-1].index(whole.text[start:])


def _splits(choices: Choices) -> list[Split]:
    return [split for each in choices for split in each if split]


class _Splitter:
    def __init__(self, source: Source, form: str, language: Language, options: ScoreOptions):
        self._source, self._form, self._language, self._options = source, form, language, options
        self._conversations = form == _FORMS[Conversation]
        self._templated = bool(options.template or options.chat) and not self._conversations
        self._own_suffix = form != TEXTS or bool(options.target)
        self._cutter = PassageCutter(language, options)
        self._rule = PromptRule(language, options, templated=self._templated)
        made = self._templated or bool(options.search_steps)  # prompts that are not the prefix
        self._to_end = not (self._own_suffix or options.suffix_lengths)
        suffixes = None if self._own_suffix or self._to_end else options.suffix_lengths
        self._sequences = SequencesBuilder(suffixes, least_prefix=0 if made else 1)
        ruled = self._templated or self._conversations or options.target or options.prefixes[1:]
        self._prompts = PromptsBuilder() if ruled and not options.search_steps else None
        self._labels = Labels(source, options.group_by or "")
        self._kinds: list[str] = []  # of each target, and the text that it matched
        self._matches: list[str] = []
        self._tokenised = made
        self._rows = self._unmatched = self._too_short = self._cut = 0
        self._check()
        self._described: DataRecord = {"unit": "text" if suffixes else "pair", "form": form}
        if self._conversations or options.chat:
            self._described["chat_template"] = language.tokenizer.chat_fingerprint

    def _check(self) -> None:
        options, name, columns = self._options, self._source.name, self._source.columns
        if not self._own_suffix:
            check_length(options.length, self._language, "prefix and suffix")
        elif options.offset == "random" and not options.target:
            raise JaxmemError(f"{name}: pairs are scored whole, so they take no random offset")
        if self._conversations and options.template:
            raise JaxmemError(f"{name}: messages are their own prompts, and take no template")
        if columns and columns.bare and self._sequences.least_prefix:
            raise JaxmemError(f"{name}: a suffix needs a prefix column, a template or search_steps")

    def add(self, records: list[Record]) -> None:
        self._rows += len(records)
        for record in records:
            self._labels.note(record)
        for odd in (each for each in records if _form(each) != self._form):
            if not odd.is_empty:
                raise JaxmemError(f"{odd.where}: {_form(odd)} are mixed with {self._form}")
            if self._options.target:
                self._unmatched += 1
            else:
                self._sequences.considered += 1
        records = [each for each in records if _form(each) == self._form]
        for record, whole in zip(records, self._cutter.whole(records), strict=True):
            self._tokenised |= whole.text is not None
            check_ids(whole.tokens[:, ID], self._language, record.where)
            if self._templated and whole.text is None and len(whole.tokens):
                self._described["templated_ids"] = True
            passages = self._cutter.within(whole, record.where)
            self._unmatched += not passages
            before = len(self._sequences.ids)
            for passage in passages:
                self._add(record, passage, _origin(record, whole))
            if passages and not record.is_empty and len(self._sequences.ids) == before:
                self._too_short += 1

    def _add(self, record: Record, passage: Passage, origin: int) -> None:
        available = len(passage.tokens)
        if self._to_end:
            passage = self._within_context(passage, record.where)
        sequences, tokens = self._sequences, passage.tokens
        if self._prompts:
            choices = self._choices(passage, record.where)
            if not (splits := _splits(choices)):
                sequences.considered += 1
                return
            for split in splits:
                check_ids(split.tokens, self._language, record.where)
                check_length(
                    len(split.tokens), self._language, f"{record.where}: prompt and suffix"
                )
        elif self._own_suffix:
            needed = 1 + len(tokens) - passage.prefix if self._options.search_steps else len(tokens)
            check_length(needed, self._language, f"{record.where}: prefix and suffix")
        if origin:
            tokens = tokens.copy()
            tokens[:, START : END + 1] = (tokens[:, START : END + 1] - origin).clip(0)
        offset = max(passage.offset - origin, 0)
        if not sequences.add(record.id, record.row, offset, tokens, passage.prefix):
            return
        self._cut += len(tokens) < available
        if self._prompts:
            self._prompts.add(choices)
        if passage.kind and passage.text and passage.span:
            self._kinds.append(passage.kind)
            self._matches.append(passage.text[slice(*passage.span)])

    def _choices(self, passage: Passage, where: str) -> Choices:
        lengths = self._sequences.fitting(len(passage.tokens) - passage.prefix)
        try:
            return self._rule.choices(passage, lengths)
        except JaxmemError as error:
            raise JaxmemError(f"{where}: {error}") from error

    def _within_context(self, passage: Passage, where: str) -> Passage:
        """With as much of its suffix as the model can score, and at least a token."""
        most = self._language.context + 1
        passage = replace(passage, tokens=passage.tokens[:most])
        copies = 1 + (self._options.template or "").count("{suffix}")
        while self._templated and self._prompts and len(passage.tokens) > passage.prefix + 1:
            splits = _splits(self._choices(passage, where))
            if (excess := max((len(each.tokens) for each in splits), default=0) - most) <= 0:
                break
            end = max(len(passage.tokens) - max(excess // copies, 1), passage.prefix + 1)
            passage = replace(passage, tokens=passage.tokens[:end])
        return passage

    def finish(self, counted: Collection[str]) -> Sequences:
        options, labels = self._options, self._labels
        if not self._sequences.ids:
            raise JaxmemError(f"{self._source.name}: {self._why_empty()}")
        data = self._source.describe() | self._described | {"too_short": self._too_short}
        if self._to_end:
            data["cut"], data["context"] = self._cut, self._language.context
        if options.sample:
            data["drawn"] = self._rows
        if options.target:
            data["rows_without_target"] = self._unmatched
        sequences = self._sequences.build(data, tokenised=self._tokenised, key=self._source.secret)

        notes, data = {KIND: self._kinds} if self._kinds else {}, sequences.data
        if values := labels.of(sequences.rows.tolist()):
            notes[LABEL], data = values, data | {"labels": labels.fingerprint}
        elif options.group_by and options.group_by not in (*notes, *counted):
            raise labels.missing()
        prompts = self._prompts.build() if self._prompts else None
        return replace(
            sequences, data=data, own_prompts=prompts, notes=notes, matches=self._matches
        )

    def _why_empty(self) -> str:
        options, count = self._options, self._sequences.considered
        if not count:
            return f"no row has a match of {' or '.join(options.target)}"
        if self._own_suffix:
            things = "matches" if options.target else "rows"
            return f"all {count} {things} are too short; each needs a token on each side"
        need = options.prefixes[-1] + min(options.suffix_lengths, default=1)
        hint = ". For whole phrases, name their column suffix, or give target='.+'"
        reason = f"all {count} rows are too short; each needs {need} tokens"
        return reason if self._sequences.least_prefix else reason + hint
