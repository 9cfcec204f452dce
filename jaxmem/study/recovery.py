"""A finished run's tokens, cut again from its original files, for what its table lacks."""

import collections
import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxmem.core.columns import COPY, REPETITIVE
from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import Layout
from jaxmem.core.options import CensusOptions
from jaxmem.core.provenance import DataRecord
from jaxmem.results.groups import Group
from jaxmem.results.scores import Scores
from jaxmem.runs.table import repetitive
from jaxmem.study.arguments import open_model
from jaxmem.study.originals import find_original, original_document, possible_files
from jaxmem.text.copies import is_copy
from jaxmem.text.documents import Document, path_of
from jaxmem.text.sequences import Sequences
from jaxmem.text.source import Source, files_of
from jaxmem.text.splitting import split_rows
from jaxmem.text.tokenizer import Tokenizer
from jaxmem.text.windows import cut_windows


class Recovery:
    def __init__(self, files: Sequence[Any] = (), model: Any = None):
        """`files` are tried before the recorded paths, and `model` in place of the recorded one."""
        self._files, self._model = files, model
        self._languages: dict[str, _RecordedLanguage] = {}

    def sequences(self, scores: Scores) -> Sequences:
        key = str((scores.provenance["tokenizer"], scores.data.get("context")))
        language = self._languages.setdefault(key, _RecordedLanguage(scores, self._model))
        if scores.is_census:
            windows = CensusOptions.recorded(scores.provenance["settings"])
            sample = windows.sample if scores.data["sampled"] else None
            return cut_windows(original_document(scores, self._files), language, windows, sample)

        def read(file: Any) -> tuple[Sequences, DataRecord]:
            sequences = split_rows(file, language, options)
            return sequences, sequences.data

        options = dataclasses.replace(scores.options, group_by=None)
        return find_original(scores, self._files, read)

    def for_guarded_rules(self, group: Group) -> Group:
        """With the columns that those need, and that early runs do not have."""
        scores = group.scores
        if REPETITIVE in scores.table.column_names:
            return group
        try:
            sequences = self.sequences(scores)
            flags = repetitive(sequences)[sequences.indices]
            columns = {REPETITIVE: by_row(scores, sequences, flags)}
            if scores.is_census:
                start, end = (scores.table[name].to_numpy() for name in ("start", "end"))
                columns[COPY] = is_copy(original_document(scores, self._files).text, start, end)
        except JaxmemError as error:
            raise JaxmemError(
                f"guarded rules need the text of {group.name}: {error}. "
                "Give the original to jaxmem report, or use rules=published"
            ) from error
        return dataclasses.replace(group, scores=scores.with_columns(**columns))


class _RecordedLanguage:
    """A run's tokenizer, opened only if its data were texts. Its limits have been checked."""

    vocabulary = sys.maxsize

    def __init__(self, scores: Scores, model: Any):
        self._provenance, self._model = scores.provenance, model
        self.context = scores.data.get("context", sys.maxsize)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        name, commit = self._provenance["model"]["name"], self._provenance["model"].get("commit")
        try:
            model = open_model(self._model, None) if self._model else open_model(name, commit)
        except JaxmemError as error:
            raise JaxmemError(f"its tokenizer is gone, so name the model: {error}") from error
        recorded = self._provenance["tokenizer"]
        if model.tokenizer.fingerprint != (recorded and recorded["fingerprint"]):
            raise JaxmemError(f"the run has other tokens than {model.name} gives; score it again")
        return model.tokenizer


def check_is_original(file: Any, runs: Sequence[Scores], given: Sequence[Any]) -> None:
    """A mistyped file must not be passed over for the one that a run recorded."""
    faults = []
    for data, is_document, layout in _ways_to_read(file, runs, given):
        try:
            read = Document.read(data, layout, "") if is_document else Source(data, layout)
            if isinstance(read, Source):
                collections.deque(read, maxlen=0)  # its fingerprint is known once it is read
        except JaxmemError as error:
            faults.append(str(error))
            continue
        described = read.describe()
        if any(each.data["fingerprint"] == described["fingerprint"] for each in runs):
            return
        faults.append(f"{path_of(file) or 'the text given'} has another fingerprint")
    own = [each for each in faults if (path_of(file) or "") in each]
    reason = min(own or faults, default="the other file of its pair is needed too")
    raise JaxmemError(f"not the original of any run: {reason}")


def _ways_to_read(
    file: Any, runs: Sequence[Scores], given: Sequence[Any]
) -> Iterator[tuple[Any, bool, Layout]]:
    """Half of a pair has no fingerprint of its own, so it is read with each possible other half."""
    whole = [each for each in runs if not each.data.keys() & {"suffixes", "membership"}]
    for is_document, layout in {(s.is_census, s.options.layout) for s in whole}:
        yield file, is_document, layout
    for scores in (each for each in runs if each not in whole):
        for data in possible_files(scores.data, given):
            if any(each is file for each in files_of(data)):
                yield data, False, scores.options.layout


def by_row(scores: Scores, sequences: Sequences, values: np.ndarray) -> np.ndarray:
    """A column for the table, from a value for each sequence and suffix length."""
    column = np.zeros(len(scores.table), values.dtype)
    present = sequences.lengths[sequences.indices] > 0
    for measure in scores.measures:
        place = (sequences.suffixes or (None,)).index(measure.suffix)
        rows = scores.places(*measure)
        if len(rows) != present[:, place].sum():
            raise JaxmemError("the original no longer gives the rows that the run has")
        column[rows] = values[present[:, place], place]
    return column
