"""Prepared sequences to their scores: the one path that every command takes."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxmem.core.options import NearOptions, RunOptions
from jaxmem.metrics import EXTRACTION, metrics_for
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.provenance import launch_record, provenance
from jaxmem.runs.table import PromptScores, TableRows
from jaxmem.scoring.near.estimators import estimator_for
from jaxmem.scoring.near.request import TreeRequest
from jaxmem.scoring.near.walk import TreeSearch
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.scoring.verbatim import score_tokens
from jaxmem.study.entries import Entries
from jaxmem.study.precision import forward_for, verbatim_request
from jaxmem.study.stage import PartEntry, run_parts
from jaxmem.text.prompts import Prompts
from jaxmem.text.sequences import Sequences


class _Tree(NamedTuple):
    length: int  # a place among the run's suffix lengths
    decoding: int  # and among its decodings
    name: str  # in the journal


def search_for(model: Model, options: NearOptions) -> TreeSearch:
    estimator, epsilon = estimator_for(options), options.epsilon or 0
    return TreeSearch(
        estimator, epsilon, options.distance, options.seed, options.floor, model.end_tokens
    )


def score_sequences(
    model: Model,
    sequences: Sequences,
    options: RunOptions,
    journal: Journal,
    reference_losses: np.ndarray | None = None,
    *,
    progress: bool,
) -> Scores:
    """`reference_losses` are by prompt and suffix length, if a metric needs them."""
    prompts, metrics = sequences.prompts, metrics_for(options)
    request = verbatim_request(prompts, metrics, options)
    forward = forward_for(model, request, options)
    launch = launch_record(forward)
    journal = replace(journal, launch=launch).within(prompts.store.fingerprint)
    trees = _trees(prompts, options)
    entries = Entries(model, sequences, metrics, reference_losses, options.per_token)

    def verbatim(forward: Forward, left: np.ndarray) -> Iterator[PartEntry]:
        for index, log_probs in score_tokens(forward, request, np.flatnonzero(left)):
            yield index, 0, entries.of(index, log_probs)

    def with_trees(forward: Forward, left: np.ndarray) -> Iterator[PartEntry]:
        """One pass over each prefix serves the verbatim score and all the trees."""
        wanted = TreeRequest(
            prompts.store,
            search_for(model, options),
            tuple(options.decodings[tree.decoding] for tree in trees),
            suffixes * left[:, 1:],
            scored=request.decodings,
            every_token=request.every_token,
            early_exit=request.can_exit,
        )
        indices = np.flatnonzero(left.any(1))
        for index, walked in walk_trees(forward, wanted, indices, options.batch_size):
            scores = entries.of(index, walked.log_probs)
            if left[index, 0]:
                yield index, 0, scores
            for place, walk in walked.walks.items():
                tree = trees[place]
                yield index, 1 + place, walk.scores(scores[tree.length, tree.decoding])

    values, per_token = np.zeros((*prompts.lengths.shape, len(metrics.sources))), {}
    by_metric = {name: values[..., columns] for name, columns in metrics.columns.items()}
    log_q, count = by_metric.pop(EXTRACTION), prompts.lengths.shape[1]
    near = None if options.epsilon is None else np.zeros((*log_q.shape, 4, options.epsilon + 1))

    names = [", ".join(["verbatim", *by_metric]), *(tree.name for tree in trees)]
    suffixes = prompts.lengths[:, [tree.length for tree in trees]]
    wanted = np.column_stack([np.ones(len(values), bool), suffixes > 0])
    compute, title = (with_trees, f"ε = {options.epsilon}") if trees else (verbatim, None)
    results = run_parts(names, compute, forward, wanted, journal, progress=progress, title=title)
    with closing(results):
        for index, part, result in results:
            if part == 0:
                values[index] = result[:count]
                if options.per_token:
                    per_token[index] = result[count:]
            elif near is not None:
                tree = trees[part - 1]
                near[index, tree.length, tree.decoding] = entries.checked(index, result)
    if near is not None and not trees:  # the verbatim score is the answer, and has no error
        near[..., :-1, :], near[..., -1, :] = log_q[..., None, None], -np.inf

    found = PromptScores(log_q, by_metric, per_token, near)
    decode = model.tokenizer.decode if sequences.tokenised else None
    record = provenance(model, sequences.data, sequences.tokenised, options)
    record.update(launch)
    record["device"] = launch_record(forward)["device"]  # a screen's margin may have grown
    if journal.earlier_launches:
        record["earlier_launches"] = journal.earlier_launches
    return Scores(TableRows(sequences, options).scored(found, decode), record)


def _trees(prompts: Prompts, options: RunOptions) -> list[_Tree]:
    """One for each suffix length and decoding. At ε = 0 there are none."""
    trees = []
    for length, suffixes in enumerate(prompts.lengths.T if options.epsilon else ()):
        for place, decoding in enumerate(options.decodings if suffixes.any() else ()):
            name = f"{decoding.name}, {suffixes.max()} tokens, ε = {options.epsilon}"
            if options.estimator == "unbiased":
                name += f", {options.replicates} replicates"
            trees.append(_Tree(length, place, f"{name} ({length + 1})" if length else name))
    return trees
