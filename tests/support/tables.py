"""Small tables, written to files and read back."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.feather

from jaxmem.core.layout import Layout
from jaxmem.text.source import Source

ROWS = [
    {"id": "007", "text": 'Plain, with "quotes"; and\ttabs'},
    {"id": "b", "text": "  two\n\nparagraphs \u2028 é 漢字\n"},
    {"id": "NA", "text": "null"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(separator=",", header=("id", "text")):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\n")
    writer.writerows([header, *(row.values() for row in ROWS)])
    return buffer.getvalue()


def write(path, content):
    codec = {".gz": "gzip", ".zst": "zstd"}.get(path.suffix)
    with pa.output_stream(path, compression=codec) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
    return path


def rows(data, **layout):
    return [(record.id, record.content) for record in Source(data, Layout(**layout))]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(path)
    return path
