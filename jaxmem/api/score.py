"""`jaxmem.score`."""

import os
from typing import Any

from jaxmem.api.job import score_sequences
from jaxmem.models.model import Model
from jaxmem.models.opening import as_model
from jaxmem.options import ScoreOptions
from jaxmem.results.scores import Scores
from jaxmem.runs.folder import saving
from jaxmem.text.source import Data
from jaxmem.text.splitting import split_rows


def score(
    model: Model | str | os.PathLike,
    data: Data,
    *,
    revision: str | None = None,
    out: str | os.PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> Scores:
    """The probability that the model continues each prefix with its suffix.

    Args:
        model: from `jaxmem.load`; or a name, whose weights load once the data has been checked.
        data: a file, folder or glob; or an iterable of texts, (prefix, suffix) pairs, token ids,
            or mappings with such columns.
        revision: of a model given by name.
        out: a run folder to write.
        progress: whether to show a progress bar.
        **options: the fields of `ScoreOptions`, which are also the launcher's flags.
    """
    settings = ScoreOptions.of(options)
    with saving(out) as save:
        model = as_model(model, revision)
        sequences = split_rows(data, model, settings)
        return save(score_sequences(model, sequences, settings, progress=progress))
