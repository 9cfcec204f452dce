"""`jaxmem score`."""

import functools
from dataclasses import KW_ONLY, dataclass, field, replace

from jaxmem.commands.command import Command, described_fields, showing, takes
from jaxmem.core.columns import REPETITIONS
from jaxmem.core.fields import argument, required
from jaxmem.results.scores import Scores
from jaxmem.runs.run import running
from jaxmem.study.arguments import ANY_ROWS, SUFFIXES, RowsCall
from jaxmem.study.pending import Input, NewRows
from jaxmem.study.study import Study, checked_call
from jaxmem.text.lists import Exclusions
from jaxmem.text.source import Data, paired


@dataclass
class ScoreCall(RowsCall):
    subject = "score"
    data: Data = field(metadata=required(ANY_ROWS))
    _: KW_ONLY
    suffixes: Data | None = argument(SUFFIXES)


@takes(ScoreCall, checked=False)
def score(call: ScoreCall) -> Scores:
    """The probability that the model continues each prefix with its suffix.

    Returns `Scores`, which has each sequence's score and the extraction rates.

    With `training_corpus`, the rates are also given by repetitions, unless `group_by` names
    another column.

    Example:
        >>> texts = ["Permission is hereby granted, free of charge, to any person obtaining a copy"]
        >>> scores = jaxmem.score("EleutherAI/pythia-70m", texts, prefix=8, suffix=6)
        >>> scores.rate(n=10_000, p=0.9)
        100.00% (2.50% to 100.00%; 1 of 1)
    """
    inputs = [Input("data", paired(call.data, call.suffixes))]
    call = checked_call(call, inputs)
    if counts := call.training_corpus is not None:
        call = replace(call, group_by=call.group_by or REPETITIONS)
    read = functools.partial(NewRows, options=call, counts=counts)
    with running(call.out) as run:
        study = Study(call, inputs, read, Exclusions(), counts=counts)
        return run.complete(
            study.request(Scores.command),
            lambda journal: next(study.scored(journal)).scores,
            Scores.open,
        )


COMMAND = Command(
    showing(score),
    "Score texts, and report their (n, p)-discoverable extraction rates.",
    described_fields(ScoreCall),
    required=("model", "data", "out"),
)
