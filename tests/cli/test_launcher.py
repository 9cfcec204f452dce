"""Flags that would be dropped, and what reaches a terminal or a shared report."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.cli import flags
from jaxmem.commands import COMMANDS, command_named
from jaxmem.core.fields import is_repeated, item_type
from tests.fixtures.make_runs import GRID, SCORING
from tests.support.paths import FIXTURES

RELEASED = FIXTURES / "runs-0.2.0"
PRIVATE = "ann o'neil"
SPLIT = ["--prefix=4", "--suffix=3", "--decoding=temperature=1"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(RELEASED, tmp_path / PRIVATE))
    return folder


@pytest.fixture(autouse=True)
def _plots_as_their_words(monkeypatch):
    def save(figure, path):
        path.write_text(" ".join(text.get_text() for text in figure.findobj(Text)))

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)


def shared(out):
    files = (path for path in Path(out).iterdir() if path.suffix in (".html", ".pdf", ".csv"))
    return " ".join(file.read_text("utf-8") for file in files)


def read_table(out):
    with Path(out, "table.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.parametrize("command", COMMANDS)
def test_no_single_valued_flag_may_be_given_twice(command):
    fields = [*command_named(command).flags, *dataclasses.fields(cli._Hosts)]
    for field in (each for each in fields if item_type(each) and not is_repeated(each)):
        twice = [f"--{field.name}=1", f"--{field.name}=2"]
        if item_type(field) is bool:
            twice = [f"--{field.name}", f"--no{field.name}"]
        with pytest.raises(JaxmemError, match=f"only one --{field.name}$"):
            flags.parse([field], twice)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep --config.data.a=x --config.data.a=y", "only one --config.data.a"),
        ("sweep --config.options.chat --noconfig.options.chat", "only one --config.options.chat"),
        ("sweep --config.data.a.controls=y --config.data.a=x", "replaces --config.data.a.controls"),
        ("sweep --out=a --config.out=b", "out is given twice"),
        ("sweep --rules=published", "every cell here is a score"),
        ("sweep --config.options.rules=published", "every cell here is a score"),
        ("report score --show_text --controls=controls.jsonl", "this run has none"),
    ],
)
def test_a_flag_that_would_be_dropped_is_refused(arguments, message):
    with pytest.raises(SystemExit, match=message):
        cli.main(arguments.split())


def test_a_sweeps_rules_reach_every_cell_that_has_any():
    tested = {"command": "calibrate", "data": "members.jsonl", "controls": "controls.jsonl"}
    data = {"score": "members.jsonl", "plain": tested, "own": tested | {"rules": "guarded"}}

    def rules(*arguments, **keywords):
        plan = jaxmem.sweep(GRID | {"data": data}, *arguments, dry_run=True, **keywords)
        return [task.keywords.get("rules") for task in plan.grid.tasks]

    assert rules(rules="published") == [None, "published", "published"]
    assert rules({"options.rules": "published"}) == [None, "published", "guarded"]


def test_plant_takes_a_file_of_suffixes(capsys):
    rows = np.random.default_rng(0).integers(200, size=(24, 7))
    np.save("starts.npy", rows[:, :4]), np.save("ends.npy", rows[:, 4:])
    pair = ["--model=model", "--data=starts.npy", "--suffixes=ends.npy"]
    cli.main(["plant", *pair, "--repeats=2", "--batch_size=4", "--out=planted"])
    assert "with suffixes from ends.npy" in capsys.readouterr().err
    for member in map(json.loads, Path("planted/members.jsonl").read_text().splitlines()):
        assert member["prefix"] + member["suffix"] == rows[int(member["id"])].tolist()


def test_control_characters_are_shown_escaped(capsys):
    name = "a\x1b[2J\x9b\r\u202e"
    shutil.copy("book.txt", f"{name}.txt")
    arguments = ["--model=model", f"--data={name}.txt", f"--out={name}", "--stride=20", *SPLIT]
    cli.main(["census", *arguments])
    with pytest.raises(SystemExit) as ended:
        cli.main(["report", f"{name}\n"])
    printed = capsys.readouterr()
    assert printed.out.count(r"a\x1b[2J\x9b\r\u202e") >= 2
    assert r"a\x1b[2J\x9b\r\u202e\n is not" in ended.value.code
    assert not set(printed.out + printed.err + ended.value.code) & set("\x1b\x9b\u202e")
    assert "\r" not in printed.out and "\rverbatim" in printed.err  # a progress bar still works


def test_a_sweeps_report_names_no_folder_and_quotes_no_data(here):
    Path("headless.csv").write_text("Confidential merger,closes on Friday\nsecond,row\n")
    shutil.copytree("model", "broken")
    Path("broken/model.safetensors").write_bytes(b"not weights")
    members = str(here / "members.jsonl")
    config = {
        "models": [here / "model", here / "plant/model", here / "broken"],
        "data": {members: members, "headless": here / "headless.csv", "absent": here / "absent"},
        "options": SCORING,
    }
    result = jaxmem.sweep(config, out=here / "out")
    assert not any(word in shared("out") for word in ("neil", "Confidential", "Friday"))
    assert f"{here}/absent" in result.failures[f"{here}/model: absent, default"]

    rows = [row for row in read_table("out") if row["data"] == "members.jsonl"]
    assert [row["model"] for row in rows] == ["model", "plant/model", "broken"]
    assert "model.safetensors is damaged" in rows[2]["error"]
    assert Path("out", rows[0]["folder"]).samefile(result.rows[0]["folder"])


def test_a_released_cell_that_is_named_after_a_path_is_found(here):
    slug = "--".join(str(here / "model").replace("'", "/").replace(" ", "/").split("/")[1:])
    Path("sweep/model").rename(earlier := Path("sweep", slug))
    plan = jaxmem.sweep(GRID | {"models": here / "model"}, out="sweep", dry_run=True)
    assert list(plan.states.values()) == ["finished"]
    jaxmem.sweep(GRID | {"models": here / "model"}, out="sweep")
    assert earlier / "members/default" in Path().glob(read_table("sweep")[0]["folder"])
    assert "neil" not in shared("sweep")


@pytest.mark.parametrize("command", ["score", "calibrate", "census", "report"])
def test_a_report_names_files_and_no_folder(command, here):
    """The runs are made to seem as if all their paths had been absolute."""
    for file in Path().glob("*/summary.json"):
        summary = file.read_text()
        for name in ("model", "members.jsonl", "controls.jsonl", "book.txt", "control.txt"):
            for key in ("name", "path"):
                summary = summary.replace(
                    f'"{key}": "{name}"', f'"{key}": {json.dumps(str(here / name))}'
                )
        file.write_text(summary)
    runs = ["score", "sweep/model/members/default"] if command == "report" else [command]
    jaxmem.reanalyse(*(here / each for each in runs), out=here / "out")
    assert "neil" not in shared("out")
    assert ("book.txt" if command == "census" else "members.jsonl") in shared("out")
