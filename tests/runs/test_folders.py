"""Nothing of the user's is replaced or deleted, and a damaged result is refused."""

import errno
import json
import os
import re
import resource
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.core.run_files import PLOTS
from jaxmem.runs import outputs
from jaxmem.runs.folder import read_run
from jaxmem.study import job, planting
from jaxmem.text.files import find_files
from tests.fixtures.make_runs import CALLS, GRID
from tests.support.paths import FIXTURES

RELEASED = FIXTURES / "runs-0.2.0"


@pytest.fixture(autouse=True)
def _among_the_fixtures(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "here"))


@pytest.fixture
def blank_plots(monkeypatch):
    """Drawing takes most of a tiny run's time."""
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda _, path: path.write_bytes(os.urandom(8))
    )


def run(command, out="out"):
    arguments, keywords = CALLS[command]
    return getattr(jaxmem, command)(*arguments, out=out, **keywords)


def put(name, content="mine"):
    (path := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def tree(folder="out"):
    return {
        str(path.relative_to(folder)): path.is_symlink() or path.is_dir() or path.read_bytes()
        for path in Path(folder).rglob("*")
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("score", name) for name in ("extraction.png", "report.html", "scores.parquet")),
        *(("score", name) for name in ("progress", "progress/.keep", "progress/plan.json")),
        ("score", "summary.json"),
        ("score", ".jaxmem.lock"),
        ("calibrate", "alpha_sweep.pdf"),
        ("census", "heat_map_2.png"),
        *(("plant", name) for name in ("model/notes.txt", "members.jsonl", "summary.json")),
        *(("sweep", name) for name in ("table.csv", "report.html", "scale.pdf", "queries.png")),
    ],
)
def test_a_clash_shows_before_the_work_and_changes_nothing(command, name, monkeypatch):
    monkeypatch.delattr(job, "score_tokens")
    monkeypatch.delattr(planting, "fine_tune")
    put(name, "{}")
    before = tree()
    with pytest.raises(JaxmemError, match=f"{name.split('/')[0]}|single run"):
        run(command)
    assert tree() == before


@pytest.mark.parametrize("name", ["extraction.pdf", "report.html", "summary.json", "progress"])
@pytest.mark.parametrize("kind", ["link", "broken link", "empty folder"])
def test_links_and_empty_folders_are_the_users_too(name, kind):
    target = put("elsewhere/file").absolute()
    if kind == "empty folder":
        Path("out", name).mkdir()
    else:
        Path("out", name).symlink_to(target if kind == "link" else "nowhere")
    before = tree()
    with pytest.raises(JaxmemError, match=name):
        run("score")
    assert tree() == before


def test_the_users_other_files_stay(blank_plots):
    for name in (".lock", ".x.partial", "table.csv", "heat_map.png", "model/config.json"):
        put(name)
    before = tree()
    run("score")
    assert tree().items() > before.items()
    made = {"scores.parquet", "summary.json", "report.html", "extraction.png", "extraction.pdf"}
    assert tree().keys() - before.keys() == made


@pytest.mark.parametrize("name", ["extraction.png", "summary.json"])
def test_a_file_that_appears_during_the_work_costs_none_of_it(name, blank_plots, monkeypatch):
    score_tokens = job.score_tokens

    def meddling(*arguments, **keywords):
        put(name), put("progress/notes.txt")
        return score_tokens(*arguments, **keywords)

    monkeypatch.setattr(job, "score_tokens", meddling)
    with pytest.raises(JaxmemError, match=name):
        run("score")
    assert Path("out", name).read_text() == "mine"
    Path("out", name).unlink()
    monkeypatch.delattr(job, "score_tokens")
    assert run("score").log_probs() == pytest.approx(jaxmem.open_run("score").log_probs(), abs=1e-4)
    assert tree("out/progress") == {"notes.txt": b"mine"}


def test_a_planting_survives_a_full_disk_and_a_folder_that_appears(monkeypatch):
    shutil.copytree("plant-unfinished", "out")
    full = ValueError(f"RESOURCE_EXHAUSTED: Failed writing: {os.strerror(errno.ENOSPC)}")
    with (
        mock.patch("jaxmem.models.orbax.write_orbax", side_effect=full),  # as Orbax words it
        pytest.raises(JaxmemError, match=r"^cannot write to out/progress \(No space left"),
    ):
        run("plant")

    fine_tune = planting.fine_tune
    monkeypatch.setattr(
        planting, "fine_tune", lambda *a, **k: put("model/a") and fine_tune(*a, **k)
    )
    with pytest.raises(JaxmemError, match="out/model is in the way"):
        run("plant")
    assert tree(Path("out/model").rename("moved")) == {"a": b"mine"}
    monkeypatch.delattr(planting, "fine_tune")
    assert run("plant").losses == pytest.approx(run("plant", "plant").losses, abs=1e-4)
    assert {p.name for p in Path("out").iterdir()} == {p.name for p in Path("plant").iterdir()}


def test_saving_replaces_only_what_an_interrupted_save_left(blank_plots):
    scores, mine = jaxmem.open_run("score"), put("extraction.pdf")
    for save in (scores.save, lambda out: jaxmem.reanalyse("score", out=out)):
        with pytest.raises(JaxmemError, match=r"extraction\.pdf is in the way"):
            save("out")
        assert tree() == {mine.name: b"mine"}
    mine.unlink()

    def cut_off(scratch, folder, last):
        shutil.copy(scratch / "extraction.png", folder)
        raise KeyboardInterrupt

    with mock.patch.object(outputs, "upload", cut_off), pytest.raises(KeyboardInterrupt):
        scores.save("out")
    scores.save("out")
    assert jaxmem.open_run("out").table == scores.table and not list(Path("out").glob(".*"))


def test_a_sweep_rewrites_its_own_files_until_the_user_edits_one(blank_plots):
    shutil.copytree("sweep", "out")
    released = tree()
    jaxmem.sweep(GRID | {"models": ["model"]}, out="out")
    changed = {name for name, content in released.items() if tree()[name] != content}
    assert changed == {"table.csv", "report.html", "queries.png", "queries.pdf"}
    with pytest.raises(JaxmemError, match=r"report\.html is in the way"):
        jaxmem.open_run("score").save("out")

    jaxmem.sweep(GRID | {"models": ["no/such/model"]}, out="out")
    assert not list(Path("out").glob("queries.*"))
    with Path("out/table.csv").open("a") as table:
        table.write("my note")
    with pytest.raises(JaxmemError, match=r"table\.csv is in the way"):
        run("sweep")


@pytest.mark.parametrize("name", ["table.csv", "queries.png", "queries.pdf", "steps.png"])
def test_the_users_file_among_those_of_a_released_sweep(name):
    shutil.copytree("sweep", "out")
    put(name)
    with pytest.raises(JaxmemError, match=rf"{Path(name).stem}\.\w+ is in the way"):
        run("sweep")


@pytest.mark.parametrize("command", ["score", "calibrate", "census"])
def test_every_plot_is_known_before_the_work(command):
    page = jaxmem.open_run(command).page()
    names = [section.figure[0] for section in page.sections if section.figure]
    assert names and all(re.fullmatch(PLOTS[command], name) for name in names)


def flipped(data, bit):
    data = bytearray(data)
    data[bit // 8] ^= 1 << bit % 8
    return data


def test_any_flipped_bit_is_refused(blank_plots):
    jaxmem.open_run("score").save("out")
    data = (file := Path("out/scores.parquet")).read_bytes()
    for bit in np.random.default_rng(0).integers(8 * len(data), size=50):
        file.write_bytes(flipped(data, bit))
        with pytest.raises(JaxmemError, match=r"does not match its summary\.json"):
            jaxmem.open_run("out")


@pytest.mark.parametrize("command", ["score", "calibrate", "census"])
def test_in_version_1_no_flipped_bit_moves_a_score(command):
    data, refused = (file := Path(command, "scores.parquet")).read_bytes(), 0
    scores = jaxmem.open_run(command).table["log_prob"]
    for bit in np.random.default_rng(0).integers(8 * len(data), size=100):
        file.write_bytes(flipped(data, bit))
        try:
            table = pa.concat_tables(read_run(command)[0])
        except JaxmemError:
            refused += 1
        else:
            np.testing.assert_allclose(table["log_prob"], scores, rtol=1e-11)
    assert refused


@pytest.mark.parametrize("command", ["score", "calibrate", "census"])
def test_in_version_1_another_runs_table_is_refused(command):
    own = pq.read_table(file := Path(command, "scores.parquet"))
    squared = own["log_prob"].to_numpy() * 2  # as another model might score the same rows
    queries = np.log10(np.log(0.05) / np.log1p(-np.exp(squared.clip(-700))))
    queries[squared == -np.inf] = np.inf
    other = own.drop_columns(["log_prob", "log10_queries"])
    other = other.append_column("log_prob", [squared]).append_column("log10_queries", [queries])
    kind = pq.read_table(Path("score" if command == "census" else "census", "scores.parquet"))
    for table in (other, own.slice(1), own.drop_columns("hash"), kind):
        pq.write_table(table, file)
        with pytest.raises(JaxmemError, match="another run's"):
            jaxmem.open_run(command)


@pytest.mark.parametrize(
    ("folder", "message"), [("plant", "a result of plant"), ("comparison", "has no scores")]
)
def test_other_kinds_of_folder_are_named(folder, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.open_run(folder)


def test_a_later_format_is_refused():
    summary = json.loads((file := Path("score/summary.json")).read_text())
    file.write_text(json.dumps(summary | {"format_version": 3}))
    with pytest.raises(JaxmemError, match="format version 3; upgrade"):
        jaxmem.open_run("score")


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("command", ["score", "plant", "report"])
def test_a_full_temporary_folder_is_named(command):
    np.save("rows.npy", np.random.default_rng(0).integers(200, size=(500, 7)))
    flags = ["--model=model", "--data=rows.npy", "--prefix=4", "--suffix=3"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(SystemExit) as ended:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            cli.main([command, *(["score"] if command == "report" else flags), "--out=out"])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"the temporary folder {tempfile.gettempdir()} (" in ended.value.code
    assert not Path("out").exists()


def test_no_output_below_the_data_becomes_data():
    for name in ("plant", "plant-unfinished", "sweep", "sweep-unfinished", "census", "comparison"):
        shutil.copytree(name, Path("out", "in", name))
    shutil.copytree(RELEASED.with_name("runs-0.1.0"), "out/older")
    put("~$b.docx")
    mine = [put(name) for name in ("a.html", "in/b.jsonl", "in/summary.json", "in/table.csv")]
    assert find_files("out")[1] == find_files("out/**/*")[1] == mine
    assert find_files("out/**/*.html")[1] + find_files("out/**/*.jsonl")[1] == mine[:2]
    for pattern in ("out/in/plant/members.jsonl", "out/in/plant/mem*", "out/in/plant"):
        assert Path("out/in/plant/members.jsonl") in find_files(pattern)[1]
