"""What a run records so that someone else can repeat it, as `summary.json` has it."""

from typing import Any, Literal, NotRequired, TypedDict


class ModelRecord(TypedDict):
    name: str
    revision: str | None
    fingerprint: str  # of the weights
    commit: NotRequired[str | None]
    config: NotRequired[dict[str, Any]]


class ReferenceRecord(ModelRecord):
    tokenizer: str | None  # its fingerprint


class TokenizerRecord(TypedDict):
    fingerprint: str
    bos_added: NotRequired[int | None]


class TriageRecord(TypedDict, total=False):
    audit: int
    rank: int  # if windows were rejected by rank. If by their predicted scores:
    floor_per_token: float  # log10 of the score above which none should be lost, for each token
    margins: float  # how far short of that the kept ones may fall: over 1 if the run widened it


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
    cut: int  # with suffix=all: the texts whose end did not fit
    context: int  # the model's, at which they were cut
    drawn: int
    rows_without_target: int
    form: str
    suffixes: "DataRecord"
    labels: str  # the fingerprint of the group_by column
    membership: dict[str, Any]  # if the rows are the members of a labelled table, or the others
    id_column: str  # if it is not `id`
    chat_template: str  # its fingerprint
    templated_ids: bool
    # Of a document:
    name: str
    characters: int
    dropped: list[dict[str, Any]]
    chapters: list[list[Any]]
    unspaced: str  # a fingerprint that ignores white space
    sampled: bool
    triage: TriageRecord
    stopped_below: float  # the floor at which guarded rules stopped near-verbatim searches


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
    reference: NotRequired[ReferenceRecord]
    earlier_launches: NotRequired[list[Launch]]  # of a run that was resumed
    plain_intervals: NotRequired[bool]  # kept from format 1, until the run is analysed again
