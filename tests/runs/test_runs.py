import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.runs.folder import reserve
from tests import oracle, tiny

SECRET = "Confidential: the merger of Alpha and Omega closes on Friday."
TEXTS = [SECRET, "no", "the Work and the License of", SECRET, tiny.LICENCE]
FLAGS = [
    "--prefix=3",
    "--suffix=12",
    "--suffix=2",
    "--decoding=top_p=0.9",
    "--decoding=temperature=1",
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "texts.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return path


@pytest.fixture(scope="module")
def run(folder, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "new" / "run"
    cli.main(["score", f"--model={folder}", f"--data={data}", f"--out={out}", *FLAGS])
    return out


def test_the_table_has_a_row_for_each_sequence_decoding_and_suffix(run, twin):
    rows = pq.read_table(run / "scores.parquet").to_pylist()
    assert [(row["id"], row["decoding"], row["suffix"]) for row in rows] == [
        (name, decoding, suffix)
        for name in "0234"
        for decoding in ("top_p=0.9", "temperature=1", "greedy")
        for suffix in (12, 2)
        if (name, suffix) != ("2", 12)
    ]
    for row in rows:
        ids = tiny.tokenizer()(TEXTS[row["row"]])["input_ids"][: 3 + row["suffix"]]
        assert row["log_prob"] == pytest.approx(
            oracle.log_prob(twin, ids, 3, row["decoding"]), abs=1e-4
        )


def test_the_summary_is_strict_json_with_counts_and_provenance(run):
    summary = json.loads((run / "summary.json").read_text(), parse_constant=pytest.fail)
    figures = {(each["decoding"], each["suffix"]): each for each in summary["figures"]}
    assert [figures["temperature=1", suffix]["too_short"] for suffix in (12, 2)] == [2, 1]
    totals = [
        figures["temperature=1", 12][kind]["maximum"]["total"] for kind in ("rows", "distinct")
    ]
    assert totals == [3, 2]
    assert summary["format_version"] == 2
    for part in ("model", "tokenizer", "data"):
        assert len(summary["provenance"][part]["fingerprint"]) == 64
    assert (run / "extraction.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_holds_no_text_unless_asked(run, model):
    columns = {"id", "row", "offset", "start", "end", "hash", "decoding", "prefix", "suffix"}
    columns |= {"log_prob", "log10_queries", "repetitive"}
    assert set(pq.read_schema(run / "scores.parquet").names) == columns
    assert not any(b"Confid" in path.read_bytes() for path in run.iterdir())
    row = jaxmem.score(model, [SECRET], prefix=3, suffix=12, show_text=True).rows().to_pylist()[0]
    assert row["suffix_text"] and SECRET.startswith(row["prefix_text"] + row["suffix_text"])


def test_a_run_is_never_overwritten(run, model, tmp_path):
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(JaxmemError, match="already holds a run"):
        jaxmem.score(model, TEXTS, out=run)
    assert before == {path: path.read_bytes() for path in run.iterdir()}
    with reserve(tmp_path), pytest.raises(JaxmemError, match="another run"):
        jaxmem.open_run(run).save(tmp_path)


def test_a_saved_run_opens_without_jax(run):
    script = (
        "import sys, jaxmem; scores = jaxmem.open_run(sys.argv[1]); print(scores); scores.plot();"
        "assert not {'jax', 'tokenizers', 'transformers'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, run], text=True)
    assert "top_p=0.9, 12-token suffix: 3 scored, 2 distinct, 2 too short" in printed


def test_rates_follow_from_the_scores(model, twin):
    rows = oracle.likely_rows(twin, np.random.default_rng(0), 40, 3, 2)
    scores = jaxmem.score(model, rows, prefix=3, suffix=[2, 9])
    q, greedy = (
        np.exp([oracle.log_prob(twin, r, 3, d) for r in rows]) for d in ("top_k=40", "greedy")
    )
    assert 0 < scores.rate(n=100, p=0.9) == np.mean(1 - (1 - q) ** 100 >= 0.9) < 1
    assert (scores.greedy_rate(), scores.max_rate()) == (greedy.mean(), np.mean(q > 0))
    assert "all 40 texts are too short" in repr(scores)
    with pytest.raises(JaxmemError, match="too short"):
        scores.rate(1, 0.5, suffix=9)
    with pytest.raises(JaxmemError, match="there are: top_k=40"):
        scores.rate(1, 0.5, decoding="top_k=7")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model=no/such/folder", "neither a folder nor a model"),
        ("--data=absent.jsonl", "no file"),
        ("--decoding=top_q=1", "bad decoding"),
        ("--text_column=body", "The columns are 'text'"),
        ("--prefix=many", "prefix"),
        ("--prefx=5", "Did you mean: prefix"),
        ("--out=", "needs --out"),
    ],
)
def test_the_launcher_fails_in_one_line_and_leaves_nothing(folder, data, tmp_path, flag, message):
    usual = [f"--model={folder}", f"--data={data}", f"--out={tmp_path}/run"]
    name = flag.split("=")[0]
    with pytest.raises(SystemExit, match=message) as caught:
        cli.main(["score", *(each for each in usual if each.split("=")[0] != name), flag])
    assert "\n" not in caught.value.code
    assert not list(tmp_path.iterdir())


def test_help_lists_the_flags(capsys):
    cli.main(["score", "--help"])
    assert "--bos=auto|always|never" in capsys.readouterr().out
