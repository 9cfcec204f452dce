"""The prompt rule that needs the weights: a gradient search for each distinct suffix."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from jaxmem.core.options import ScoreOptions
from jaxmem.models.forward import Forward
from jaxmem.models.model import Model
from jaxmem.runs.journal import Entry, Journal
from jaxmem.runs.provenance import launch_record
from jaxmem.scoring.loss import gradient_precision
from jaxmem.search.prompts import check_searchable, find_prompts
from jaxmem.study.stage import run_stage
from jaxmem.text.prompts import Prompts, PromptsBuilder
from jaxmem.text.sequences import Sequences
from jaxmem.text.store import Split, TokenStore


def searched_prompts(
    model: Model, sequences: Sequences, options: ScoreOptions, journal: Journal, *, progress: bool
) -> Prompts:
    """One prompt or none for each sequence and suffix length. They have yet to be scored."""
    check_searchable(model)
    targets = TokenStore()
    wanted = [
        [targets.add(split.cut(length).bare) if length else None for length in lengths]
        for split, lengths in zip(sequences.store, sequences.lengths, strict=True)
    ]

    def search(forward: Forward, indices: np.ndarray) -> Iterator[Entry]:
        for index, prompt in find_prompts(model, targets, indices, options, forward.halvings):
            yield index, _veiled(prompt, targets[index])

    forward = model.forward(gradient_precision(model.mesh, options.precision).value)
    indices = np.arange(len(targets))
    journal = replace(journal, launch=launch_record(forward)).within(targets.fingerprint)
    with closing(run_stage("search", search, forward, indices, journal, progress=progress)) as done:
        found = dict(done)

    def prompted(index: int | None) -> Split | None:
        if index is None or not len(found[index]):
            return None
        prompt = _veiled(found[index], target := targets[index])
        return Split(np.concatenate([prompt, target.tokens]), len(prompt))

    builder = PromptsBuilder()
    for index in sequences.indices.tolist():
        builder.add([list(map(prompted, wanted[index]))])
    return replace(builder.build(), searched=True)


def _veiled(prompt: np.ndarray, target: Split) -> np.ndarray:
    """Its own inverse. A prompt generates its target, so the journal must not hold it plainly."""
    rng = np.random.default_rng(list(target.digest(b"veil")))
    return prompt.astype(np.int32) ^ rng.integers(1 << 31, size=len(prompt), dtype=np.int32)
