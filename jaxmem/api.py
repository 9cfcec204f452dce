"""The functions that join reading, scoring and saving."""

import contextlib
import os
from typing import Any

from tqdm.auto import tqdm

from jaxmem.models.model import Model
from jaxmem.models.opening import as_model
from jaxmem.options import ScoreOptions
from jaxmem.results.scores import Scores
from jaxmem.runs import folder
from jaxmem.runs.provenance import provenance
from jaxmem.runs.table import build_table
from jaxmem.scoring.verbatim import score_tokens, vet_precision
from jaxmem.stats.extraction import log10_queries
from jaxmem.text.sequences import prepare
from jaxmem.text.source import Data, Source, sample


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
    source = Source(data, settings.text_column)
    with contextlib.nullcontext() if out is None else folder.reserve(out) as path:
        model = as_model(model, revision)
        records = sample(source, settings.sample, settings.seed) if settings.sample else source
        sequences = prepare(records, model, settings, source.name)
        forward = model.forward(settings.precision)
        if settings.precision == "auto":
            forward = vet_precision(forward, sequences.spool)
        scored = score_tokens(
            forward,
            sequences.spool,
            settings.decodings,
            early_exit=not settings.per_token,
            batch_size=settings.batch_size,
        )
        with tqdm(
            scored, total=len(sequences.spool), unit=" sequences", smoothing=0, disable=not progress
        ) as bar:
            decode = model.tokenizer.decode if sequences.tokenised else None
            table = build_table(sequences, bar, settings, decode)
        queries = log10_queries(table["log_prob"].to_numpy(), settings.confidence)
        counts = {"considered": sequences.considered, "pairs": sequences.suffixes is None}
        scores = Scores(
            table.append_column("log10_queries", [queries]),
            provenance(
                model, settings, precision=forward.precision.value, tokenised=sequences.tokenised
            )
            | {"data": source.describe() | counts},
        )
        if path:
            scores.write(path)
    return scores
