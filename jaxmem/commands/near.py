"""A closer look at the trees: what they hold, and whether sampling agrees with theory."""

import dataclasses
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import pyarrow as pa

from jaxmem.commands.command import takes
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import argument, option, required
from jaxmem.core.options import DRAWS, EDITS_ALLOWED, NearOptions, PromptOptions, ScoreOptions
from jaxmem.metrics import metrics_for
from jaxmem.models.model import Model
from jaxmem.models.opening import as_model
from jaxmem.results.sampling_check import SamplingCheck
from jaxmem.runs.journal import Journal
from jaxmem.scoring.near.request import TreeRequest
from jaxmem.scoring.near.walk import Walk
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.study.arguments import ANY_MODEL, ANY_ROWS, SUFFIXES, ModelLike
from jaxmem.study.inputs import review_inputs
from jaxmem.study.job import score_sequences, search_for
from jaxmem.study.precision import forward_for, verbatim_request
from jaxmem.text.sequences import Sequences
from jaxmem.text.source import Data, paired
from jaxmem.text.splitting import split_rows

_CONTINUATION = pa.schema(
    {
        "id": pa.string(),
        "tokens": pa.list_(pa.int32()),
        "text": pa.string(),
        "log_prob": pa.float64(),
        "distance": pa.int64(),
    }
)


@dataclass
class _WalkCall(PromptOptions):
    model: ModelLike = field(metadata=required(ANY_MODEL))
    data: Data = field(metadata=required(ANY_ROWS))
    _: KW_ONLY
    suffixes: Data | None = argument(SUFFIXES)


@dataclass(kw_only=True)
class ContinuationsCall(_WalkCall, NearOptions):
    subject = "continuations"
    epsilon: int = option(5, "The most token edits from the suffix.", EDITS_ALLOWED)


@dataclass(kw_only=True)
class SamplingCall(_WalkCall):
    subject = "check_sampling"
    samples: int = option(10_000, "Continuations to draw for each text.", DRAWS)


@takes(ContinuationsCall)
def continuations(call: ContinuationsCall) -> pa.Table:
    """The continuations near each suffix that the estimator finds, most probable first.

    It takes one decoding and one suffix length. The table has the columns `id`, `tokens`, `text`,
    `log_prob` and `distance`.

    Example:
        >>> texts = ["Permission is hereby granted, free of charge, to any person obtaining a copy"]
        >>> model = "EleutherAI/pythia-70m"
        >>> found = jaxmem.continuations(model, texts, prefix=8, suffix=6, epsilon=1)
        >>> found["text"][0].as_py()
        ', to any person obtaining a'
    """
    options = ScoreOptions.recorded(call.settings())
    model, sequences = _prepared(call, options)
    rows = [
        {
            "id": name,
            "tokens": tokens,
            "text": model.tokenizer.decode(tokens) if sequences.tokenised else None,
            "log_prob": log_prob,
            "distance": distance,
        }
        for name, walk in zip(sequences.ids, _walks(model, sequences, options), strict=True)
        for tokens, log_prob, distance in sorted(walk.leaves, key=lambda leaf: -leaf[1])
    ]
    return pa.Table.from_pylist(rows, _CONTINUATION)


@takes(SamplingCall)
def check_sampling(call: SamplingCall) -> SamplingCheck:
    """Really samples continuations of each text, to set beside its score.

    It takes one decoding and one suffix length, and returns a `SamplingCheck`, which has each
    text's score and how often its suffix was drawn.

    Example:
        >>> texts = ["Permission is hereby granted, free of charge, to any person obtaining a copy"]
        >>> model = "EleutherAI/pythia-70m"
        >>> check = jaxmem.check_sampling(model, texts, prefix=8, suffix=6, samples=500)
        >>> np.allclose(check.hits / check.samples, np.exp(check.log_probs), atol=0.05)
        True
    """
    options = ScoreOptions.recorded(call.settings() | {"epsilon": 0, "estimator": "sample"})
    model, sequences = _prepared(call, options)
    shares = [walk.verbatim_weight for walk in _walks(model, sequences, options)]
    hits = np.rint(np.multiply(shares, call.samples)).astype(int)
    log_q = score_sequences(model, sequences, options, Journal(), progress=False).log_probs()
    return SamplingCheck(sequences.ids, log_q, hits, call.samples, call.seed)


def _prepared(call: _WalkCall, options: ScoreOptions) -> tuple[Model, Sequences]:
    model = as_model(call.model, None, call.model_shards)
    sequences = split_rows(paired(call.data, call.suffixes), model, options)
    review_inputs([("data", sequences.data, sequences.tokenised)], options)
    return model, sequences


def _walks(model: Model, sequences: Sequences, options: ScoreOptions) -> Iterator[Walk]:
    """Each sequence's finished walk, in input order."""
    if len(options.suffix) > 1 or sum(not each.greedy for each in options.decodings) > 1:
        raise JaxmemError("give one decoding and one suffix length")
    if len(options.prefixes) > 1:
        raise JaxmemError("give one prompt for each text: one prefix length")
    store = sequences.prompts.store
    decoding = next((d for d in options.decodings if not d.greedy), options.decodings[0])
    search = dataclasses.replace(search_for(model, options), keep_leaves=True)
    verbatim = verbatim_request(sequences.prompts, metrics_for(options), options)
    forward = forward_for(model, verbatim, options)
    suffixes = store.lengths - store.prefixes
    request = TreeRequest(store, search, (decoding,), suffixes[:, None])
    walked = dict(walk_trees(forward, request, np.arange(len(store)), options.batch_size))
    if any(each.broken for each in walked.values()):
        raise JaxmemError("the model gave NaN; are its weights damaged?")
    return (walked[index].walks[0] for index in sequences.prompts.indices.ravel())
