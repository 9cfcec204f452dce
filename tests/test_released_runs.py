"""Run folders that version 0.1.0 wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxmem

FIXTURES = Path(__file__).parent / "fixtures"
RUNS, MODEL = FIXTURES / "runs-0.1.0", FIXTURES / "flax" / "gpt2"
OPTIONS = {"prefix": 4, "suffix": 2, "decoding": "temperature=1"}


def assert_holds(now, before):
    """Later versions may add to a summary."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_holds(now[key], value)
    elif isinstance(before, list):
        for each in zip(now, before, strict=True):
            assert_holds(*each)
    else:
        assert now == pytest.approx(before)


@pytest.mark.parametrize("command", ["score", "calibrate", "census"])
def test_a_run_opens_whole(command, tmp_path):
    jaxmem.open_run(RUNS / command).save(tmp_path)
    folders = tmp_path, RUNS / command
    assert_holds(*(json.loads((each / "summary.json").read_text()) for each in folders))
    now, before = (pq.read_table(each / "scores.parquet") for each in folders)
    assert_holds(now.to_pydict(), before.to_pydict())


def test_a_run_counts_as_finished_and_serves_as_controls(tmp_path):
    vocabulary = json.loads((MODEL / "config.json").read_text())["vocab_size"]
    rows, out = np.arange(48).reshape(8, 6) * 7 % vocabulary, tmp_path / "run"
    shutil.copytree(RUNS / "score", out)
    stored = jaxmem.score(MODEL, rows, out=out, **OPTIONS)
    assert stored.provenance["versions"]["jaxmem"] == "0.1.0"
    tested = jaxmem.calibrate(MODEL, rows, out, alpha=0.2, **OPTIONS)
    assert tested.candidates.scores.log_probs() == pytest.approx(stored.log_probs(), abs=1e-4)
