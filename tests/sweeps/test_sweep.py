"""Sweeps of tiny models."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import jaxmem
from jaxmem import cli
from jaxmem.core.storage import locate
from jaxmem.models import pretrained
from tests import oracle, tiny
from tests.support.paths import ROOT

FORMULA = '=HYPERLINK("<b>$x$")'
CONFIG = """
def get_config():
    return {{
        "models": ["broken", "tiny/step10", "absent/model/folder", "tiny/step2000"],
        "data": {{{name!r}: "rows.npy", "later": None}},
        "procedures": {{"top": {{}}, "nucleus": {{"decoding": "top_p=0.9"}}}},
        "options": {{"prefix": 3, "suffix": 2, "budget": 60}},
    }}
"""


def read_table(out):
    with (out / "table.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def watched_loads():
    """Notes, at each load of weights, how many earlier ones are still held."""
    held, weights, load = [], [], pretrained.load_decoder

    def watched(*arguments):
        held.append(sum(each() is not None for each in weights))
        decoder = load(*arguments)
        weights.append(weakref.ref(decoder.head.output.weight.get_value()))
        return decoder

    return mock.patch.object(pretrained, "load_decoder", watched), held


@pytest.fixture(scope="module")
def swept(saved, twin, folder, tmp_path_factory):
    """A folder in which the launcher has run the config above, and what that did."""
    home = tmp_path_factory.mktemp("sweep")
    for name in ("broken", "tiny/step10", "tiny/step2000"):
        shutil.copytree(folder, home / name)
    (home / "broken/model.safetensors").write_bytes(b"not weights")
    shutil.copytree(saved(num_hidden_layers=3)[1], home / "deeper")
    np.save(home / "rows.npy", oracle.likely_rows(twin, np.random.default_rng(0), 40, 3, 2))
    (home / "grid.py").write_text(CONFIG.format(name=FORMULA))
    watching, held = watched_loads()
    with pytest.MonkeyPatch.context() as patch, watching, pytest.raises(SystemExit) as ended:
        patch.chdir(home)
        cli.main(["sweep", "--config=grid.py", "--config.options.confidence=0.5"])
    return home, ended.value.code, held


def test_the_table_agrees_with_transformers(swept, twin):
    home = swept[0]
    rows = [row for row in read_table(home / "runs/grid") if row["step"] == "10"]
    assert [row["measure"].split(",")[0] for row in rows] == ["top_p=0.9", "top_k=40"]
    assert len({row["folder"] for row in rows}) == 1  # one pass for both procedures
    for row in rows:
        q, greedy = (
            np.exp([oracle.log_prob(twin, each, 3, d) for each in np.load(home / "rows.npy")])
            for d in (row["measure"].split(",")[0], "greedy")
        )
        hits = int(np.sum(1 - (1 - q) ** 60 >= 0.5))
        assert 0 < hits < np.sum(q > 0)
        interval = stats.binomtest(hits, len(q)).proportion_ci()
        names = ("rate", "rate_low", "rate_high", "greedy", "maximum", "parameters")
        assert [float(row[name]) for name in names] == pytest.approx(
            [hits / len(q), *interval, greedy.mean(), np.mean(q > 0), twin.num_parameters()]
        )


def test_a_sweep_goes_on_past_failures_and_holds_one_model_at_a_time(swept):
    home, message, held = swept
    assert message == "jaxmem: 2 of 4 cells failed"
    errors = {row["model"]: row["error"] for row in read_table(home / "runs/grid") if row["error"]}
    assert list(errors) == ["broken", "absent/model/folder"]
    assert "neither a folder nor a model" in errors["absent/model/folder"]
    assert held == [0, 0]


def test_names_stay_text_and_equal_weights_are_pointed_out(swept):
    out = swept[0] / "runs/grid"
    assert {row["data"] for row in read_table(out)} == {f"'{FORMULA}"}
    page = (out / "report.html").read_text("utf-8")
    assert "<b>$x$" not in page and "&lt;b&gt;$x$" in page
    assert "tiny/step10 and tiny/step2000 have the same weights" in page
    assert "Left out for want of a path: later." in page
    assert (out / "steps.png").exists()


def test_adding_a_model_runs_only_its_cells(swept, tmp_path, monkeypatch):
    monkeypatch.chdir(swept[0])
    out = shutil.copytree("runs/grid", tmp_path / "out")
    changes = {"models": ["tiny/step2000", "deeper"], "options.confidence": 0.5}
    plan = jaxmem.sweep("grid.py", changes, out=out, dry_run=True)
    waiting = "needs --config.data.later=PATH"
    assert list(plan.states.values()) == ["finished", waiting, "to do", waiting]

    before = {path: path.stat().st_mtime_ns for path in out.glob("tiny*/**/*.*")}
    watching, held = watched_loads()
    with watching:
        result = jaxmem.sweep("grid.py", changes, out=out)
    assert held == [0] and not result.failures and not result.same_weights
    assert before and before == {path: path.stat().st_mtime_ns for path in before}
    assert [row["model"] for row in result.rows] == ["tiny/step2000"] * 2 + ["deeper"] * 2
    assert (out / "scale.png").exists() and not (out / "steps.png").exists()

    changed = jaxmem.sweep("grid.py", changes | {"options.prefix": 2}, out=out)
    assert ["prefix was 3, and is 2" in each for each in changed.failures.values()] == [True] * 2


def test_commands_mix_in_object_storage(folder, tmp_path):
    texts = [tiny.LICENCE[start : start + 100] for start in range(200, 10_200, 250)]
    files = {"data": tmp_path / "members.jsonl", "controls": tmp_path / "controls.jsonl"}
    for file, chosen in zip(files.values(), (texts[::2], texts[1::2]), strict=True):
        rows = ({"text": text, "repeats": 1 + row // 15} for row, text in enumerate(chosen))
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    book, later = (jaxmem.Document(name, text) for name, text in zip("ab", texts, strict=False))
    config = {
        "models": folder,
        "data": {
            "split": {"command": "calibrate", "alpha": 0.25, "group_by": "repeats", **files},
            "book": {"command": "census", "data": book, "controls": later},
        },
        "options": {"prefix": 3, "suffix": 2, "decoding": "temperature=1"},
    }
    watching, held = watched_loads()
    with watching:
        result = jaxmem.sweep(config, out=(out := f"memory://{tmp_path.name}/sweep"))
    assert held == [0] and not result.failures
    *tested, _, _, _, surveyed, _ = read_table(locate(out))
    assert [row["sequences"] for row in tested] == ["20", "15", "5"]
    run = jaxmem.open_run(tested[0]["folder"])
    table = (locate(tested[0]["folder"]) / "scores.parquet").read_bytes()
    rates = [run.rate(group=group) for group in (None, 1, 2)]
    assert [float(row["calibrated_rate"]) for row in tested] == rates
    assert pq.read_metadata(io.BytesIO(table)).metadata[b"rules"] == b"guarded"
    assert f"is “{tested[0]['verdict']}”." in result.page().finding[0]
    assert float(surveyed["coverage"]) == jaxmem.open_run(surveyed["folder"]).coverage()
    assert (locate(out) / "report.html").exists()


def test_a_sweep_keeps_each_runs_caveats(folder, tmp_path):
    texts = [tiny.LICENCE[start : start + 300] for start in range(200, 2600, 300)]
    book, later = (jaxmem.Document(name, text) for name, text in zip("ab", texts, strict=False))
    parrot = {"template": "{suffix}", "offset": "random", "per_document": 2, "alpha": 0.25}
    data = {
        "book": {"command": "census", "data": book, "controls": later, "sample": 5},
        "parrot": {"command": "calibrate", "data": texts[:4], "controls": texts[4:], **parrot},
    }
    config = {"models": folder, "data": data, "options": {"prefix": 3, "suffix": 2}}
    with mock.patch("jaxmem.report.page.Page.write"):
        result = jaxmem.sweep(config, out=tmp_path)
    assert result.page().finding[0].startswith("The coverage is at least ")
    assert result.rows[-1]["note"].endswith("no level is certified; prompts contain their targets")


@pytest.mark.slow
def test_two_local_processes_give_the_same_table_once(swept, tmp_path):
    programs = Path(sys.executable).parent
    variables = {"PATH": f"{programs}:{os.defpath}", "PYTHONPATH": ROOT, "HOME": tmp_path}
    flags = ["--config=grid.py", "--config.options.confidence=0.5", f"--out={tmp_path}/out"]
    flags.append("--config.models=('tiny/step10', 'absent/model/folder', 'tiny/step2000')")
    done = subprocess.run(
        [ROOT / "launch/local.sh", "2", "sweep", *flags, "--config.options.model_shards=2"],
        cwd=swept[0],
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stdout.count("The report is") == 1, done.stderr
    alone, shared = read_table(swept[0] / "runs/grid")[1:], read_table(tmp_path / "out")
    assert [row | {"folder": ""} for row in shared] == [row | {"folder": ""} for row in alone]
    assert (
        jaxmem.open_run(tmp_path / "out" / shared[0]["folder"]).provenance["device"]["hosts"] == 2
    )


@pytest.mark.slow
def test_the_documented_sweep_of_a_planted_model(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("corpus.npy", np.random.default_rng(0).integers(1, tiny.VOCABULARY, (120, 9)))
    flags = ["--prefix=3", "--suffix=6", "--repeats=1,40", "--learning_rate=0.02"]
    cli.main(["plant", f"--model={folder}", "--data=corpus.npy", "--out=planted", *flags])
    page = (ROOT / "docs/sweeps.md").read_text("utf-8")
    Path("test.py").write_text(next(each for each in page.split("```") if "planted/" in each)[6:])
    options = {"prefix": 3, "suffix": 6, "decoding": "temperature=1", "alpha": 0.05}
    result = jaxmem.sweep("test.py", {"models": [folder, "planted/model"], "options": options})
    assert not result.failures
    measure = "temperature=1, 6-token suffix, repeats 40"
    base, tuned = (row for row in result.rows if row["measure"] == measure)
    assert base["calibrated_rate_low"] <= 0 < 0.5 < tuned["calibrated_rate_low"]


@pytest.mark.slow
@pytest.mark.pretrained
def test_the_small_sweep(tmp_path):
    rows = jaxmem.sweep(out=tmp_path).rows
    small, medium, large = (row["rate"] for row in rows if row["data"] == "apache")
    assert small < medium < large
    assert [row["rate"] for row in rows if row["data"] == "unseen"] == [0, 0, 0]
