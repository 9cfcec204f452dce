"""The texts whose scores changed most from one run to another, as by an unlearning."""

from typing import Any, NamedTuple

import numpy as np

from jaxmem.results.differences import common_rows, pairing_key
from jaxmem.results.groups import Group, Selection
from jaxmem.results.metrics import measures_of, metrics_of

MOST_CHANGED = 20


class ChangedText(NamedTuple):
    id: str
    row: int  # of the input, from 0
    start: int | None  # the suffix's characters
    end: int | None
    group: str | None
    before: float  # the metric's value, or log q
    after: float
    text: dict[str, Any]  # `prefix_text` and `suffix_text`, if the run holds them


class ChangedTexts(NamedTuple):
    metric: str
    measure: str
    compared: int  # distinct sequences in both runs
    rose: int
    fell: int
    texts: list[ChangedText]  # the largest change first

    def to_dict(self) -> dict[str, Any]:
        """Without any text."""
        listed = [{k: v for k, v in each._asdict().items() if k != "text"} for each in self.texts]
        return self._asdict() | {"texts": listed}


def changed_texts(first: Group, second: Group) -> ChangedTexts | None:
    """By the first run's first score that the second has too, on the same sequences."""
    if first.scores.is_census:  # overlapping windows would fill the list with one passage
        return None
    theirs = {
        pairing_key(second.scores, measure, metric): measure
        for metric in metrics_of(second.scores.options)
        for measure in measures_of(second.scores, metric)
    }
    for metric in metrics_of(first.scores.options):
        for measure in measures_of(first.scores, metric):
            if (other := theirs.get(pairing_key(first.scores, measure, metric))) is None:
                continue
            before, after = common_rows(
                first.select(measure, metric, as_scored=True).distinct(),
                second.select(other, metric, as_scored=True),
            )
            if len(before.places):
                return _ranked(before, after, metric, measure.label(metric))
    return None


def _ranked(before: Selection, after: Selection, metric: str, label: str) -> ChangedTexts:
    both = np.array([before.log_q, after.log_q])
    # Zero stands just under the least score, or 1e-60 to zero would outrank 0.9 to 1e-30.
    floor = both[np.isfinite(both)].min(initial=0) - 1
    change = np.diff(both.clip(floor), axis=0)[0]
    order = np.argsort(-np.abs(change), kind="stable")[
        : min(MOST_CHANGED, np.count_nonzero(change))
    ]
    labels, codes, _ = before.scores.grouping
    rows = before.scores.table.take(before.places[order]).to_pylist()
    texts = [
        ChangedText(
            **{name: row[name] for name in ("id", "row", "start", "end")},
            group=labels[codes[before.places[place]]] if labels else None,
            before=float(both[0, place]),
            after=float(both[1, place]),
            text={name: row[name] for name in ("prefix_text", "suffix_text") if name in row},
        )
        for place, row in zip(order, rows, strict=True)
    ]
    return ChangedTexts(
        metric, label, len(change), int((change > 0).sum()), int((change < 0).sum()), texts
    )
