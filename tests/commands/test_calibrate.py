import gzip
import json
import os
import subprocess
import sys

import lxml.html
import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import jaxmem
from jaxmem import Document, JaxmemError, cli
from tests import oracle, tiny

OPTIONS = {"prefix": 4, "suffix": 6, "decoding": "top_k=300", "budget": 1e10}
PUBLISHED = OPTIONS | {"rules": "published"}  # the two groups are not matched
FLAGS = [f"--{name}={value}" for name, value in PUBLISHED.items()]


@pytest.fixture(scope="module")
def groups(twin):
    rng = np.random.default_rng(0)
    noise = rng.integers(0, tiny.VOCABULARY, (260, 10))
    return np.concatenate([oracle.likely_rows(twin, rng, 30, 4, 6), noise[:60]]), noise[60:]


@pytest.fixture(scope="module")
def run(folder, groups, tmp_path_factory):
    home = tmp_path_factory.mktemp("calibrate")
    for name, rows in zip(("data", "controls"), groups, strict=True):
        np.save(home / name, rows)
    paths = [f"--{name}={home}/{name}.npy" for name in ("data", "controls")]
    cli.main(
        ["calibrate", f"--model={folder}", f"--out={home}/run", "--alpha=0.05", *paths, *FLAGS]
    )
    return home / "run"


def test_the_table_has_p_values_q_values_and_verdicts(run, twin, groups):
    rows = [
        r for r in pq.read_table(run / "scores.parquet").to_pylist() if r["decoding"] != "greedy"
    ]
    tested, controls = (
        np.array([oracle.log_prob(twin, r, 4, "top_k=300") for r in g]) for g in groups
    )
    p = np.array([(1 + sum(controls >= score)) / 201 for score in tested])
    cheap = 1 - (1 - np.exp(tested)) ** 1e10 >= 0.95
    verdicts = np.where(p <= 0.05, np.where(cheap, "extractable", "memorized"), "no claim")
    assert [row["group"] for row in rows] == ["candidate"] * 90 + ["control"] * 200
    assert [row["p_value"] for row in rows] == [*p, *[None] * 200]
    assert [row["verdict"] for row in rows[:90]] == list(verdicts) and len(set(verdicts)) == 3
    np.testing.assert_allclose(
        [row["q_value"] for row in rows[:90]], stats.false_discovery_control(p)
    )

    summary = json.loads((run / "summary.json").read_text(), parse_constant=pytest.fail)
    figures = summary["figures"][0]
    assert figures["calibrated_rate"]["rate"] == pytest.approx(np.mean(p <= 0.05) - 10 / 201)
    assert figures["top_controls"][0]["id"] == str(controls.argmax())
    assert 0 < summary["blind_baseline"]["auc"] < 1


def test_finished_runs_stand_for_their_data(model, groups, run):
    expected = jaxmem.open_run(run)
    candidates = jaxmem.score(model, groups[0], **OPTIONS | {"decoding": "temperature=1,top_k=300"})
    for again in (
        jaxmem.calibrate(model, groups[0], run, alpha=0.05, **PUBLISHED),
        jaxmem.calibrate(None, candidates, run, alpha=0.05, rules="published"),
    ):
        assert again.rate() == expected.rate()
    assert "unavailable" in again.blind_baseline
    assert jaxmem.calibrate(None, run, run).blind_baseline == expected.blind_baseline
    with pytest.raises(JaxmemError, match="another procedure: decoding"):
        jaxmem.calibrate(model, groups[0], run, **OPTIONS | {"decoding": "top_k=40"})


def test_report_analyses_again_without_the_model(run, tmp_path):
    before = jaxmem.open_run(run).test()
    worst = np.argsort(-before.controls)[:3]
    (tmp_path / "x.csv").write_text("ID;Reason\n" + "".join(f"{each};quotes\n" for each in worst))
    script = "import sys; from jaxmem import cli; cli.main(); assert 'jax' not in sys.modules"
    flags = ["report", run, "--alpha=0.1", f"--exclude={tmp_path}/x.csv"]
    subprocess.run(
        [sys.executable, "-c", script, *flags],
        check=True,
        env={"PYTHONIOENCODING": "ascii"} | os.environ,
    )
    summary = json.loads((run.parent / "run-report-1" / "summary.json").read_text())
    ordered = np.sort(before.controls)[::-1]
    assert summary["figures"][0]["log_threshold"] == ordered[3 + 19 - 1]
    assert summary["figures"][0]["log_threshold_before_removals"] == ordered[20 - 1]
    assert {each["id"] for each in summary["removals"]} == set(map(str, worst))
    assert jaxmem.open_run(run).alpha == 0.05


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"id": "7"}, "needs a reason"),
        ({"id": "seven", "reason": "x"}, "the id 'seven', this fits 0 groups"),
        ({"start": 9, "end": 3, "reason": "x"}, "a greater end"),
    ],
)
def test_bad_exclusions_are_refused(run, entry, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.reanalyse(run, exclude=[entry])


def test_a_corpus_removes_near_duplicates_and_no_others(model):
    rows = np.random.default_rng(1).integers(0, tiny.VOCABULARY, (30, 60))
    close, far = rows[3].copy(), rows[4].copy()
    close[20:45:5], far[20:50:5] = 400, 400
    result = jaxmem.calibrate(model, rows[20:], rows[:20], training_corpus=[far, close], suffix=10)
    assert result.removals == [{"group": "control", "id": "3", "reason": "near-duplicate of row 1"}]
    assert len(result.test().controls) == 19


def test_random_offsets_are_seeded_and_alike_in_both_groups(model):
    texts = [tiny.LICENCE[at : at + 900] for at in range(0, 9000, 900)]
    options = OPTIONS | {"offset": "random", "bos": "always", "show_text": True}
    result = jaxmem.calibrate(
        model, texts, texts[::-1], per_document=2, rules="published", **options
    )
    candidates, controls = (group.scores.rows().to_pylist() for group in result.groups)
    assert sorted(row["tokens"] for row in candidates) == sorted(row["tokens"] for row in controls)
    assert len({row["offset"] for row in candidates}) > 15 and result.test().certified_level is None
    for row in candidates:
        assert (
            row["tokens"][0] == 0
            and texts[row["row"]][row["start"] : row["end"]] == row["suffix_text"]
        )
    first, second = (
        jaxmem.score(model, texts, seed=seed, **options).rows()["offset"] for seed in (0, 1)
    )
    assert first != second


def test_suffixes_are_compared_only_with_those_of_like_length(model, tmp_path):
    rng = np.random.default_rng(2)

    def pairs(length, count):
        return [(row[:4], row[4:]) for row in rng.integers(0, tiny.VOCABULARY, (count, 4 + length))]

    options = {"decoding": "temperature=1", "alpha": 0.1, "out": tmp_path}
    result = jaxmem.calibrate(model, pairs(2, 20) + pairs(9, 30), pairs(8, 40), **options)
    assert not result.test(suffix=2).memorized.any()
    assert len(result.test(suffix=9).controls) == 40
    assert "For 20 of the candidates there are too few controls" in result.page().finding[0]


def test_runs_on_the_same_data_give_a_paired_difference(saved, groups, run, tmp_path):
    other = jaxmem.calibrate(saved("gpt2")[1], *groups, alpha=0.05, **PUBLISHED)
    comparison = jaxmem.reanalyse(run, other, out=tmp_path)
    change = comparison.entries[2].difference
    assert change == pytest.approx(other.rate() - jaxmem.open_run(run).rate())
    assert change.low < change < change.high < 0
    shorter = jaxmem.calibrate(saved()[1], *groups, alpha=0.05, **PUBLISHED | {"prefix": 3})
    assert not any(each.difference is not None for each in jaxmem.reanalyse(run, shorter).entries)
    assert "a clear change" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("command", ["score", "calibrate", "census"])
def test_users_text_stays_text(model, tmp_path, command):
    nasty = r"<script>alert(1)</script> $\frac$ {{ x }} 漢"
    rows = [{"id": f"{nasty}{i}", "text": f"{i} {nasty * 2}"} for i in range(8)]
    options = {"prefix": 3, "suffix": 40, "decoding": "temperature=1", "show_text": True}
    data = (
        [Document(nasty, nasty * 4), Document(nasty + "2", "a" + nasty * 3)]
        if command == "census"
        else [rows[:4], rows[4:]][: 1 + (command == "calibrate")]
    )
    result = getattr(jaxmem, command)(model, *data, out=tmp_path / r"<script> $\frac$", **options)
    jaxmem.reanalyse(tmp_path / r"<script> $\frac$", result, out=tmp_path / "both")
    for report in tmp_path.glob("*/report.html"):
        page = lxml.html.fromstring(report.read_text())
        assert not page.xpath("//script | //link | //*[@src and not(starts-with(@src, 'data:'))]")
        assert "<script>" in page.text_content() and r"$\frac$" in page.text_content()


@pytest.mark.pretrained
def test_two_halves_of_one_pool_give_no_finding(data_folder):
    with gzip.open(data_folder / "peps" / "since_2022.jsonl.gz") as file:
        peps = np.random.default_rng(0).permutation([json.loads(line) for line in file])
    options = {"offset": "random", "prefix": 20, "suffix": 5, "alpha": 0.1}
    result = jaxmem.calibrate("EleutherAI/pythia-70m", peps[::2], peps[1::2], **options)
    assert result.rate().low < 0 < result.rate().high
    assert not result.blind_baseline["distinguishable"]


def test_an_exclusion_may_name_a_control_that_was_too_short(model, groups):
    exclude = [{"id": 5, "reason": "quotes"}]
    result = jaxmem.calibrate(
        model, groups[0][:9], [*groups[1][:5], [1]], exclude=exclude, **OPTIONS
    )
    assert [each["reason"] for each in result.removals] == ["quotes (matches no scored row)"]
    assert len(result.test().candidates) == 9 and "Removed: 0." in " ".join(repr(result).split())


def test_prefixes_and_suffixes_may_come_apart(model, groups, capsys):
    (data, suffixes), (controls, theirs) = (np.split(each[:20], [4], axis=1) for each in groups)
    options = {"decoding": "top_k=300", "progress": True}
    apart = jaxmem.calibrate(
        model, data, controls, suffixes=suffixes, control_suffixes=theirs, **options
    )
    assert "control: rows (from Python) with suffixes" in capsys.readouterr().err
    whole = jaxmem.calibrate(model, groups[0][:20], groups[1][:20], **OPTIONS)
    assert apart.table["p_value"] == whole.table["p_value"]


def test_a_mistyped_exclusion_is_refused_even_if_some_control_was_too_short(
    model, groups, tmp_path
):
    controls = tmp_path / "controls.jsonl"
    controls.write_text("".join(f"{row}\n" for row in [*groups[1][:5].tolist(), [1]]))
    result, typo = jaxmem.calibrate(model, groups[0][:9], controls, **OPTIONS), {"id": 55}
    assert len(jaxmem.reanalyse(result, exclude=[{"id": 5, "reason": "x"}]).removals) == 1
    with pytest.raises(JaxmemError, match="the id '55', this fits 0 groups"):
        jaxmem.calibrate(
            model, groups[0][:9], controls, exclude=[typo | {"reason": "x"}], **OPTIONS
        )
    controls.unlink()
    with pytest.raises(JaxmemError, match="no scored row has the id '55'"):
        jaxmem.reanalyse(result, exclude=[typo | {"reason": "x"}])


def test_the_blind_baseline_does_not_learn_documents_by_rote(model):
    rng = np.random.default_rng(3)
    documents = [rng.choice(rng.integers(0, tiny.VOCABULARY, 4), 60) for _ in range(40)]
    options = OPTIONS | {"offset": "random", "per_document": 10}
    result = jaxmem.calibrate(model, documents[:20], documents[20:], **options)
    assert not result.blind_baseline["distinguishable"]
    copies = [np.tile(rng.integers(0, tiny.VOCABULARY, (40, 10)), (5, 1)) for _ in "ab"]
    assert not jaxmem.calibrate(model, *copies, **OPTIONS).blind_baseline["distinguishable"]


def test_excluded_candidates_leave_every_figure(run, tmp_path):
    exclude = [{"id": each, "reason": "x", "group": "candidate"} for each in range(90)]
    figures = jaxmem.reanalyse(run, exclude=exclude[:30]).stored()[1]["extraction"][0]
    assert (figures["rows"]["maximum"]["total"], figures["too_short"]) == (60, 0)
    assert "No candidates" in jaxmem.reanalyse(run, exclude=exclude, out=tmp_path).page().finding[0]


def test_groups_that_cannot_be_treated_alike_are_refused(model, groups):
    with pytest.raises(JaxmemError, match="BOS"):
        jaxmem.calibrate(model, groups[0], [tiny.LICENCE], bos="always", **OPTIONS)
    with pytest.raises(JaxmemError, match="at least 50 tokens"):
        jaxmem.calibrate(model, [("the", " Work")], [("a", " b")], training_corpus=["a b"])


def test_a_run_that_searched_a_corpus_serves_without_one(model):
    rows = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (12, 8))
    corpus = {"training_corpus": [{"ids": rows[0]}], "corpus_column": "ids"}
    first, second = (
        jaxmem.score(model, r, prefix=4, suffix=4, **corpus) for r in np.split(rows, 2)
    )
    assert jaxmem.calibrate(None, first, second, alpha=0.2).test().rank == 1
