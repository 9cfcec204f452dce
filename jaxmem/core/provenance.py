"""What a run records so that someone else can repeat it, as `summary.json` has it."""

from typing import Any, Literal, NotRequired, TypedDict


class ModelRecord(TypedDict):
    name: str
    revision: str | None
    fingerprint: str  # of the weights
    commit: NotRequired[str | None]
    config: NotRequired[dict[str, Any]]


class TokenizerRecord(TypedDict):
    fingerprint: str
    bos_added: NotRequired[int | None]


class DataRecord(TypedDict, total=False):
    """Which entries it has depends on the kind of input, and on the version that stored it."""

    path: str | None  # as it was given
    location: str | None  # the same, made absolute
    format: str | None
    files: int
    columns: list[str] | None
    fingerprint: str
    unit: Literal["text", "pair", "window"]
    considered: int  # sequences, with those that were too short
    # Of rows:
    rows: int
    empty: int
    too_short: int
    drawn: int
    rows_without_target: int
    form: str
    suffixes: "DataRecord"
    labels: str  # the fingerprint of the group_by column
    chat_template: str  # its fingerprint
    templated_ids: bool
    # Of a document:
    name: str
    characters: int
    dropped: list[dict[str, Any]]
    chapters: list[list[Any]]
    unspaced: str  # a fingerprint that ignores white space
    sampled: bool
    triage: dict[str, int]


class Launch(TypedDict, total=False):
    """When, where and with what the work was done."""

    created: str
    device: dict[str, Any]
    versions: dict[str, str]


class Provenance(Launch):
    model: ModelRecord
    tokenizer: TokenizerRecord | None  # None for token ids
    data: DataRecord
    settings: dict[str, Any]  # `Settings.recorded` gives them their types
    earlier_launches: NotRequired[list[Launch]]  # of a run that was resumed
    plain_intervals: NotRequired[bool]  # kept from format 1, until the run is analysed again
