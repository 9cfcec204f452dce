"""Prepared sequences to their scores: the one path that every command takes."""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from jaxmem.core.decoding import Decoding
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import NearOptions, RunOptions
from jaxmem.metrics import EXTRACTION, metrics_for
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Entry, Journal
from jaxmem.runs.provenance import launch_record, provenance
from jaxmem.runs.table import PromptScores, TableRows
from jaxmem.scoring.near.estimators import estimator_for
from jaxmem.scoring.near.walk import TreeSearch
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.scoring.verbatim import score_tokens
from jaxmem.study.precision import forward_for
from jaxmem.study.stage import Compute, run_stage
from jaxmem.text.prompts import Prompts
from jaxmem.text.sequences import Sequences


def search_for(model: Model, options: NearOptions, decoding: Decoding) -> TreeSearch:
    estimator, epsilon = estimator_for(options, decoding), options.epsilon or 0
    return TreeSearch(
        estimator, epsilon, options.distance, options.seed, options.floor, model.end_tokens
    )


def score_sequences(
    model: Model, sequences: Sequences, options: RunOptions, journal: Journal, *, progress: bool
) -> Scores:
    prompts = sequences.prompts
    others = [name for name in options.metric if name != EXTRACTION]
    metrics = metrics_for(options)
    forward = forward_for(model, prompts, options)
    launch = launch_record(forward)
    journal = replace(journal, launch=launch).within(prompts.store.fingerprint)
    stage = functools.partial(run_stage, forward=forward, journal=journal, progress=progress)

    def checked(index: int, scores: np.ndarray) -> np.ndarray:
        if np.isnan(scores).any():
            name = sequences.ids[np.argwhere(prompts.indices == index)[0, 0]]
            raise JaxmemError(f"the model gave NaN for id {name!r}; are its weights damaged?")
        return scores

    def verbatim(forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
        for index, log_probs in score_tokens(
            forward,
            prompts.store,
            metrics.decodings,
            indices,
            every_token=options.per_token,
            early_exit=metrics.early_exit,
            batch_size=options.batch_size,
            shortest=prompts.shortest,
        ):
            # The journal gets no token's own score unasked: those would spell out the text.
            log_probs, lengths = log_probs.take(metrics.sources, axis=1), prompts.lengths[index]
            scores = metrics.score(checked(index, log_probs)[-lengths.max() :], lengths)
            yield index, np.concatenate([scores, log_probs]) if options.per_token else scores

    values, per_token = np.zeros((*prompts.lengths.shape, len(metrics.sources))), {}
    by_metric = {name: values[..., columns] for name, columns in metrics.columns.items()}
    log_q, count = by_metric.pop(EXTRACTION), prompts.lengths.shape[1]
    # The trees are set up first, so that a request that cannot be met fails before any scoring.
    trees = list(_trees(model, forward, prompts, log_q, options))
    name, indices = ", ".join(["verbatim", *others]), np.arange(len(values))
    with closing(stage(name, verbatim, indices=indices)) as scored:
        for index, entry in scored:
            values[index] = entry[:count]
            if options.per_token:
                per_token[index] = entry[count:]

    near = None
    if options.epsilon is not None:
        near = np.tile(log_q[..., None, None], (4, options.epsilon + 1))
        near[..., -1, :] = -np.inf  # an exact score has no error
        for column, name, indices, walk in trees:
            with closing(stage(name, walk, indices=indices)) as walked:
                for index, scores in walked:
                    near[index, *column] = checked(index, scores)

    found = PromptScores(log_q, by_metric, per_token, near)
    decode = model.tokenizer.decode if sequences.tokenised else None
    record = provenance(model, sequences.data, sequences.tokenised, options)
    record.update(launch)
    if journal.earlier_launches:
        record["earlier_launches"] = journal.earlier_launches
    return Scores(TableRows(sequences, options).scored(found, decode), record)


def _trees(
    model: Model, forward: Forward, prompts: Prompts, log_q: np.ndarray, options: RunOptions
) -> Iterator[tuple[tuple[int, int], str, np.ndarray, Compute]]:
    """A stage for each suffix length and decoding. At ε = 0 the verbatim score is the answer."""

    def walk(length: int, place: int, forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
        decoding, suffixes = options.decodings[place], prompts.lengths[:, length]
        search, size = search_for(model, options, decoding), options.batch_size
        walks = walk_trees(forward, prompts.store, suffixes, decoding, search, size, indices)
        return ((index, each.scores(log_q[index, length, place])) for index, each in walks)

    for length, suffixes in enumerate(prompts.lengths.T if options.epsilon else ()):
        for place, decoding in enumerate(options.decodings if suffixes.any() else ()):
            compute, indices = functools.partial(walk, length, place), np.flatnonzero(suffixes)
            compute(forward, indices)  # only checks, until it is iterated
            name = f"{decoding.name}, {suffixes.max()} tokens, ε = {options.epsilon}"
            if options.estimator == "unbiased":
                name += f", {options.replicates} replicates"
            yield (length, place), f"{name} ({length + 1})" if length else name, indices, compute
