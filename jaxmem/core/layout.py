"""The formats of files, and how an input is to be read."""

from dataclasses import dataclass
from typing import Literal

Format = str
SaveFormat = Literal["orbax", "safetensors"]  # of a model's weights

TABLE_FORMATS = ("jsonl", "json", "csv", "tsv", "parquet", "arrow", "xlsx", "npy", "lines")
# With their extensions. Each is read by the module of its name in `jaxmem.text.readers`.
DOCUMENT_FORMATS = {
    "pdf": (".pdf",),
    "docx": (".docx",),
    "html": (".html", ".htm", ".xhtml"),
    "epub": (".epub",),
}
FORMATS = ("auto", *TABLE_FORMATS, "text", *DOCUMENT_FORMATS)


@dataclass(frozen=True)
class Layout:
    """What the user said of an input. By default, its extension and its header decide."""

    format: Format = "auto"
    text_column: str | None = None
    prefix_column: str | None = None
    suffix_column: str | None = None


AUTOMATIC = Layout()
