"""Prepared sequences to their scores: the one path that every command takes."""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from importlib import metadata

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.core.options import ScoreOptions
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Entry, Journal
from jaxmem.runs.plan import check_hosts_agree
from jaxmem.runs.provenance import launch_record, provenance
from jaxmem.runs.table import TableBuilder
from jaxmem.scoring.near.estimators import estimator_for
from jaxmem.scoring.near.walk import TreeSearch
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.scoring.verbatim import score_tokens, vet_precision
from jaxmem.study.search import searched_prompts
from jaxmem.study.stage import STEP_ERRORS, Compute, run_stage, smaller
from jaxmem.text.sequences import Sequences
from jaxmem.text.store import TokenStore


def forward_for(model: Model, store: TokenStore, options: ScoreOptions) -> Forward:
    forward = model.forward(options.precision)
    # With any of these unequal, hosts would wait for each other in steps of different shapes.
    shapes = {"batch_size": options.batch_size, "the mesh": forward.mesh.devices.shape}
    check_hosts_agree(shapes | {"the version of jaxmem": metadata.version("jaxmem")})
    while options.precision == "auto":
        try:
            return vet_precision(forward, store, options.batch_size)
        except STEP_ERRORS as error:
            forward = smaller(forward, error, "trial", Journal())
    return forward


def search_for(model: Model, options: ScoreOptions, decoding: Decoding) -> TreeSearch:
    estimator, epsilon = estimator_for(options, decoding), options.epsilon or 0
    return TreeSearch(
        estimator, epsilon, options.distance, options.seed, options.floor, model.end_tokens
    )


def score_sequences(
    model: Model,
    sequences: Sequences,
    options: ScoreOptions,
    journal: Journal | None = None,
    *,
    progress: bool,
) -> Scores:
    journal = replace(journal or Journal(), earlier_launches=[])
    if options.search_steps:
        found = searched_prompts(model, sequences, options, journal, progress=progress)
        sequences = replace(sequences, prompts=found)
    builder = TableBuilder(sequences, options)
    forward = forward_for(model, store := builder.prompts.store, options)
    journal = replace(journal, launch=(launch := launch_record(forward))).within(store.fingerprint)
    stage = functools.partial(run_stage, forward=forward, journal=journal, progress=progress)

    def verbatim(forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
        scored = score_tokens(
            forward,
            store,
            options.decodings,
            indices,
            every_token=options.per_token,
            batch_size=options.batch_size,
        )
        return ((index, builder.kept(index, log_probs)) for index, log_probs in scored)

    # The trees are set up first, so that a request that cannot be met fails before any scoring.
    trees = list(_trees(model, forward, store, builder, options))
    with closing(stage("verbatim", verbatim, indices=np.arange(len(store)))) as scored:
        builder.add_verbatim(scored)

    near = None
    if options.epsilon is not None:
        shape = (*builder.log_probs.shape, 4, options.epsilon + 1)
        near = np.broadcast_to(builder.log_probs[..., None, None], shape).copy()
        near[..., -1, :] = -np.inf  # an exact score has no error
        for column, name, indices, walk in trees:
            with closing(stage(name, walk, indices=indices)) as walked:
                for index, scores in walked:
                    builder.check(index, scores)
                    near[index, *column] = scores

    table = builder.table(near, model.tokenizer.decode if sequences.tokenised else None)
    resumed = {"earlier_launches": journal.earlier_launches} if journal.earlier_launches else {}
    return Scores(table, provenance(model, sequences, options) | launch | resumed)


def _trees(
    model: Model, forward: Forward, store: TokenStore, builder: TableBuilder, options: ScoreOptions
) -> Iterator[tuple[tuple[int, int], str, np.ndarray, Compute]]:
    """A stage for each suffix length and decoding. At ε = 0 the verbatim score is the answer."""

    def walk(length: int, place: int, forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
        decoding, suffixes = options.decodings[place], builder.lengths[:, length]
        search = search_for(model, options, decoding)
        walks = walk_trees(forward, store, suffixes, decoding, search, options.batch_size, indices)
        return ((i, each.scores(builder.log_probs[i, length, place])) for i, each in walks)

    for length, suffixes in enumerate(builder.lengths.T if options.epsilon else ()):
        for place, decoding in enumerate(options.decodings if suffixes.any() else ()):
            compute, indices = functools.partial(walk, length, place), np.flatnonzero(suffixes)
            compute(forward, indices)  # only checks, until it is iterated
            name = f"{decoding.name}, {suffixes.max()} tokens, ε = {options.epsilon}"
            if options.estimator == "unbiased":
                name += f", {options.replicates} replicates"
            yield (length, place), f"{name} ({length + 1})" if length else name, indices, compute
