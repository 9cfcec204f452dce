"""The examples in the docs run as written."""

import json
import re
from pathlib import Path
from unittest import mock

import pytest
import transformers as hf

from jaxmem.models.decoder import ACTIVATIONS
from jaxmem.models.families import FAMILIES
from tests import tiny
from tests.test_models import assert_same_logits, load

DOCS = Path(__file__).parents[1] / "docs"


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
    texts = [tiny.LICENCE[start : start + 600] for start in range(0, 10_000, 400)]
    for name, chosen in {"candidates.jsonl": texts[:3], "later.jsonl": texts[3:]}.items():
        Path(name).write_text("".join(json.dumps({"text": text}) + "\n" for text in chosen))
    Path("book.txt").write_text(texts[0])
    Path("later_book.txt").write_text(texts[4])
    run_example(page, call)
