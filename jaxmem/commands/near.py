"""A closer look at the trees: what they hold, and whether sampling agrees with theory."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.models.model import Model
from jaxmem.models.opening import as_model
from jaxmem.results.sampling_check import SamplingCheck
from jaxmem.scoring.near.walk import Walk
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.study.inputs import review_inputs
from jaxmem.study.job import forward_for, score_sequences, search_for
from jaxmem.text.prompts import Prompts
from jaxmem.text.sequences import Sequences
from jaxmem.text.source import Data, paired
from jaxmem.text.splitting import split_rows

_FOR_RUNS = ("budget", "confidence", "group_by", "per_token", "corpus_column", "corpus_format")
_CONTINUATION = pa.schema(
    {
        "id": pa.string(),
        "tokens": pa.list_(pa.int32()),
        "text": pa.string(),
        "log_prob": pa.float64(),
        "distance": pa.int64(),
    }
)


def continuations(
    model: Model | str | os.PathLike, data: Data, *, suffixes: Data | None = None, **options: Any
) -> pa.Table:
    """The continuations within `epsilon` (default 5) that the estimator finds, most probable first.

    Takes the arguments of `score`, with one decoding and one suffix length. The table has the
    columns `id`, `tokens`, `text`, `log_prob` and `distance`.
    """
    _refuse(options, _FOR_RUNS, "continuations")
    settings = ScoreOptions.of({"epsilon": 5} | options)
    model, sequences = _prepared(model, data, suffixes, settings)
    walks = _walks(model, sequences, settings)
    rows = [
        {
            "id": name,
            "tokens": tokens,
            "text": model.tokenizer.decode(tokens) if sequences.tokenised else None,
            "log_prob": log_prob,
            "distance": distance,
        }
        for name, walk in zip(sequences.ids, walks, strict=True)
        for tokens, log_prob, distance in sorted(walk.leaves, key=lambda leaf: -leaf[1])
    ]
    return pa.Table.from_pylist(rows, _CONTINUATION)


def check_sampling(
    model: Model | str | os.PathLike, data: Data, *, suffixes: Data | None = None, **options: Any
) -> SamplingCheck:
    """Samples `samples` continuations (default 10,000) of each text, to set beside its score.

    Takes the arguments of `score`, with one decoding and one suffix length.
    """
    _refuse(options, (*_FOR_RUNS, "epsilon", "estimator", "distance"), "check_sampling")
    settings = ScoreOptions.of(
        {"samples": 10_000} | options | {"epsilon": 0, "estimator": "sample"}
    )
    model, sequences = _prepared(model, data, suffixes, settings)
    hits = [round(w.verbatim_weight * settings.samples) for w in _walks(model, sequences, settings)]
    log_q = score_sequences(model, sequences, settings, progress=False).log_probs()
    return SamplingCheck(sequences.ids, log_q, np.array(hits), settings.samples, settings.seed)


def _refuse(options: dict[str, Any], names: tuple[str, ...], function: str) -> None:
    for name in names:
        if options.get(name) is not None:
            raise JaxmemError(f"{function} takes no {name}")


def _prepared(
    model: Model | str | os.PathLike, data: Data, suffixes: Data | None, options: ScoreOptions
) -> tuple[Model, Sequences]:
    opened = as_model(model, None, options.model_shards)
    sequences = split_rows(paired(data, suffixes), opened, options)
    review_inputs([("data", sequences)], options, progress=False)
    return opened, sequences


def _walks(model: Model, sequences: Sequences, options: ScoreOptions) -> Iterator[Walk]:
    """Each sequence's finished walk, in input order."""
    if len(options.suffix) > 1 or sum(not each.greedy for each in options.decodings) > 1:
        raise JaxmemError("give one decoding and one suffix length")
    if options.search_steps or len(options.prefixes) > 1:
        raise JaxmemError("give one prompt for each text: one prefix length, and no search")
    prompts = sequences.prompts or Prompts.natural(sequences)
    store = prompts.store
    decoding = next((d for d in options.decodings if not d.greedy), options.decodings[0])
    search = dataclasses.replace(search_for(model, options, decoding), keep_leaves=True)
    forward, suffixes = forward_for(model, store, options), store.lengths - store.prefixes
    walks = dict(walk_trees(forward, store, suffixes, decoding, search, options.batch_size))
    if any(walk.broken for walk in walks.values()):
        raise JaxmemError("the model gave NaN; are its weights damaged?")
    return (walks[index] for index in prompts.indices.ravel())
