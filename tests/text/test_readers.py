"""A new format of document is one new file and one line."""

import shutil
import subprocess
import sys

from tests.support.paths import ROOT

READER = '''
"""Paragraphs with a bar between them."""

from jaxmem.text.readers.plain import join_paragraphs

MOST_BYTES = 20
SIGNATURES = (b"%PDF",)


def read(data: bytes) -> list[str]:
    return [join_paragraphs(data.decode().split("|"))]
'''

USE = """
import sys

import jaxmem
from jaxmem.core.options import ScoreOptions

for name, format in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        document = jaxmem.Document.read(name, ScoreOptions(format=format).layout)
        print(document.format, repr(document.text))
    except jaxmem.JaxmemError as error:
        print(error)
"""


def test_a_format_is_one_file_and_one_line(tmp_path):
    package = shutil.copytree(ROOT / "jaxmem", tmp_path / "jaxmem")
    (package / "text/readers/toy.py").write_text(READER)
    layout, table = package / "core/layout.py", "\nDOCUMENT_FORMATS = {\n"
    layout.write_text(layout.read_text().replace(table, f'{table}    "toy": (".bars",),\n'))

    cases = [
        ("a.bars", "auto", b"One.|Two.", r"toy 'One.\n\nTwo.'"),
        ("b.dat", "toy", b"One.|Two.", r"toy 'One.\n\nTwo.'"),
        ("c.bars", "auto", b"%PDF-", "toy '%PDF-'"),
        ("d.bars", "auto", b"\x89PNG", "d.bars: not a readable TOY file, as it is a picture"),
        ("e.bars", "auto", b"a" * 21, "e.bars: it takes over 20 bytes; split it"),
    ]
    command = [sys.executable, "-c", USE]
    for name, format, content, _ in cases:
        (tmp_path / name).write_bytes(content)
        command += [name, format]
    used = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert used.stdout.splitlines() == [expected for *_, expected in cases], used.stderr
