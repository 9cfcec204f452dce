"""The groups into which `group_by` sorts the rows."""

import hashlib
import json

from jaxmem.core.columns import KIND, REPETITIONS
from jaxmem.core.errors import JaxmemError
from jaxmem.text.columns import column_advice, fold
from jaxmem.text.records import Record
from jaxmem.text.source import Source

MOST_GROUPS = 1000


class Labels:
    """Collects the user's column, which only some rows may have."""

    def __init__(self, source: Source, column: str):
        self._source, self._column = source, column
        self._by_row: dict[int, str] = {}

    def note(self, record: Record) -> None:
        if record.label is not None:
            self._by_row[record.row] = record.label

    def of(self, rows: list[int]) -> list[str] | None:
        """None if no row has the column."""
        name = self._source.name
        if fold(self._column) in map(fold, self._source.content_columns):
            raise JaxmemError(f"{name}: group_by={self._column} would put its texts in the results")
        if len(set(self._by_row.values())) > MOST_GROUPS:
            raise JaxmemError(
                f"{name}: {self._column!r} has over {MOST_GROUPS:,} values to group by"
            )
        return [self._by_row.get(row, "") for row in rows] if self._by_row else None

    def missing(self) -> JaxmemError:
        columns = self._source.columns
        advice = f". {column_advice(columns.available, 'group_by')}" if columns else ""
        return JaxmemError(
            f"{self._source.name}: no column named {self._column!r} to group by (target supplies "
            f"{KIND!r}, and training_corpus {REPETITIONS!r}){advice}"
        )

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self._by_row).encode()).hexdigest()
