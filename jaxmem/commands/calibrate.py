"""`jaxmem calibrate`."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from jaxmem.commands.command import Command, described_fields, showing, takes
from jaxmem.core.columns import CANDIDATE, CONTROL, REPETITIONS
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import argument, required
from jaxmem.core.options import VerdictOptions
from jaxmem.report.support import calibration_support
from jaxmem.results.calibration import Calibration
from jaxmem.results.opening import as_run
from jaxmem.results.result import RunResult
from jaxmem.runs.run import running
from jaxmem.study.arguments import EXCLUDE, SUFFIXES, RowsCall, rereadable
from jaxmem.study.comparability import check_same_verdict_metric
from jaxmem.study.matching import Matching, check_overlap
from jaxmem.study.pending import Input, NewRows, inputs_of
from jaxmem.study.study import Study, checked_call
from jaxmem.text.lists import read_exclusions
from jaxmem.text.membership import Membership
from jaxmem.text.source import Data, Labelled, paired


@dataclass
class CalibrateCall(VerdictOptions, RowsCall):
    subject = "calibrate"
    data: Data | RunResult = field(
        metadata=required("The candidates: anything that score reads, or a finished run.")
    )
    controls: Data | RunResult | None = argument(
        "Known non-members, chosen in the same way, in any of those forms."
    )
    _: KW_ONLY
    label_column: str | None = argument(
        "In place of controls: the column that says which rows of the data are members (1, true or "
        "member) and which are not (0, false or non-member)."
    )
    member_label: str | int | None = argument(
        "The members' value in that column, if it is another."
    )
    suffixes: Data | None = argument(SUFFIXES)
    control_suffixes: Data | None = argument("As suffixes, for the controls.")
    exclude: Data | None = argument(EXCLUDE)

    def check(self) -> None:
        super().check()
        self.check_groups()

    def check_groups(self) -> None:
        if not self.label_column:
            if self.controls is None:
                raise JaxmemError("calibrate needs controls, or a label_column in the data")
            if self.member_label is not None:
                raise JaxmemError("member_label needs label_column")
        elif self.controls is not None or self.control_suffixes is not None:
            raise JaxmemError("label_column takes the controls from the data, so give no others")


@takes(CalibrateCall, checked=False)
def calibrate(call: CalibrateCall) -> Calibration:
    """Tests whether candidates score higher than matched text that the model never saw.

    If both groups are finished runs, the model may be None and the settings left out.
    Repetitions in `training_corpus` are counted only with `group_by="repetitions"`.

    Example:
        >>> model, files = "EleutherAI/pythia-70m", ["candidates.jsonl", "controls.jsonl"]
        >>> result = jaxmem.calibrate(model, *files, prefix=16, suffix=8, alpha=0.05)
        >>> round(result.rate(), 1)
        0.3
    """
    call.check_groups()
    exclusions = read_exclusions(call.exclude)
    inputs = _inputs(call, are_read_again=bool(exclusions or call.label_column))
    call = checked_call(call, inputs)
    check_same_verdict_metric(call, inputs)
    counts = call.training_corpus is not None and call.group_by == REPETITIONS
    read = functools.partial(NewRows, options=call, counts=counts)
    with running(call.out) as run:
        study = Study(call, inputs, read, exclusions, counts=counts)
        groups = study.unscored()
        matching = Matching(
            groups, lambda: [each.sequences() for each in study.pending], _common_run(*inputs)
        )
        unscored = matching.calibration(groups, call.alpha)
        check_overlap(unscored)
        calibration_support(unscored).announce(call.progress)
        return run.complete(
            study.request(Calibration.command),
            lambda journal: matching.calibration(list(study.scored(journal)), call.alpha),
            Calibration.open,
        )


def _inputs(call: CalibrateCall, *, are_read_again: bool) -> list[Input]:
    """Labelled data is read for each group, and any data to look up an id that is not scored."""
    given: Sequence[Any] = call.data, call.suffixes, call.controls, call.control_suffixes
    if are_read_again:
        given = list(map(rereadable, given))
    data, controls = paired(*given[:2]), paired(*given[2:])
    if call.label_column:
        if as_run(data):
            raise JaxmemError("label_column is for a table, and a finished run has its own groups")
        value = None if call.member_label is None else str(call.member_label)
        members, others = (Membership(call.label_column, value, side) for side in (True, False))
        data, controls = Labelled(data, members), Labelled(data, others)
    return [*inputs_of(CANDIDATE, data), *inputs_of(CONTROL, controls)]


def _common_run(candidates: Input, controls: Input) -> Calibration | None:
    """The calibration that both groups come from, if they do."""
    first, second = candidates.run, controls.run
    if not (isinstance(first, Calibration) and isinstance(second, Calibration)):
        return None
    pairs = zip(first.groups, second.groups, strict=True)
    is_same = all(a.scores.table["hash"] == b.scores.table["hash"] for a, b in pairs)
    return first if is_same else None


COMMAND = Command(
    showing(calibrate),
    "Test texts against matched ones that the model never saw.",
    described_fields(CalibrateCall),
    required=("data", "out"),
)
