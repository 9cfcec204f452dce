"""Sorts a table's rows into the groups that `group_by` names."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxmem.core.columns import LABEL, REPETITIONS
from jaxmem.core.errors import JaxmemError

NO_LABEL = "(none)"

_MOST_COUNTS = 10  # more distinct counts of repetitions go in bins, as in Hayes et al.'s Figure 6
_BINS = (0, 1, 6, 11, 51, 101, 501, 1001)


class Grouping(NamedTuple):
    labels: list[str]  # in the order in which they are shown
    codes: np.ndarray  # each row's place in that list
    column: str | None = None

    def code(self, label: Any) -> int:
        if str(label) not in self.labels:
            known = ", ".join(map(repr, self.labels[:20])) or "none, without group_by"
            raise JaxmemError(f"no group {label!r}; there are: {known}")
        return self.labels.index(str(label))


def grouping(table: pa.Table, group_by: str | None) -> Grouping:
    """The user's own column comes before one of the same name that jaxmem supplies."""
    column = LABEL if LABEL in table.column_names else group_by
    if not group_by or column not in table.column_names:
        return Grouping([], np.zeros(0, int))
    encoded = table[column].combine_chunks().dictionary_encode()
    values = encoded.dictionary.to_pylist()
    binned = column == REPETITIONS and len(values) > _MOST_COUNTS
    names = {v: _bin(v) if binned else str(v) or NO_LABEL for v in sorted(values, key=_order)}
    labels = list(dict.fromkeys(names.values()))
    places = np.array([labels.index(names[value]) for value in values], int)
    return Grouping(labels, places[encoded.indices.to_numpy()], column)


def _order(value: str | int) -> tuple[bool, float, str]:
    """Numbers by size, then names, then the rows that have neither."""
    try:
        number = float(value)
    except ValueError:
        number = math.inf
    return value == "", math.inf if math.isnan(number) else number, str(value)


def _bin(count: int) -> str:
    for low, high in itertools.pairwise(_BINS):
        if count < high:
            return f"{low}–{high - 1}" if low else "0"
    return f"over {_BINS[-1] - 1:,}"
