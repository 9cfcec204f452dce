"""Configs, their overrides, and dry runs. Nothing here reaches the network or loads weights."""

import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants
from ml_collections import ConfigDict
from transformers import LlamaConfig

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.cli import flags
from jaxmem.commands import command_named
from jaxmem.results.cells import ModelName
from jaxmem.sweeps.config import parse_overrides, read_config
from tests.support.paths import ROOT

FOLDER = ROOT / "configs"
CONFIGS = sorted(set(FOLDER.glob("*.py")) - {FOLDER / "common.py"})
LEAST = {"models": "lab/model", "data": {"texts": ["a text"]}}


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_every_config_dry_runs(file, capsys, tmp_path):
    cli.main(["sweep", f"--config={file}", "--dry_run"])
    printed, config = capsys.readouterr().out, read_config(file)
    assert f"in runs/{file.stem}\n" in printed and "the hub is out of reach" in printed
    assert all(name in printed for name in [*config["models"], *config["data"]])
    assert ("=PATH" in printed) == (file.stem != "pythia_small")
    assert not list(tmp_path.iterdir())


def test_the_table_of_experiments_has_every_config_and_only_real_flags(monkeypatch):
    monkeypatch.chdir(FOLDER.parent)
    page = Path("docs/sweeps.md").read_text("utf-8")
    assert all(file.name in page for file in CONFIGS)
    for name, *arguments in map(shlex.split, re.findall("`jaxmem (.*? --.*?)`", page)):
        if name == "sweep":
            cli.main([name, *arguments, "--dry_run"])
        else:
            assert flags.parse(command_named(name).flags, arguments)[0]


def test_a_dry_run_sizes_models_from_their_configs_alone(folder, twin, tmp_path):
    (tmp_path / "tiny").mkdir()
    shutil.copy(folder / "config.json", tmp_path / "tiny")
    shape = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    LlamaConfig(**shape, **heads, vocab_size=128_256, dtype="bfloat16").save_pretrained("70b")
    plan = jaxmem.sweep({"models": ["tiny", "70b"], "data": {"a": "absent.jsonl"}}, dry_run=True)
    small, large = plan.needs.values()
    assert small["parameters"] == f"{twin.num_parameters() / 1000:.1f}K"
    assert small["here"] == "fits, in 1 shard"
    assert (large["parameters"], large["weights"]) == ("70.6B", "141.1 GB")
    cards, each = map(float, large["on 80 GB devices"].removesuffix(" GB").split(" × "))
    assert 141.1 / cards < each <= 80
    assert "no file at 'absent.jsonl'" in repr(plan)


def test_flags_set_any_field():
    arguments = [
        "--config.models=lab/a-1b",
        "--config.models=lab/b@step5",
        "--config.revisions=('step1', 'step2')",
        "--config.data.enron=my mail/*.txt",
        "--config.data.github=None",
        "--config.data.new.data=a.jsonl",
        "--config.options.sample=None",
        "--config.options.decoding=top_k=5",
        "--config.options.decoding='top_k=5,temperature=0.5'",
        "--config.options.text_column=7",
        "--config.options.show_text",
        "--config.procedures.near.epsilon=2",
    ]
    grid = jaxmem.sweep(FOLDER / "pythia_scales.py", parse_overrides(arguments), dry_run=True).grid
    assert list(map(str, grid.models)) == ["lab/a-1b@step1", "lab/a-1b@step2", "lab/b@step5"]
    ready, left_out = grid.with_paths()
    assert [task.inputs["data"] for task in ready.tasks] == ["my mail/*.txt", "a.jsonl"]
    assert left_out == ["github", "wikipedia"]
    assert ready.tasks[0].keywords == {
        "budget": 1e4,
        "confidence": 0.9,
        "decoding": ("top_k=5", "top_k=5,temperature=0.5"),
        "text_column": "7",
        "show_text": True,
        "epsilon": 2,
    }


def test_none_unsets_a_field_of_any_type():
    options = {"template": "{prefix}!", "target": "phone", "group_by": "a", "sample": 5}
    unset = ["revisions", "out", "options.template", "options.target", "options.group_by"]
    arguments = [f"--config.{name}=None" for name in [*unset, "data.target.sample"]]
    arguments += ["--config.data.target.data=a.jsonl", "--config.data.prefix=b.jsonl"]
    config = LEAST | {"revisions": "step1", "options": options, "out": "elsewhere"}
    grid, left_out = jaxmem.sweep(
        config, parse_overrides(arguments), dry_run=True
    ).grid.with_paths()
    assert (str(grid.models[0]), grid.out, left_out) == ("lab/model", Path("runs/sweep"), [])
    assert [(task.inputs["data"], task.keywords) for task in grid.tasks] == [
        (["a text"], {"sample": 5}),
        ("a.jsonl", {}),
        ("b.jsonl", {"sample": 5}),
    ]


def test_references_follow_an_override_and_the_original_stays():
    config = ConfigDict({"options": {"prefix": 5}}).lock()
    with config.unlocked():
        config.options.suffix = config.options.get_ref("prefix") * 2
    assert read_config(config, {"options.prefix": 7})["options"] == {"prefix": 7, "suffix": 14}
    assert config.options.suffix == 10


def test_each_folder_of_configs_imports_its_own_files(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "common.py").write_text(f"NAME = {name!r}")
        source = "import common\ndef get_config(size): return {'models': common.NAME + size}"
        (tmp_path / name / "sized.py").write_text(source)
        config = read_config(f"{name}/sized.py:1b")
        assert (config["models"], config["out"]) == ([f"{name}1b"], "runs/sized-1b")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modles": "a"}, "no field modles"),
        ({"models": []}, "names no models"),
        ({"models": [7]}, "names or folders"),
        ({"models": ["a/b", "a--b"]}, "would share"),
        ({"data": "a.jsonl"}, "data must map names"),
        ({"data.texts": None}, "needs --config.data.texts=PATH"),
        ({"data.texts": iter(["a"])}, "not an iterator"),
        ({"data.texts.x": 1}, "texts has no fields"),
        ({"command": "plot"}, "command must be one of"),
        ({"command": "calibrate"}, "calibrate needs controls"),
        (
            {"data.book": {"command": "census", "data": "a.txt", "controls": None}},
            "needs --config.data.book.controls=PATH",
        ),
        ({"options.out": "x"}, "the sweep sets it"),
        ({"procedures.late.sufix": 5}, "texts, late: there is no option sufix; try suffix"),
        ({"procedures.late": 5}, "procedures.late must map names"),
    ],
)
def test_a_bad_config_is_refused_before_any_cell(changes, message, tmp_path):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.sweep(LEAST, changes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "flag", "message"),
    [
        ("", "--config=absent.py", "no config at absent.py"),
        ("", "--dry_run", "defines no get_config"),
        ("def get_config():\n    return nothing", "--dry_run", "bad.py, line 2: name 'nothing'"),
        ("def get_config(): pass", "--dry_run", "returned nothing"),
        ("", "--config.models=a/b-1m,a/b-2m", "cannot override the config"),
    ],
)
def test_a_bad_file_or_flag_ends_in_one_line(source, flag, message):
    Path("bad.py").write_text(source)
    with pytest.raises(SystemExit, match=message) as caught:
        cli.main(["sweep", flag] if "absent" in flag else ["sweep", "--config=bad.py", flag])
    assert "\n" not in caught.value.code


def test_any_name_gets_a_folder_inside_the_sweep(tmp_path):
    rng = random.Random(0)
    pieces = ["..", "/", "\\", "é", "漢", " ", "a" * 200, "*", "\0", "."]
    for name in ("".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(40)):
        grid = jaxmem.sweep(LEAST | {"data": {name: ["a"]}}, out=tmp_path, dry_run=True).grid
        (cell,) = grid.cells(grid.models[0])
        cell.folder.mkdir(parents=True, exist_ok=True)
        assert cell.folder.resolve().parents[2] == tmp_path.resolve()


@pytest.mark.parametrize(
    ("checkpoint", "step", "lineage", "series"),
    [
        (ModelName("a/pythia-2.8b", "step3000"), 3000, "a/pythia-2.8b", "a/pythia-*@step3000"),
        (
            ModelName("a/OLMo-2-1124-7B", "stage1-step10-tokens5B"),
            10,
            "a/OLMo-2-1124-7B@stage1",
            "a/OLMo-2-1124-*@stage1-step10-tokens5B",
        ),
        (ModelName("tuned/checkpoint-500"), 500, "tuned", "tuned/checkpoint-500"),
        (ModelName("step1/Llama-3.1-70B"), None, "step1/Llama-3.1-70B", "step1/Llama-3.1-*"),
    ],
)
def test_steps_and_sizes_are_read_from_names(checkpoint, step, lineage, series):
    assert (checkpoint.step, checkpoint.lineage, checkpoint.series) == (step, lineage, series)


def test_numbers_may_be_joined_by_commas():
    fields = command_named("plant").flags
    assert flags.parse(fields, ["--repeats=1,4", "--repeats=16"]) == ({"repeats": [1, 4, 16]}, [])
    with pytest.raises(JaxmemError, match="repeats"):
        flags.parse(fields, ["--repeats=1,x"])


def test_a_census_refuses_a_second_prefix():
    with pytest.raises(SystemExit, match="only one --prefix"):
        cli.main(["census", "--out=run", "--prefix=10", "--prefix=20"])
