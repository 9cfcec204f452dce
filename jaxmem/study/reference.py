"""The reference model. It scores every group first, so that the two models are never both held."""

import contextlib
import functools
import gc
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from jaxmem.core.decoding import UNCHANGED
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.core.provenance import ReferenceRecord
from jaxmem.models.model import Model
from jaxmem.results.cells import ModelName
from jaxmem.runs.journal import Entry, Journal
from jaxmem.runs.provenance import launch_record
from jaxmem.study.arguments import ModelLike, open_model
from jaxmem.text.decoded import can_decode
from jaxmem.text.retokenising import Retokenised, Translation, retokenised
from jaxmem.text.sequences import Sequences
from jaxmem.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from jaxmem.models.forward import Forward


class Reference:
    """Making one, and adding groups to it, takes no weights."""

    def __init__(self, given: ModelLike, options: ScoreOptions):
        with _blaming_it():
            if isinstance(given, str) and given:
                (named,) = ModelName.each(given, [])
                self._model = open_model(named.name, named.revision)
            else:
                self._model = open_model(given, None)
        self._options, self._tokenizer = options, _tokenizer_of(self._model)
        self._groups: dict[Sequences, Retokenised] = {}
        self._losses: dict[Sequences, np.ndarray] = {}

    @functools.cached_property
    def record(self) -> ReferenceRecord:
        tokenizer = self._tokenizer and self._tokenizer.fingerprint
        with _blaming_it():
            return cast(ReferenceRecord, self._model.describe() | {"tokenizer": tokenizer})

    def add(self, sequences: Sequences, model: Model) -> None:
        """A group, as `model` reads it."""
        if (own := _tokenizer_of(model)) and self._tokenizer:
            is_alike = own.fingerprint == self._tokenizer.fingerprint
        else:  # nothing else can tell whether given ids mean the same to both
            is_alike = not sequences.tokenised and model.vocabulary == self._model.vocabulary
        convert = None
        if not is_alike:
            source = tokenizer_for_text(model)
            with _blaming_it():
                convert = Translation(source, self._model.tokenizer, self._options.bos)
        bos_id = self._tokenizer.bos_id if self._tokenizer else None
        with _blaming_it():
            self._groups[sequences] = retokenised(sequences, convert, self._model, bos_id)

    def losses(self, sequences: Sequences, journal: Journal, progress: bool) -> np.ndarray:
        """By prompt and suffix length. The first call scores every group, and frees the model."""
        if self._groups:
            _ = self.record
            with _blaming_it():
                self._losses = {each: self._score(each, journal, progress) for each in self._groups}
            self._groups.clear()
            del self._model  # its weights stay only if the user holds it
            gc.collect()
        return self._losses[sequences]

    def _score(self, sequences: Sequences, journal: Journal, progress: bool) -> np.ndarray:
        from jaxmem.scoring.plan import VerbatimRequest
        from jaxmem.scoring.verbatim import score_tokens
        from jaxmem.study.precision import forward_for
        from jaxmem.study.stage import run_stage

        windows, owners = group = self._groups[sequences]
        request = VerbatimRequest(windows.store, (UNCHANGED,), batch_size=self._options.batch_size)

        def compute(forward: "Forward", indices: np.ndarray) -> Iterator[Entry]:
            for index, log_probs in score_tokens(forward, request, indices):
                sums = np.append(0, log_probs.cumsum())[windows.lengths[index]]
                if not np.isfinite(sums).all():
                    owner = owners[np.argwhere(windows.indices == index)[0, 0]]
                    name = sequences.id_of_prompt(owner)
                    raise JaxmemError(f"its loss for id {name!r} is {sums.sum()}, not finite")
                yield index, sums

        forward = forward_for(self._model, request, self._options)
        journal = replace(journal, launch=launch_record(forward), earlier_launches=[])
        journal = journal.within(windows.store.fingerprint)
        sums = np.zeros(windows.lengths.shape)
        everything = np.arange(len(sums))
        entries = run_stage("reference", compute, forward, everything, journal, progress=progress)
        with contextlib.closing(entries):
            for index, entry in entries:
                sums[index] = entry
        return group.means(sums)


def tokenizer_for_text(model: Model) -> Tokenizer:
    """For metrics that need the text of the model's tokens."""
    if not (tokenizer := _tokenizer_of(model)):
        raise JaxmemError(f"a metric needs the text, and {model.name} has no readable tokenizer")
    if not can_decode(tokenizer):
        raise JaxmemError(f"a metric needs the text, and {model.name}'s tokenizer has no decoder")
    return tokenizer


def _tokenizer_of(model: Model) -> Tokenizer | None:
    with contextlib.suppress(JaxmemError):  # token ids may need none
        return model.tokenizer
    return None


@contextlib.contextmanager
def _blaming_it() -> Iterator[None]:
    try:
        yield
    except JaxmemError as error:
        raise JaxmemError(f"the reference model: {error}") from error
