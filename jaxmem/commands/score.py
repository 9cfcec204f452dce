"""`jaxmem.score`."""

import dataclasses
import os
from typing import Any

from jaxmem.core.options import ScoreOptions, check_corpus_options
from jaxmem.models.model import Model
from jaxmem.models.opening import as_model
from jaxmem.results.scores import Scores
from jaxmem.runs.plan import Subject, plan_of
from jaxmem.runs.provenance import provenance
from jaxmem.study.corpus import CorpusFindings
from jaxmem.study.inputs import review_inputs
from jaxmem.study.job import score_sequences
from jaxmem.study.resume import resuming
from jaxmem.text.labels import REPETITIONS
from jaxmem.text.lists import CANDIDATE
from jaxmem.text.source import Data, paired
from jaxmem.text.splitting import split_rows


def score(
    model: Model | str | os.PathLike,
    data: Data,
    *,
    suffixes: Data | None = None,
    training_corpus: Data | None = None,
    revision: str | None = None,
    out: str | os.PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> Scores:
    """The probability that the model continues each prefix with its suffix.

    Args:
        model: from `jaxmem.load`; or a name, whose weights load once the data has been checked.
        data: a file, folder or glob; a DataFrame or an Arrow table; or an iterable of texts,
            (prefix, suffix) pairs, token ids, lists of messages, or mappings with such columns.
        suffixes: texts or token ids, one for each row of `data`, which then holds the prefixes.
        training_corpus: texts in which each suffix's repetitions are counted. Unless `group_by`
            names another column, the rates are also given by those.
        revision: of a model given by name.
        out: a run folder. An unfinished run in it goes on, and a finished one is returned.
        progress: whether to say how the input was read, and to show a progress bar.
        **options: the fields of `ScoreOptions`, which are also the launcher's flags.
    """
    settings = ScoreOptions.of(options)
    check_corpus_options(options, training_corpus)
    counted = [] if training_corpus is None else [REPETITIONS]
    if counted and not settings.group_by:
        settings = dataclasses.replace(settings, group_by=REPETITIONS)
    with resuming(out) as launch:
        model = as_model(model, revision, settings.model_shards)
        sequences = split_rows(paired(data, suffixes), model, settings, counted)
        review_inputs([("data", sequences)], settings, progress)
        known, corpus = provenance(model, sequences, settings), None
        if training_corpus is not None:
            corpus = CorpusFindings(
                training_corpus, model, settings, counted=[sequences], progress=progress
            )
            known = corpus.noted_in(known, CANDIDATE)
        if finished := launch.begin(plan_of(Scores.command, [Subject(CANDIDATE, known)])):
            return finished
        scores = score_sequences(model, sequences, settings, launch.journal, progress=progress)
        return launch.save(corpus.added_to(scores, CANDIDATE) if corpus else scores)
