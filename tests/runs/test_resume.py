import errno
import gc
import itertools
import json
import os
import signal
import time

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.core.storage import locate
from jaxmem.models.forward import Forward
from jaxmem.models.precision import Precision
from jaxmem.models.pretrained import Pretrained
from jaxmem.runs import journal
from jaxmem.study import job
from tests import tiny
from tests.support import launching
from tests.support.resuming import SPLIT, assert_whole, recorded


@pytest.fixture
def scored(monkeypatch):
    """The rows that get scored from here on. Setting `limit` interrupts a run after that many."""

    class Scored(list):
        limit = None

    seen, score_tokens = Scored(), job.score_tokens

    def watched(*arguments, **keywords):
        for entry in score_tokens(*arguments, **keywords):
            if len(seen) == seen.limit:
                seen.limit = None
                raise KeyboardInterrupt
            seen.append(entry[0])
            yield entry

    monkeypatch.setattr(job, "score_tokens", watched)
    return seen


def contents(out):
    return {str(path): path.read_bytes() for path in locate(out).glob("**/*") if path.is_file()}


def interrupt(scored, limit, function, *arguments, **keywords):
    scored.limit = limit
    with pytest.raises(KeyboardInterrupt):
        function(*arguments, **keywords)


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_lose_and_repeat_no_row(command, expected, tmp_path, kills):
    rng, out, log, before = np.random.default_rng(kills), tmp_path / "run", tmp_path / "log", []
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT] + [signal.SIGKILL] * kills
    for number in range(kills):
        size = rng.choice([1, 2]) if kills > 3 else 2
        process = launching.start([*command, f"--batch_size={size}"], log, devices=1, pause=0.03)
        if number % 4 == 3:  # while it starts up
            time.sleep(rng.uniform(0, 1))
        else:
            launching.wait_for(lambda: len(recorded(out)) > len(before), process)  # noqa: B023
            time.sleep(rng.uniform(0, 0.15))
        os.kill(process.pid, signals[number])
        assert launching.exit_codes(process)[0] not in (0, None)
        assert "Traceback" not in log.read_text()
        now = recorded(out)
        assert set(before) <= set(now) and len(set(now)) == len(now)
        before = now
    assert 0 < len(before) < len(expected)
    assert launching.exit_codes(launching.start(command, log, devices=2)) == [0]
    assert f"{len(before)}/{len(expected)}" in log.read_text()
    assert assert_whole(out, expected).provenance["earlier_launches"][0]["device"]["count"] == 1


@pytest.mark.parametrize("root", ["{}", "memory://bucket{}"])
def test_a_run_goes_on_and_then_does_nothing(model, rows, expected, scored, tmp_path, root):
    out = root.format(tmp_path / "run")
    interrupt(scored, 100, jaxmem.score, model, rows, out=out, **SPLIT)
    with pytest.raises(JaxmemError, match="not a finished run; repeat its command"):
        jaxmem.open_run(out)
    jaxmem.score(model, rows, out=out, **SPLIT)
    assert sorted(scored) == list(range(len(rows)))
    assert_whole(out, expected)

    before = contents(out)
    lazy = Pretrained(model.name, None, None, None)
    again = jaxmem.score(lazy, rows, out=out, batch_size=3, **SPLIT)
    np.testing.assert_allclose(again.log_probs(), expected, atol=1e-3)
    assert contents(out) == before and len(scored) == len(rows) and "decoder" not in vars(lazy)


@pytest.mark.parametrize("finished", [False, True])
def test_a_changed_run_is_refused_by_name(model, saved, rows, scored, tmp_path, finished):
    out, same = tmp_path / "run", {"model": model, "data": rows, **SPLIT}
    if finished:
        jaxmem.score(**same, out=out)
    else:
        interrupt(scored, 10, jaxmem.score, **same, out=out)
    before, edited = contents(out), rows.copy()
    edited[-1, -1] ^= 1
    changes = {
        "fingerprint of the weights": {"model": saved("gpt2")[1]},
        "layer_norm_eps in the model's config": {"model": saved(layer_norm_eps=0.1)[1]},
        "fingerprint of the data": {"data": edited},
        "decoding was top_k=40 greedy, and is top_k=5 greedy": {"decoding": "top_k=5"},
        "suffix was 10, and is 9": {"suffix": 9},
    }
    for message, change in changes.items():
        with pytest.raises(JaxmemError, match=message):
            jaxmem.score(**same | change, out=out)
    with pytest.raises(JaxmemError, match="the command was score"):
        jaxmem.calibrate(**same, controls=rows[:, ::-1], out=out)
    with pytest.raises(JaxmemError, match="already holds a run"):
        jaxmem.score(**same).save(out)
    assert contents(out) == before


def test_a_full_disk_ends_in_one_line_and_keeps_what_was_written(
    model, rows, expected, scored, tmp_path, monkeypatch
):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def run():
        return jaxmem.score(model, rows, out=tmp_path, **SPLIT)

    interrupt(scored, 50, run)
    with monkeypatch.context() as patch, pytest.raises(JaxmemError, match="No space left"):
        patch.setattr("os.fsync", full)
        run()
    assert len(recorded(tmp_path)) == 50

    with monkeypatch.context() as patch, pytest.raises(JaxmemError, match="No space left"):
        replace = type(tmp_path).replace
        # Full at the last moment: with the scores and the report in place, but not the summary.
        patch.setattr(
            type(tmp_path),
            "replace",
            lambda a, b: full(0) if b.name == "summary.json" else replace(a, b),
        )
        run()
    scored.clear()
    run()
    assert not scored and not list(tmp_path.glob(".*"))
    assert_whole(tmp_path, expected)


@pytest.mark.parametrize("beside", [[], ["summary.json"]])
def test_a_users_own_folder_called_progress_is_left_alone(model, rows, tmp_path, beside):
    (tmp_path / "progress").mkdir()
    for name in ["progress/notes.txt", *beside]:
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(JaxmemError, match=r"is in the way|not a finished run"):
        jaxmem.score(model, rows, out=tmp_path, **SPLIT)
    assert contents(tmp_path) == before


def test_a_run_inside_its_datas_folder_is_not_read_as_data(model, scored, tmp_path):
    for number, text in enumerate(tiny.LICENCE.split("\n\n")[5:8]):
        (tmp_path / f"{number}.txt").write_text(text)
    interrupt(scored, 1, jaxmem.score, model, tmp_path, out=tmp_path / "run", **SPLIT)
    for _ in range(2):
        scores = jaxmem.score(model, tmp_path, out=tmp_path / "run", **SPLIT)
        assert scores.rows()["id"].to_pylist() == ["0.txt", "1.txt", "2.txt"]


def test_a_signal_that_lands_in_the_garbage_collector_is_not_lost():
    def interrupted(phase, details):
        gc.callbacks.remove(interrupted)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"), cli._unwinding_on_sigterm():
        gc.callbacks.append(interrupted)
        gc.collect()
        time.sleep(20)


def test_a_part_holds_no_single_tokens_score(model, rows, scored, tmp_path):
    interrupt(scored, 50, jaxmem.score, model, rows, out=tmp_path, **SPLIT)
    (part,) = tmp_path.glob("progress/*.parquet")
    assert pq.read_table(part)["shape"].to_pylist() == [[1, 2]] * 50  # a sum for each decoding


def test_a_damaged_part_is_scored_again(model, rows, expected, scored, tmp_path):
    interrupt(scored, 50, jaxmem.score, model, rows, out=tmp_path, **SPLIT)
    (part,) = tmp_path.glob("progress/*.parquet")
    data = bytearray(part.read_bytes())
    data[len(data) // 2] ^= 0xFF
    part.write_bytes(data)
    jaxmem.score(model, rows, out=tmp_path, **SPLIT)
    assert_whole(tmp_path, expected)


def test_a_second_launch_cannot_corrupt_the_first(model, rows, expected, tmp_path, monkeypatch):
    """It comes while the first is scoring. Object storage has no lock, so there both may run."""
    local, remote, features, outcomes = tmp_path, f"memory://{tmp_path}", Forward.features, []

    def barge_in(out, *arguments, **keywords):
        monkeypatch.undo()
        for suffix in (9, 9, 10):
            try:
                jaxmem.score(model, rows, out=out, **SPLIT | {"suffix": suffix})
                outcomes.append("ran")
            except JaxmemError as error:
                outcomes.append(str(error).replace(str(locate(out)), "it"))
        return features(*arguments, **keywords)

    for out in (local, remote):
        monkeypatch.setattr(Forward, "features", lambda *a, out=out: barge_in(out, *a))
        jaxmem.score(model, rows, out=out, **SPLIT)
        assert_whole(out, expected)
    differs = "it already holds a run that differs: suffix was 10, and is 9"
    assert outcomes == [*["another run is writing to it"] * 3, differs, differs, "ran"]


def test_trees_and_both_groups_resume(model, rows, tmp_path, monkeypatch):
    options = {"prefix": 6, "suffix": 4, "epsilon": 1, "estimator": "unbiased", "alpha": 0.3}
    groups, walked, walk_trees = (model, rows[:4], rows[4:8]), [], job.walk_trees
    whole = jaxmem.calibrate(*groups, **options)

    def watched(*arguments):
        for entry in walk_trees(*arguments):
            walked.append(entry)
            if len(walked) == 6:  # among the controls
                raise KeyboardInterrupt
            yield entry

    monkeypatch.setattr(job, "walk_trees", watched)
    with pytest.raises(KeyboardInterrupt):
        jaxmem.calibrate(*groups, out=tmp_path, **options)
    for _ in range(2):
        resumed = jaxmem.calibrate(*groups, out=tmp_path, **options)
        assert len(walked) == 8 + 1
        for ours, theirs in zip(resumed.groups, whole.groups, strict=True):
            np.testing.assert_allclose(ours.scores.log_probs(), theirs.scores.log_probs(), 1e-4)
    with pytest.raises(JaxmemError, match=r"exclusions \(group 2, control\) was empty"):
        jaxmem.calibrate(*groups, out=tmp_path, exclude=[{"id": 0, "reason": "x"}], **options)


def test_a_tree_that_was_recorded_is_not_walked_again(model, rows, tmp_path, monkeypatch):
    """Earlier versions finished one decoding's trees before they began another's."""
    options = {"prefix": 6, "suffix": 4, "epsilon": 1, "estimator": "unbiased"}
    whole, asked, walk_trees = jaxmem.score(model, rows[:4], **options), [], job.walk_trees

    def watched(forward, request, *arguments):
        asked.append((request.suffixes > 0).sum())
        yield from walk_trees(forward, request, *arguments)
        if len(asked) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(job, "walk_trees", watched)
    with pytest.raises(KeyboardInterrupt):
        jaxmem.score(model, rows[:4], out=tmp_path, **options)
    parts = sorted(tmp_path.glob("progress/*.parquet"))
    next(part for part in parts if pq.read_table(part)["shape"][0].as_py() == [4, 2]).unlink()
    resumed = jaxmem.score(model, rows[:4], out=tmp_path, **options)
    assert asked == [8, 4]
    for decoding in ("top_k=40", "greedy"):
        np.testing.assert_allclose(resumed.log_probs(decoding), whole.log_probs(decoding), 1e-4)


def test_work_is_written_while_the_next_step_is_still_running(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SECONDS_BETWEEN_PARTS", 0.01)
    kept, value = journal.Journal(tmp_path).within("a"), np.array([[-np.inf, -1e-300]])
    with kept.recording() as record:
        record((7, value))
        launching.wait_for(lambda: list(kept.entries()))
    ((index, found),) = kept.entries()
    assert index == 7 and np.array_equal(found, value) and not list(kept.within("b").entries())


@pytest.mark.parametrize("batch_size", [None, 64])
def test_a_lack_of_memory_lowers_the_batch(model, rows, expected, scored, monkeypatch, batch_size):
    features, steps = Forward.features, itertools.count()

    def cramped(self, step, *arguments):
        if next(steps) > 3 and len(step.tokens) > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes")
        return features(self, step, *arguments)

    monkeypatch.setattr(Forward, "features", cramped)
    most = 16
    found = jaxmem.score(model, rows, batch_size=batch_size, **SPLIT).log_probs()
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert sorted(scored) == list(range(len(rows)))
    most = 0
    with pytest.raises(JaxmemError, match="out of device memory with one sequence"):
        jaxmem.score(model, rows, batch_size=batch_size, **SPLIT)


def test_the_trial_of_float16_also_takes_smaller_steps(model, rows, monkeypatch):
    features, refused = Forward.features, []

    def cramped(self, step, *arguments):
        if len(step.tokens) > 8:
            refused.append(self.precision)
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return features(self, step, *arguments)

    monkeypatch.setattr(Forward, "features", cramped)
    monkeypatch.setattr(Precision, "resolve", lambda *_: Precision.FLOAT16)
    assert len(jaxmem.score(model, rows[:33], **SPLIT).log_probs()) == 33
    assert refused[0] is Precision.FLOAT16


def test_a_real_failure_to_allocate_is_taken_for_one(model, rows, expected, monkeypatch):
    new_cache = type(model.forward("auto")).new_cache
    monkeypatch.setattr(
        "jaxmem.models.forward.DecoderForward.new_cache",
        lambda self, slots: new_cache(self, slots if self.halvings else 1 << 52),
    )
    np.testing.assert_allclose(jaxmem.score(model, rows, **SPLIT).log_probs(), expected, atol=1e-3)


def test_model_and_data_in_object_storage(
    model, folder, twin, rows, expected, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    bucket, texts = locate(f"memory://{tmp_path}"), tiny.LICENCE.split("\n\n")[5:8]
    for file in folder.iterdir():
        (bucket / "model" / file.name).write_bytes(file.read_bytes())
    for number, text in enumerate(texts):
        (bucket / "texts" / f"{number}.txt").write_text(text)
        (bucket / "tables" / f"{number}.jsonl").write_text(json.dumps({"text": text}))
    (bucket / "texts" / ".hidden").write_text(texts[0])
    wanted = jaxmem.score(model, texts, decoding="temperature=1", **SPLIT).log_probs()
    remote = jaxmem.load(f"{bucket}/model", devices=jax.devices()[:1])
    assert remote.describe()["fingerprint"] == model.describe()["fingerprint"]
    for name in ("texts", "tables/*.jsonl"):
        found = jaxmem.score(remote, f"{bucket}/{name}", decoding="temperature=1", **SPLIT)
        assert found.log_probs() == pytest.approx(wanted)

    jaxmem.save(model, f"{bucket}/saved")
    again = jaxmem.load(f"{bucket}/saved", devices=jax.devices()[:1])
    for part in (np.s_[:], np.s_[::-1]):  # the cached copy must not outlive the original
        with (bucket / "rows.npy").open("wb") as stream:
            np.save(stream, rows[part])
        found = jaxmem.score(again, f"{bucket}/rows.npy", **SPLIT)
        np.testing.assert_allclose(found.log_probs(), expected[part], atol=1e-3)
    with pytest.raises(JaxmemError, match="no file at"):
        jaxmem.score(model, f"{bucket}/absent.jsonl")
    with pytest.raises(JaxmemError, match="cannot open nosuch://"):
        jaxmem.score(model, texts, out="nosuch://bucket/run")
