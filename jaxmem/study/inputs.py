"""Refuses options that none of the inputs can use."""

from collections.abc import Sequence
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import Changes, Options
from jaxmem.core.layout import Format, Layout
from jaxmem.core.options import InputOptions, Settings
from jaxmem.core.provenance import DataRecord
from jaxmem.study.notices import announce
from jaxmem.text.documents import path_of
from jaxmem.text.files import find_files
from jaxmem.text.formats import check_fits_all
from jaxmem.text.source import files_of
from jaxmem.text.splitting import TEXTS


def review_inputs(
    inputs: Sequence[tuple[str, DataRecord, bool]],
    options: InputOptions,
    progress: bool = False,
    are_all: bool = True,
) -> None:
    """Takes the role of each new input, its description, and whether it was tokenised.

    Unless these `are_all`, a finished run's settings have to be repeated, used or not.
    """
    described = [data for _, data, _ in inputs]
    if described:
        check_layout_used(options.layout, described)
    if are_all:
        _check_cuts_used(Settings.recorded(options.settings()), described)
        if options.bos == "always" and not any(tokenised for _, _, tokenised in inputs):
            raise JaxmemError("bos=always is for texts: token ids are scored as they are")
    for role, data, _ in inputs:
        announce(role, data, progress)


def check_format_fits(format: Format, inputs: Sequence[Any]) -> None:
    """Before they are read, since a misread file would fail with another cause, or not at all."""
    if format == "auto":
        return
    halves = [half for data in inputs for half in files_of(data)]
    check_fits_all(format, [find_files(path)[1] for path in map(path_of, halves) if path])


def check_as_recorded(options: Options, runs: Sequence[Settings]) -> None:
    """Where every input is a finished run, nothing is read or drawn again."""
    for name, value in options.settings(Changes.ROWS).items():
        recorded = [getattr(each, name) for each in runs]
        if options.has(name) and value not in recorded:
            raise JaxmemError(
                f"{name} has no effect on finished runs: it was {recorded[0]}, and is {value} here"
            )


def check_layout_used(layout: Layout, inputs: list[DataRecord], corpus: bool = False) -> None:
    """Candidates may be a table and controls a folder of texts, so one input is enough."""
    halves = [data["suffixes"] for data in inputs if "suffixes" in data]
    if layout.format != "auto" and not any(data["path"] for data in inputs + halves):
        flag = "corpus_format" if corpus else "format"
        raise JaxmemError(f"{flag} is for files, and the rows were given in Python")
    candidates = {
        "corpus_column" if corpus else "text_column": (layout.text_column, inputs + halves),
        "prefix_column": (layout.prefix_column, inputs),
        "suffix_column": (layout.suffix_column, halves or inputs),
    }
    for flag, (column, readers) in candidates.items():
        if column and not any(data.get("columns") for data in readers):
            name, format = readers[0]["path"] or "the data", readers[0].get("format")
            how = f", read as {format}," if format else ""
            raise JaxmemError(f"{flag} names a column, but {name}{how} has no columns")


def _check_cuts_used(options: Settings, inputs: list[DataRecord]) -> None:
    usual = Settings()
    are_pairs = all(data.get("form", TEXTS) != TEXTS for data in inputs)
    if options.suffix != usual.suffix and (are_pairs or options.target):
        raise JaxmemError("suffix has no effect here: a pair, a reply or a target is scored whole")
    if are_pairs and len(options.prefixes) == 1 and options.prefix != usual.prefix:
        raise JaxmemError("one prefix length has no effect here: each row has its own prefix")
