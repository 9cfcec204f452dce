"""The public functions: their keywords, their help, and the examples in it."""

import doctest
import importlib
import inspect
import json
import os
import pkgutil
import re
import socket
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import jaxmem
from tests import tiny
from tests.support.paths import ROOT

PUBLIC = {name: getattr(jaxmem, name) for name in jaxmem.__all__}
PUBLIC |= {name: getattr(jaxmem.stats, name) for name in jaxmem.stats.__all__}
FUNCTIONS = {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}
UNSEEN = (ROOT / "jaxmem/data/model-written-licence.txt").read_text("utf-8")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_types_and_explains_each_keyword(name):
    function = FUNCTIONS[name]
    hints, about = typing.get_type_hints(function), inspect.getdoc(function)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.name in hints
        assert re.search(rf"^    (\w+, )*{parameter.name}(, \w+)*: \S", about, re.MULTILINE)
    assert ">>> " in about


def run_examples(docstring, names):
    test = doctest.DocTestParser().get_doctest(docstring, names, "example", None, 0)
    assert not doctest.DocTestRunner().run(test).failed


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name", [n for n, each in PUBLIC.items() if ">>>" in each.__doc__ and n != "join_hosts"]
)
def test_an_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen = tiny.LICENCE[600:]
    for file, text in {"candidates.jsonl": seen, "controls.jsonl": UNSEEN}.items():
        rows = (json.dumps({"text": text[at : at + 300]}) for at in range(0, 7200, 300))
        Path(file).write_text("\n".join(rows))
    Path("book.txt").write_text(seen, "utf-8")
    Path("control.txt").write_text(UNSEEN, "utf-8")
    run_examples(PUBLIC[name].__doc__, {"jaxmem": jaxmem, "np": np})


def test_the_example_of_joining_runs_in_a_process_of_its_own():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (example,) = doctest.DocTestParser().get_examples(jaxmem.join_hosts.__doc__)
    joined = example.source.replace("localhost:8476", address)
    script = f"import jax, jaxmem\n{joined}assert jax.distributed.is_initialized()"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_nothing_is_said_of_a_missing_pytorch():
    script = "import sys; sys.modules['torch'] = None; import jaxmem.models.tokenizer_files"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TRANSFORMERS_")}
    command = [sys.executable, "-c", script]
    ended = subprocess.run(command, check=True, capture_output=True, text=True, env=environment)
    assert "PyTorch" not in ended.stderr


def test_the_examples_of_internal_functions():
    found = pkgutil.walk_packages(jaxmem.__path__, "jaxmem.")
    names = [each.name for each in found if each.name != "jaxmem.__main__"]
    public, count = {each.__doc__ for each in PUBLIC.values()}, 0
    for module in map(importlib.import_module, names):
        for test in doctest.DocTestFinder().find(module):
            if test.examples and test.docstring not in public:
                run_examples(test.docstring, test.globs)
                count += 1
    assert count >= 5


USER_CODE = """
import jaxmem

scores = jaxmem.score("m", ["text"], suffix=10, prefix=[10, 50], decoding="greedy", epsilon=None)
low: float = scores.rate(n=100, p=0.9, suffix=10, distinct=True).low
verdict: str = jaxmem.census("m", "a.txt", "b.txt", stride=20).verdict(document="a.txt")
jaxmem.calibrate(None, scores, "runs/a", rules="published").rate(group="x")
jaxmem.stats.q_values([0.1])
jaxmem.score("m", ["text"], prefx=10)  # wrong
jaxmem.score("m", ["text"], suffix="10")  # wrong
jaxmem.score("m", ["text"], bos="sometimes")  # wrong
jaxmem.census("m", "a.txt", template="{prefix}")  # wrong
jaxmem.calibrate("m", "a.jsonl")  # wrong
scores.rate(n=100, p=0.9, sufix=10)  # wrong
"""


@pytest.mark.slow
def test_a_type_checker_knows_every_keyword(tmp_path):
    (script := tmp_path / "user.py").write_text(USER_CODE)
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}", script]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {n for n, line in enumerate(USER_CODE.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"user.py:(\d+): error", report))) == wrong
