"""`jaxmem.calibrate`."""

import dataclasses
import os
from typing import Any

import numpy as np

from jaxmem.api.resume import resuming
from jaxmem.api.study import Member, Study
from jaxmem.errors import JaxmemError
from jaxmem.options import CalibrateOptions, check_corpus_options
from jaxmem.results.calibration import Calibration
from jaxmem.runs.plan import plan_of
from jaxmem.stats.blind import FOLDS, blind_baseline
from jaxmem.text.labels import REPETITIONS
from jaxmem.text.lists import CANDIDATE, CONTROL, read_exclusions
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data
from jaxmem.text.splitting import split_rows

_MOST_CLASSIFIED = 2000  # documents of each group


def calibrate(
    model: Any,
    data: Any,
    controls: Any,
    *,
    exclude: Data | None = None,
    training_corpus: Data | None = None,
    revision: str | None = None,
    out: str | os.PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> Calibration:
    """Tests whether candidates score higher than matched text that the model never saw.

    Args:
        model: as for `score`. It may be None if both groups are finished runs.
        data: the candidates: anything that `score` reads, or a finished run or its folder.
        controls: known non-members, chosen in the same way, in any of those forms.
        exclude: a table, or mappings, of an `id` and a `reason` for each control to remove.
        training_corpus: texts in which a near-duplicate removes a control. With
            `group_by="repetitions"`, the candidates' suffixes are also counted in them.
        **options: the fields of `CalibrateOptions`. The other arguments are those of `score`.
    """
    check_corpus_options(options, training_corpus)
    counted = [] if training_corpus is None else [REPETITIONS]

    def split(data: Any, role: str, language: Language, options: CalibrateOptions) -> Sequences:
        if role == CONTROL:  # they need not have the candidates' column
            options = dataclasses.replace(options, group_by=None)
        return split_rows(data, language, options, counted)

    members = [Member(CANDIDATE, data), Member(CONTROL, controls)]
    study = Study(model, revision, members, CalibrateOptions, options, split)
    exclusions = read_exclusions(exclude)
    with resuming(out) as launch:
        study.prepare(exclusions, training_corpus, progress)
        if finished := launch.begin(plan_of(Calibration.command, study.subjects)):
            return finished
        tested, against = study.run(launch.journal, progress)
        return launch.save(
            Calibration(tested, against, study.options.alpha, _blind_baseline(study))
        )


def _blind_baseline(study: Study) -> dict[str, Any]:
    try:
        groups = [study.sequences(member) for member in study.members]
    except JaxmemError as error:
        return {"unavailable": str(error)}
    drawn = map(_one_for_each_document, groups)
    if (baseline := blind_baseline(*drawn)) is None:
        return {"unavailable": f"it needs {FOLDS} distinct sequences in each group"}
    return baseline._asdict()


def _one_for_each_document(sequences: Sequences) -> list[np.ndarray]:
    """With several, the classifier would learn to know documents, and not groups."""
    indices = list(dict(zip(sequences.ids, sequences.indices, strict=True)).values())
    drawn = np.random.default_rng(0).permutation(indices)[:_MOST_CLASSIFIED]
    return [sequences.spool[index].tokens for index in drawn]
