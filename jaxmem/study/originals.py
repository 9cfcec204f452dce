"""A run's text, from its original files. Only a file with the recorded fingerprint will do."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from jaxmem.core.columns import KIND, LABEL, REPETITIONS
from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import Layout
from jaxmem.core.provenance import DataRecord
from jaxmem.results.scores import Scores
from jaxmem.text.conversations import Conversation
from jaxmem.text.documents import Document
from jaxmem.text.labels import Labels
from jaxmem.text.membership import Membership
from jaxmem.text.records import Record
from jaxmem.text.source import Labelled, Paired, Source

Found = TypeVar("Found")

_PREFIX_CHARACTERS = 200


def original_document(scores: Scores, files: Sequence[Any]) -> Document:
    def read(file: Any, layout: Layout) -> tuple[Document, DataRecord]:
        document = Document.read(file, layout, "")
        return document, document.describe()

    return _read_as_recorded(scores, files, read)


def with_text(scores: Scores, files: Sequence[Any]) -> Scores:
    """Adds each row's suffix, and the characters before it."""
    table = scores.table
    if "suffix_text" in table.column_names or table["start"].null_count == len(table):
        return scores
    spans: dict[int, list[tuple[int, int, int]]] = {}
    for place, row in enumerate(table.select(["row", "start", "end"]).to_pylist()):
        if row["start"] is not None:
            spans.setdefault(row["row"], []).append((place, row["start"], row["end"]))

    def read(file: Any, layout: Layout) -> tuple[list[list[str | None]], DataRecord]:
        source = Source(file, layout)
        prefixes: list[str | None] = [None] * len(table)
        suffixes = prefixes.copy()
        for record in source:
            text = _text(record)
            for place, start, end in spans.get(record.row, ()):
                prefixes[place] = text[max(start - _PREFIX_CHARACTERS, 0) : start]
                suffixes[place] = text[start:end]
        return [prefixes, suffixes], source.describe()

    before, texts = (pa.array(each, pa.string()) for each in _read_as_recorded(scores, files, read))
    return scores.with_columns(prefix_text=before, suffix_text=texts)


def _text(record: Record) -> str:
    """What a run's character offsets refer to."""
    if isinstance(record.content, Conversation):
        return "".join(record.content.replies[-1:])
    return "".join(part for part in record.parts if isinstance(part, str))


def regrouped(
    scores: Scores, group_by: str | None, files: Sequence[Any], counts: bool = False
) -> Scores:
    """Groups a run's rows by a column that it has or will get, or else by one of its original."""
    if group_by == scores.options.group_by and (not group_by or scores.labels):
        return scores
    table, data = scores.without(LABEL), scores.data.copy()
    data.pop("labels", None)
    is_counted = counts and group_by == REPETITIONS
    if group_by and not is_counted and group_by not in {KIND, REPETITIONS} & {*table.column_names}:

        def read(file: Any, layout: Layout) -> tuple[Labels, DataRecord]:
            source = Source(file, layout, group_by)
            labels = Labels(source, group_by)
            for record in source:
                labels.note(record)
            return labels, source.describe()

        labels = _read_as_recorded(scores, files, read)
        if (values := labels.of(table["row"].to_pylist())) is None:
            raise labels.missing()
        table = table.append_column(LABEL, pa.array(values, pa.string()))
        data["labels"] = labels.fingerprint
    return Scores(table, scores.provenance | {"data": data}).revised(group_by=group_by)


def _read_as_recorded(
    scores: Scores, files: Sequence[Any], read: Callable[[Any, Layout], tuple[Found, DataRecord]]
) -> Found:
    try:
        return find_original(scores, files, lambda file: read(file, scores.options.layout))
    except JaxmemError:
        if "format" not in scores.data:  # jaxmem 0.2.0 read HTML, .jl and the like as plain text
            with contextlib.suppress(JaxmemError):
                return find_original(scores, files, lambda file: read(file, Layout("text")))
        raise


def possible_files(data: DataRecord, files: Sequence[Any]) -> list[Any]:
    """The files that were given, and then the one that was recorded."""
    found = [*files, data["location"]] if data["location"] else list(files)
    if "suffixes" in data:
        pairs = itertools.product(found, possible_files(data["suffixes"], files))
        found = [Paired(first, second) for first, second in pairs]
    if "membership" in data:
        found = [Labelled(each, Membership(**data["membership"])) for each in found]
    return found


def find_original(
    scores: Scores, files: Sequence[Any], read: Callable[[Any], tuple[Found, DataRecord]]
) -> Found:
    faults = []
    for file in possible_files(scores.data, files):
        try:
            found, described = read(file)
        except (JaxmemError, OSError) as error:
            faults.append(str(error))
            continue
        if described["fingerprint"] == scores.data["fingerprint"]:
            return found
        faults.append(f"{described['path'] or 'the text given'} has another fingerprint")
    reason = "; ".join(dict.fromkeys(faults)) or "it was not a file"
    raise JaxmemError(f"a run holds no text, and its original cannot be read ({reason})")
