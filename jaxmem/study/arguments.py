"""The arguments that commands share, beside their options."""

import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import argument, required
from jaxmem.core.options import RunOptions, ScoreOptions
from jaxmem.metrics import REFERENCE, metric_named
from jaxmem.models.model import Model
from jaxmem.text.source import Data

ModelLike = Model | str | os.PathLike
Folder = str | os.PathLike

ANY_MODEL = (
    "A name on the Hugging Face hub, or a folder, perhaps in a bucket; its weights load once the "
    "data has been checked. In Python, also a model from load or wrap."
)
REVISION = "A branch, tag or commit on the hub, such as step1000."
ANY_ROWS = (
    "The texts: a table (JSON, JSONL, CSV, TSV, Excel, Parquet, Arrow or .npy), a document (text, "
    "PDF, DOCX, HTML or EPUB), or a folder or glob of either. In Python, also a DataFrame, or an "
    "iterable of texts, (prefix, suffix) pairs, token ids, lists of messages or mappings."
)
SUFFIXES = "Suffixes, one for each row of the data, which then holds the prefixes."
EXCLUDE = "A table of what to remove: id, or start and end; reason."
OUT = "The folder to write. An unfinished run there goes on; a finished one is returned."
PROGRESS_BAR = "Say how each input was read, and show a progress bar."


@dataclass
class StudyCall(RunOptions):
    """What `score`, `calibrate` and `census` all take."""

    model: ModelLike | None = field(metadata=required(ANY_MODEL))
    _: KW_ONLY
    revision: str | None = argument(REVISION)
    training_corpus: Data | None = argument(
        "The model's training texts, or a part of them. Each suffix's repetitions are counted "
        "there, and a control with a near-duplicate there is removed."
    )
    out: Folder | None = argument(OUT)
    progress: bool = argument(PROGRESS_BAR, False, flag=None)

    def check(self) -> None:
        super().check()
        for name in filter(self.has, ("corpus_column", "corpus_format")):
            if self.training_corpus is None and getattr(self, name) != "auto":
                raise JaxmemError(f"{name} needs training_corpus")


@dataclass(kw_only=True)
class RowsCall(StudyCall, ScoreOptions):
    """What `score` and `calibrate` take."""

    reference: ModelLike | None = argument(
        "The model whose loss the metric reference subtracts, given as the model is, or as "
        "NAME@REVISION. It adds that metric."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference is not None and REFERENCE not in self.metric:
            self.metric = (*self.metric, REFERENCE)

    def check(self) -> None:
        super().check()
        for name in self.metric if self.has("metric") else ():
            metric_named(name)


def open_model(model: ModelLike, revision: str | None, shards: int | None = None) -> Model:
    """JAX and transformers are imported only now, since not every call needs them."""
    from jaxmem.models.opening import as_model

    return as_model(model, revision, shards)


def rereadable(data: Any) -> Any:
    return list(data) if isinstance(data, Iterator) else data
