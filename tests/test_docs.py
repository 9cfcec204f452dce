"""The examples in the docs run as written."""

import gzip
import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import transformers as hf

from jaxmem import cli
from jaxmem.models.decoder import ACTIVATIONS
from jaxmem.models.families import FAMILIES
from tests import tiny
from tests.support.checkpoints import assert_same_logits, load
from tests.support.paths import ROOT

DOCS = ROOT / "docs"


def run_example(page, containing):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    (example,) = (each for each in examples if containing in each)
    exec(example, {})


def test_the_added_family_matches_transformers(tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.VARIANTS, "arcee", (hf.ArceeConfig, tiny.VARIANTS["llama"][1]))
    twin = tiny.save("arcee", tmp_path)
    with mock.patch.dict(FAMILIES), mock.patch.dict(ACTIVATIONS):
        run_example("models.md", "FAMILIES")
        assert_same_logits(load(tmp_path), twin)


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("page", "call"),
    [
        ("../README.md", "score("),
        ("calibration.md", "calibrate("),
        ("calibration.md", "conformal_test("),
        ("census.md", "census("),
        ("models.md", "save("),
        ("near-verbatim.md", "score("),
        ("own-model.md", "wrap("),
        ("prompts.md", "score("),
        ("scoring.md", "score("),
        ("search.md", "score("),
    ],
)
def test_examples_that_download(page, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_the_files_that_examples_name()
    run_example(page, call)


def write_the_files_that_examples_name():
    texts = [tiny.LICENCE[start : start + 600] for start in range(0, 10_000, 400)]
    few, many = ("".join(json.dumps({"text": t}) + "\n" for t in x) for x in (texts[:3], texts[3:]))
    files = {
        **dict.fromkeys(["candidates.jsonl", "more.jsonl", "emails.jsonl", "enron.jsonl"], few),
        **dict.fromkeys(["later.jsonl", "novel.jsonl", "corpus.jsonl"], many),
        **dict.fromkeys(["book.txt", "sequel.txt", "books/one.txt", "moved/book.txt"], texts[0]),
        **dict.fromkeys(["later_book.txt", "later.txt", "later_books/one.txt"], texts[4]),
        "library.csv": "data,controls\nbook.txt,later.txt\n",
        "quotes.csv": "id,reason\n0,a quotation\n",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    for name, content in {"before_2020": few, "since_2022": many}.items():
        Path(f"{name}.jsonl.gz").write_bytes(gzip.compress(content.encode()))
    with zipfile.ZipFile("book.epub", "w") as epub:
        epub.writestr("META-INF/container.xml", '<c><rootfile full-path="p"/></c>')
        epub.writestr("p", '<p><item id="a" href="a"/><itemref idref="a"/></p>')
        epub.writestr("a", f"<html><p>{texts[0]}</p></html>")


# What a page takes for granted.
_EARLIER_RUNS = {
    "runs.md": [
        "calibrate --model=M --data=candidates.jsonl --controls=later.jsonl --out=runs/peps",
        "census --model=M --data=book.txt --controls=later.txt --out=runs/book",
        "score --model=M --data=emails.jsonl --out=runs/base",
        "score --model=M --data=emails.jsonl --out=runs/fine-tuned",
    ]
}


def commands_in(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    return re.findall(r"^jaxmem (.*)", blocks.replace("\\\n", ""), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))] if commands_in(page)],
    ids=lambda page: page.name,
)
def test_the_commands_run_on_a_tiny_model(page, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_the_files_that_examples_name()
    shutil.copytree(folder, "M")
    shutil.copytree(DOCS.parent / "configs", "configs")
    Path("M/chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    np.save("enron.npy", np.arange(200).reshape(2, 100))
    for command in [*_EARLIER_RUNS.get(page.name, ()), *commands_in(page)]:
        words = shlex.split(
            re.sub(r"(?:EleutherAI|HuggingFaceTB)/\S+", "M", command), comments=True
        )
        cli.main(words + ["--config.models=M"] * (words[0] == "sweep"))
