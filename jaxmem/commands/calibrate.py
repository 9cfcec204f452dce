"""`jaxmem.calibrate`."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from jaxmem.core.options import CalibrateOptions, check_corpus_options
from jaxmem.report.support import calibration_support
from jaxmem.results.calibration import Calibration
from jaxmem.runs.plan import plan_of
from jaxmem.study.matching import Matching, check_overlap
from jaxmem.study.resume import resuming
from jaxmem.study.study import Member, Study, members_of
from jaxmem.text.labels import REPETITIONS
from jaxmem.text.lists import CANDIDATE, CONTROL, read_exclusions
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data, paired
from jaxmem.text.splitting import split_rows


def calibrate(
    model: Any,
    data: Any,
    controls: Any,
    *,
    suffixes: Data | None = None,
    control_suffixes: Data | None = None,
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
        suffixes, control_suffixes: one for each row of `data` or of `controls`, which then holds
            the prefixes.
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

    inputs: tuple[Any, ...] = data, suffixes, controls, control_suffixes
    if exclusions := read_exclusions(exclude):  # an id that is not scored is looked up again
        inputs = tuple(list(each) if isinstance(each, Iterator) else each for each in inputs)
    data, controls = paired(*inputs[:2]), paired(*inputs[2:])
    members = [*members_of(CANDIDATE, data), *members_of(CONTROL, controls)]
    study = Study(model, revision, members, CalibrateOptions, options, split)
    with resuming(out) as launch:
        study.prepare(exclusions, training_corpus, progress)
        alpha, groups = study.options.alpha, list(map(study.unscored, members))
        matching = Matching(
            groups, lambda: list(map(study.sequences, members)), _common_run(*members)
        )
        unscored = matching.calibration(groups, alpha)
        check_overlap(unscored)
        calibration_support(unscored).announce(progress)
        if finished := launch.begin(plan_of(Calibration.command, study.subjects)):
            return finished
        return launch.save(matching.calibration(study.run(launch.journal, progress), alpha))


def _common_run(candidates: Member, controls: Member) -> Calibration | None:
    """The calibration that both groups come from, if they do."""
    first, second = candidates.run, controls.run
    if not (isinstance(first, Calibration) and isinstance(second, Calibration)):
        return None
    pairs = zip(first.groups, second.groups, strict=True)
    is_same = all(a.scores.table["hash"] == b.scores.table["hash"] for a, b in pairs)
    return first if is_same else None
