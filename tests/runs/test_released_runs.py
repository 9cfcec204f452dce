"""Folders that versions 0.1.0 and 0.2.0 wrote. `fixtures/make_runs.py` made the later ones."""

import contextlib
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxmem
from jaxmem.study import job
from jaxmem.training.update import Updater
from tests.fixtures.make_runs import CALLS, INTERRUPTED_AFTER
from tests.support.paths import FIXTURES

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


def stored(folder):
    summary = json.loads((folder / "summary.json").read_text())
    del summary["format_version"]
    return summary, pq.read_table(folder / "scores.parquet").to_pydict()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Works in a copy of what 0.2.0 wrote, and returns a function that repeats a command."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "runs-0.2.0", tmp_path / "released"))

    def repeat(command, out):
        arguments, keywords = CALLS[command]
        if command in ("calibrate", "census"):
            keywords = keywords | {"rules": "published"}
        return getattr(jaxmem, command)(*arguments, out=out, **keywords)

    return repeat


@pytest.fixture
def no_pages():
    """Drawing takes most of a tiny run's time."""
    with contextlib.ExitStack() as stack:
        for kind in (jaxmem.Scores, jaxmem.Calibration, jaxmem.Census, jaxmem.Sweep):
            stack.enter_context(mock.patch.object(kind, "page"))
        yield


@pytest.mark.parametrize(
    "name",
    [
        *(f"runs-0.1.0/{each}" for each in ("score", "calibrate", "census")),
        *(f"runs-0.2.0/{each}" for each in ("score", "calibrate", "census", "report")),
        "runs-0.2.0/sweep/plant--model/members/default",
    ],
)
def test_a_run_opens_whole(name, tmp_path, no_pages):
    jaxmem.open_run(FIXTURES / name).save(tmp_path)
    assert_holds(list(stored(tmp_path)), list(stored(FIXTURES / name)))


def test_a_comparison_is_made_again(released):
    summary = json.loads(Path("comparison/summary.json").read_text())
    assert_holds(jaxmem.reanalyse(*summary["runs"]).stored()[1]["figures"], summary["figures"])


@pytest.mark.parametrize("command", ["score", "calibrate", "census", "plant"])
def test_a_finished_run_is_returned(released, command, monkeypatch):
    monkeypatch.delattr(job, "score_tokens")
    monkeypatch.delattr(Updater, "__call__")
    before = contents(command)
    assert released(command, command).command == command
    assert contents(command) == before


@pytest.mark.parametrize("command", ["score", "calibrate", "census", "sweep"])
def test_an_unfinished_run_goes_on(released, command, monkeypatch, no_pages):
    scored, score_tokens = [], job.score_tokens

    def watched(*arguments, **keywords):
        entries = list(score_tokens(*arguments, **keywords))
        scored.extend(entries)
        return entries

    monkeypatch.setattr(job, "score_tokens", watched)
    released(command, f"{command}-unfinished")
    distinct = 0
    for file in Path(command).rglob("scores.parquet"):
        before = pq.read_table(file)
        now = pq.read_table(Path(f"{command}-unfinished", *file.parts[1:]))
        assert now["id"] == before["id"]
        np.testing.assert_allclose(now["log_prob"], before["log_prob"], atol=1e-4)
        groups = before["group"].to_pylist() if "group" in before.column_names else [0] * len(now)
        distinct += len(set(zip(groups, before["hash"].to_pylist(), strict=True)))
    assert len(scored) == distinct - INTERRUPTED_AFTER[command]
    assert not list(Path(f"{command}-unfinished").rglob("progress"))


def test_an_unfinished_planting_goes_on_from_its_checkpoint(released):
    losses = json.loads(Path("plant/summary.json").read_text())["losses"]
    with mock.patch.object(
        Updater, "__call__", autospec=True, side_effect=Updater.__call__
    ) as step:
        resumed = released("plant", "plant-unfinished")
    assert step.call_count == len(losses) - 2
    assert resumed.losses == pytest.approx(losses, abs=1e-4)
    assert resumed.curve[-1]["step"] == len(losses)
    assert resumed.members.read_text() == Path("plant/members.jsonl").read_text()


def test_a_run_counts_as_finished_and_serves_as_controls(tmp_path):
    vocabulary = json.loads((MODEL / "config.json").read_text())["vocab_size"]
    rows, out = np.arange(48).reshape(8, 6) * 7 % vocabulary, tmp_path / "run"
    shutil.copytree(RUNS / "score", out)
    finished = jaxmem.score(MODEL, rows, out=out, **OPTIONS)
    assert finished.provenance["versions"]["jaxmem"] == "0.1.0"
    tested = jaxmem.calibrate(MODEL, rows, out, alpha=0.2, rules="published", **OPTIONS)
    assert tested.candidates.scores.log_probs() == pytest.approx(finished.log_probs(), abs=1e-4)
