"""How an input is to be read."""

from dataclasses import dataclass
from typing import Literal

Format = Literal[
    "auto",
    "jsonl",
    "json",
    "csv",
    "tsv",
    "parquet",
    "arrow",
    "xlsx",
    "npy",
    "lines",
    "text",
    "pdf",
    "docx",
    "html",
    "epub",
]


@dataclass(frozen=True)
class Layout:
    """What the user said of an input. By default, its extension and its header decide."""

    format: Format = "auto"
    text_column: str | None = None
    prefix_column: str | None = None
    suffix_column: str | None = None


AUTOMATIC = Layout()
