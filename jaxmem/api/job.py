"""Prepared sequences to their scores: the one path that every command takes."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.options import ScoreOptions
from jaxmem.results.scores import Scores
from jaxmem.runs.provenance import provenance
from jaxmem.runs.table import TableBuilder
from jaxmem.scoring.decoding import Decoding
from jaxmem.scoring.near.estimators import estimator_for
from jaxmem.scoring.near.walk import Search
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.scoring.verbatim import score_tokens, vet_precision
from jaxmem.text.sequences import Sequences

Item = TypeVar("Item")


def forward_for(model: Model, sequences: Sequences, options: ScoreOptions) -> Forward:
    forward = model.forward(options.precision)
    return vet_precision(forward, sequences.spool) if options.precision == "auto" else forward


def search_for(model: Model, options: ScoreOptions, decoding: Decoding) -> Search:
    estimator, epsilon = estimator_for(options, decoding), options.epsilon or 0
    return Search(
        estimator, epsilon, options.distance, options.seed, options.floor, model.end_tokens
    )


def score_sequences(
    model: Model, sequences: Sequences, options: ScoreOptions, *, progress: bool
) -> Scores:
    forward, builder = forward_for(model, sequences, options), TableBuilder(sequences, options)
    scored = score_tokens(
        forward,
        sequences.spool,
        options.decodings,
        every_token=options.per_token,
        batch_size=options.batch_size,
    )
    # The trees are set up first, so that a request that cannot be met fails before any scoring.
    trees = list(_trees(model, forward, sequences, builder, options))
    builder.add_verbatim(_tracked(scored, len(sequences.spool), "verbatim", progress))

    near = None
    if options.epsilon is not None:
        shape = (*builder.log_probs.shape, 4, options.epsilon + 1)
        near = np.broadcast_to(builder.log_probs[..., None, None], shape).copy()
        near[..., -1, :] = -np.inf  # an exact score has no error
        for column, name, count, walks in trees:
            for index, walk in _tracked(walks, count, name, progress):
                near[index, *column] = walk.scores(builder.log_probs[index, *column])
                builder.check(index, near[index, *column])

    table = builder.table(near)
    if options.show_text and sequences.data["unit"] != "window":  # a census shows its document
        decode = model.tokenizer.decode if sequences.tokenised else None
        for name, values in builder.text_columns(decode).items():
            table = table.append_column(name, values)
    return Scores(table, provenance(model, sequences, options, forward.precision.value))


def _trees(
    model: Model,
    forward: Forward,
    sequences: Sequences,
    builder: TableBuilder,
    options: ScoreOptions,
) -> Iterable[Any]:
    """The walks for each suffix length and decoding. At ε = 0 the verbatim score is the answer."""
    for length, suffixes in enumerate(builder.lengths.T if options.epsilon else ()):
        for place, decoding in enumerate(options.decodings if suffixes.any() else ()):
            search = search_for(model, options, decoding)
            walks = walk_trees(
                forward, sequences.spool, suffixes, decoding, search, options.batch_size
            )
            name = f"{decoding.name}, ε = {options.epsilon}"
            yield (length, place), name, np.count_nonzero(suffixes), walks


def _tracked(items: Iterable[Item], total: int, name: str, progress: bool) -> Iterable[Item]:
    return tqdm(items, name, total, unit=" sequences", smoothing=0, disable=not progress)
