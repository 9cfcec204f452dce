"""The examples in the docs run as written, their links resolve, and the reference is current."""

import gzip
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import transformers as hf

import jaxmem
from jaxmem import cli
from jaxmem.models.decoder import ACTIVATIONS
from jaxmem.models.families import FAMILIES
from tests import oracle, tiny
from tests.support.checkpoints import assert_same_logits, load
from tests.support.paths import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
GUIDES = ["quickstart.md", "model-card.md", "book.md", "library.md", "membership.md"]
BLOCK = re.compile(r"^```([\w-]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks_in(page):
    """The language and the code of each."""
    return BLOCK.findall((DOCS / page).read_text("utf-8"))


def example(page, containing):
    (found,) = (code for kind, code in blocks_in(page) if kind == "python" and containing in code)
    return found


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_in(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links_in(page):
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def test_every_relative_link_and_anchor_resolves():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in links_in(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_links_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links_in(ROOT / "README.md"))


def test_the_api_reference_is_current():
    script = runpy.run_path(str(DOCS / "make_api.py"))
    assert script["page"]() == (DOCS / "api.md").read_text("utf-8"), "run `make docs`"


def test_the_added_family_matches_transformers(tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.VARIANTS, "arcee", (hf.ArceeConfig, tiny.VARIANTS["llama"][1]))
    twin = tiny.save("arcee", tmp_path)
    with mock.patch.dict(FAMILIES), mock.patch.dict(ACTIVATIONS):
        exec(example("extending.md", "FAMILIES"), {})
        assert_same_logits(load(tmp_path), twin)


# The page's own words: the new file and its code, then the line, its list and that list's file.
_RECIPE = re.compile(
    r"Save\s+it\s+as\s+`(\S+)`:\n\n```python\n(.*?)```\n\nAdd `([^`]+)` to `(\w+)` in `(\S+)`",
    re.DOTALL,
)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs Python on a copy of the package, to which the page's recipes have been applied."""
    root = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "jaxmem", root / "jaxmem")
    recipes = _RECIPE.findall((DOCS / "extending.md").read_text("utf-8"))
    assert len(recipes) == 3
    for new_file, code, line, name, registry in recipes:
        (root / new_file).write_text(code, "utf-8")
        source = (root / registry).read_text("utf-8")
        (opening,) = re.findall(rf"^{name}\b.* = [\[{{]\n", source, re.MULTILINE)
        (root / registry).write_text(source.replace(opening, f"{opening}    {line}\n"), "utf-8")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(root), "XDG_CACHE_HOME": str(root / "cache")}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python


def test_the_added_metric_matches_transformers(extended, folder, twin, tmp_path):
    usage = example("extending.md", 'metric="weakest"')
    text = re.search(r'texts = \["(.*)"\]', usage)[1]
    data, out = tmp_path / "text.txt", tmp_path / "run"
    data.write_text(text)
    flags = [f"--model={folder}", f"--data={data}", f"--out={out}", "--prefix=8", "--suffix=8"]
    script = [
        "from jaxmem import cli",
        "cli.import_transformers_without_torch()",  # which saves seconds
        f"cli.main({['score', *flags, '--metric=weakest']!r})",
        usage.replace("EleutherAI/pythia-70m", str(folder)),
        "print(*scores.metric('weakest'))",
    ]
    from_the_api = float(extended("-c", "\n".join(script)).splitlines()[-1])
    from_the_launcher = pq.read_table(out / "scores.parquet")["metric_weakest"].to_numpy()

    tokens = hf.AutoTokenizer.from_pretrained(folder)(text)["input_ids"][:16]
    expected = oracle.token_log_probs(twin, tokens, 8, "temperature=1").min()
    np.testing.assert_allclose([from_the_api, *from_the_launcher], [expected] * 3, atol=1e-4)


def test_the_added_command_lists_the_rows_that_transformers_ranks_highest(
    extended, model, twin, tmp_path
):
    rows = np.random.default_rng(0).integers(1, tiny.VOCABULARY, (6, 9))
    jaxmem.score(model, rows, prefix=3, suffix=6, decoding="temperature=1", out=tmp_path)
    expected = np.array([oracle.log_prob(twin, row, 3, "temperature=1") for row in rows])
    best = np.argsort(-expected)[:3]

    printed = extended("-m", "jaxmem", "top", tmp_path, "--count=3")
    ids, _, log_probs = zip(*map(str.split, printed.splitlines()), strict=True)
    assert list(map(int, ids)) == best.tolist()
    np.testing.assert_allclose(list(map(float, log_probs)), expected[best], atol=1e-3)


def test_the_added_format_is_read_by_its_extension_and_by_its_name(extended, tmp_path):
    times = "00:00:01,000 --> 00:00:02,000"
    for name in ("film.srt", "film.txt"):
        (tmp_path / name).write_text(f"1\n{times}\nTo be,\nor not\n\n2\n{times}\nto be\n")
    script = [
        "import jaxmem",
        "from jaxmem.core.options import InputOptions",
        f"print(jaxmem.Document.read({str(tmp_path / 'film.srt')!r}).text)",
        "layout = InputOptions(format='srt').layout",
        f"print(jaxmem.Document.read({str(tmp_path / 'film.txt')!r}, layout).text)",
    ]
    assert extended("-c", "\n".join(script)) == "To be, or not\n\nto be\n" * 2


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("page", "call"),
    [
        ("../README.md", "score("),
        ("inputs.md", "Document.read("),
        ("models.md", "save(model"),
        ("models.md", 'format="safetensors"'),
        ("models.md", "wrap("),
        ("scoring.md", "check_sampling("),
        ("scoring.md", "continuations("),
        ("scoring.md", "reference="),
        ("scoring.md", "target="),
        ("scoring.md", "search_steps"),
    ],
)
def test_examples_that_download(page, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_the_files_that_examples_name()
    exec(example(page, call), {})


def write_the_files_that_examples_name():
    texts = [tiny.LICENCE[start : start + 600] for start in range(0, 10_000, 400)]
    few, many = ("".join(json.dumps({"text": t}) + "\n" for t in x) for x in (texts[:3], texts[3:]))
    files = {
        **dict.fromkeys(["candidates.jsonl", "more.jsonl", "emails.jsonl", "enron.jsonl"], few),
        **dict.fromkeys(["later.jsonl", "novel.jsonl", "corpus.jsonl"], many),
        **dict.fromkeys(["book.txt", "sequel.txt", "books/one.txt", "moved/book.txt"], texts[0]),
        **dict.fromkeys(["later_book.txt", "later.txt", "later_books/one.txt"], texts[4]),
        "licences/Apache-2.0": tiny.LICENCE[:3000],
        "licences/GPL-2": tiny.LICENCE[3000:6000],
        "alpaca.json": json.dumps([{"instruction": texts[0][:60], "output": texts[1][:60]}]),
        "wikimia.jsonl": "".join(
            json.dumps({"input": text[:60], "label": row % 2}) + "\n"
            for row, text in enumerate(texts)
        ),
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
    "quickstart.md": ["demo --model=M --stride=200"],
    "runs.md": [
        "calibrate --model=M --data=candidates.jsonl --controls=later.jsonl --out=runs/peps",
        "census --model=M --data=book.txt --controls=later.txt --out=runs/book",
        "score --model=M --data=emails.jsonl --out=runs/base",
        "score --model=M --data=emails.jsonl --out=runs/fine-tuned",
    ],
}


def steps_in(page):
    """Its commands, in order. A guide's Python is among them, since each step needs the last."""
    steps = [("sh", command) for command in _EARLIER_RUNS.get(page.name, ())]
    for kind, code in blocks_in(page):
        if kind == "sh":
            commands = re.findall(r"^jaxmem (.*)", code.replace("\\\n", ""), re.MULTILINE)
            steps += [(kind, command) for command in commands]
        elif kind == "python" and page.name in GUIDES:
            steps.append((kind, code))
    return steps


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(steps_in, PAGES)), ids=lambda page: page.name)
def test_the_commands_run_on_a_tiny_model(page, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_the_files_that_examples_name()
    shutil.copytree(folder, "M")
    shutil.copytree(ROOT / "configs", "configs")
    shutil.copytree(ROOT / "jaxmem/data", "jaxmem/data")
    Path("M/chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    for name, length in {"enron": 100, "prefixes": 50, "suffixes": 50}.items():
        np.save(f"{name}.npy", np.arange(2 * length).reshape(2, length))
    variables = {}
    for kind, step in steps_in(page):
        code = re.sub(r'(?:EleutherAI|HuggingFaceTB)/[^\s"]+', "M", step)
        if kind == "python":
            exec(code, variables)
        else:
            words = shlex.split(code, comments=True)
            cli.main(words + ["--config.models=M"] * (words[0] == "sweep"))
