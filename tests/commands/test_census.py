import json
import math

import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxmem
from jaxmem import Document, JaxmemError, cli
from jaxmem.stats import HeatMap, book_threshold
from jaxmem.stats.census import margin
from tests import oracle, tiny

OPTIONS = {"prefix": 4, "suffix": 2, "decoding": "temperature=1", "stride": 5, "rules": "published"}
FLAGS = [f"--{name}={value}" for name, value in OPTIONS.items()]
BOOK, CONTROL = tiny.LICENCE[500:3500] + tiny.LICENCE[500:900], tiny.LICENCE[9000:9070]


def test_the_threshold_rounds_up_to_a_power_of_ten():
    for highest, expected in [(3e-28, 1e-27), (1e-27, 1e-27), (0.2, 1), (1, 1)]:
        threshold = book_threshold([-np.inf, math.log(highest)])
        assert threshold.measured and threshold.log == pytest.approx(math.log(expected))
        assert threshold.log >= math.log(highest)
    assert margin(math.log(1e-5), math.log(1e-21)) == pytest.approx(16)


def test_a_control_of_zeros_leaves_the_threshold_to_the_budget():
    threshold = book_threshold([-np.inf] * 9, budget=1e5, confidence=0.95)
    assert not threshold.measured and math.exp(threshold.log) == pytest.approx(2.9957e-5, 1e-4)


def test_coverage_and_passages_equal_a_count_of_characters():
    rng = np.random.default_rng(0)
    for count in [0, 1, *rng.integers(2, 120, 60)]:
        start = rng.integers(0, 460, count)
        end, log_q = start + rng.integers(0, 40, count), -rng.integers(0, 9, count).astype(float)
        log_q[rng.random(count) < 0.3] = -np.inf
        best = np.full(500, -np.inf)
        for a, b, score in zip(start, end, log_q, strict=True):
            best[a:b] = np.maximum(best[a:b], score)
        heat = HeatMap.paint(start, end, log_q, 500)
        assert list(heat.best_within(np.arange(500), np.arange(500) + 1)) == list(best)
        for level in (-np.inf, -5, -2.5, 0):
            assert heat.coverage(level) == np.mean(best > level)
            bounds = np.flatnonzero(np.diff(best > level, prepend=False, append=False)).reshape(
                -1, 2
            )
            assert list(zip(*heat.passages(level), strict=True)) == [
                (a, b, best[a:b].max()) for a, b in bounds
            ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("books")
    (folder / "book.txt").write_bytes(("\ufeff" + BOOK.replace("\n", "\r\n")).encode())
    (folder / "other.txt").write_text(tiny.LICENCE[5000:5600])
    (folder / "control.txt").write_text(CONTROL)
    return folder


@pytest.fixture(scope="module")
def run(model, files):
    jaxmem.census(model, files / "book.txt", files / "control.txt", out=files / "run", **OPTIONS)
    return files / "run"


def by_hand(twin, text):
    """Each window's span and score."""
    for start in range(0, len(text), 5):
        encoding = tiny.tokenizer()(text[start:])
        if len(ids := encoding["input_ids"][:6]) == 6:
            first, end = (start + len(tiny.tokenizer().decode(ids[:n])) for n in (4, 6))
            yield first, end, oracle.log_prob(twin, ids, 4, "temperature=1")


def test_a_census_follows_the_definitions(run, twin):
    rows = [
        r for r in pq.read_table(run / "scores.parquet").to_pylist() if r["decoding"] != "greedy"
    ]
    book, control = list(by_hand(twin, BOOK)), list(by_hand(twin, CONTROL))
    assert [row["group"] for row in rows] == ["candidate"] * len(book) + ["control"] * len(control)
    np.testing.assert_allclose(
        [(r["start"], r["end"], r["log_prob"]) for r in rows], book + control, atol=1e-4
    )

    tau = math.ceil(max(score for *_, score in control) / math.log(10)) * math.log(10)
    above = {at for start, end, score in book if score > tau for at in range(start, end)}
    census = jaxmem.open_run(run)
    assert census.log_threshold() == pytest.approx(tau)
    assert 0 < census.coverage() == len(above) / len(BOOK)
    assert {at for each in census.passages() for at in range(each["start"], each["end"])} == above
    assert all(each["line"] == BOOK.count("\n", 0, each["start"]) + 1 for each in census.passages())
    assert [row["verdict"] != "no claim" for row in rows[: len(book)]] == [
        s > tau for *_, s in book
    ]
    cheap = {
        at
        for a, b, s in book
        if s > tau and 1 - (1 - math.exp(s)) ** 1e4 >= 0.95
        for at in range(a, b)
    }
    assert census.coverage(budget=1e4) == len(cheap) / len(BOOK) < census.coverage()
    assert not any(b"Contribution" in path.read_bytes() for path in run.iterdir())


def test_one_control_serves_many_books_and_other_procedures_are_refused(model, saved, files, run):
    again = jaxmem.census(model, files / "other.txt", run, **OPTIONS)
    assert again.log_threshold() == jaxmem.open_run(run).log_threshold()
    assert (
        jaxmem.census(None, run, run, rules="published").coverage()
        == jaxmem.open_run(run).coverage()
    )
    with pytest.raises(JaxmemError, match="prefix was 4, and is 5"):
        jaxmem.census(model, files / "other.txt", run, **OPTIONS | {"prefix": 5})
    with pytest.raises(JaxmemError, match="model's fingerprint"):
        jaxmem.census(saved("gpt2")[1], files / "other.txt", run, **OPTIONS)


def test_pairs_give_the_global_threshold(folder, files, tmp_path):
    (files / "pairs.csv").write_text("Data;Controls\nbook.txt;control.txt\nother.txt;book.txt\n")
    cli.main(
        ["census", f"--model={folder}", f"--pairs={files}/pairs.csv", f"--out={tmp_path}", *FLAGS]
    )
    census = jaxmem.open_run(tmp_path)
    own = [census.log_threshold(document=name) for name in ("book.txt", "other.txt")]
    assert census.log_global_threshold() == own[1] > own[0]
    figures = json.loads((tmp_path / "summary.json").read_text())["figures"][0]
    assert figures["global_coverage"] < figures["coverage"]


def test_without_a_control_nothing_is_claimed(model, twin, tmp_path):
    census = jaxmem.census(model, BOOK, out=tmp_path, **OPTIONS)
    assert set(census.table["verdict"].to_pylist()) == {"no claim"}
    spanned = {at for start, end, _ in by_hand(twin, BOOK) for at in range(start, end)}
    assert census.document().heat.coverage(-np.inf) == len(spanned) / len(BOOK)
    assert (tmp_path / "heat_map.pdf").exists()
    with pytest.raises(JaxmemError, match="without a control"):
        census.coverage()


def test_excluded_ranges_are_listed_with_the_threshold_before_and_after(run):
    before = jaxmem.open_run(run)
    control = before.document().control.surveys[0].windows
    worst = control.where(control.log_q == control.log_q.min())
    ranges = [(0, worst["start"][0]), (worst["end"][0], len(CONTROL))]
    exclude = [{"start": a, "end": b, "reason": "quotes"} for a, b in ranges if a < b]
    exclude.append({"id": "book.txt", "start": 0, "end": 1000, "reason": "preface"})
    after = jaxmem.reanalyse(run, exclude=exclude)
    figures = after.document().figures
    assert figures["log10_threshold"] < figures["log10_threshold_before_removals"]
    assert figures["characters"] == len(BOOK) - 1000 and after.passages()[0]["start"] >= 1000
    assert {each["reason"] for each in after.removals} == {"quotes", "preface"}
    assert "windows were removed" in after.page().compared_with[0]
    emptied = jaxmem.reanalyse(run, exclude=[{"id": "control.txt", "reason": "seen"}])
    assert "no claim is made" in emptied.page().finding[0]


def test_a_corpus_removes_only_the_windows_that_it_holds(model):
    control = Document("control", tiny.LICENCE[2000:3000])
    options = OPTIONS | {"prefix": 48, "training_corpus": ["Other words.", tiny.LICENCE[2000:2400]]}
    removals = jaxmem.census(model, BOOK[:300], control, **options).removals
    assert {each["reason"] for each in removals} == {"near-duplicate of row 1"}
    assert removals[0]["start"] < 200 and 380 < removals[-1]["end"] < 440


def test_text_is_shown_only_from_the_original_file(run, files, tmp_path):
    cli.main(["report", str(run), "--show_text", "--budget=1e9", f"--out={tmp_path}/shown"])
    assert 'class="text"' in (tmp_path / "shown" / "report.html").read_text()
    (files / "control.txt").rename(moved := files / "moved.txt")
    try:
        with pytest.raises(JaxmemError, match="another fingerprint"):
            jaxmem.reanalyse(run, show_text=True, originals=[files / "other.txt"])
        assert CONTROL in jaxmem.reanalyse(run, show_text=True, originals=[moved]).texts.values()
    finally:
        moved.rename(files / "control.txt")


def test_the_hashes_of_windows_cannot_be_checked_against_a_guess(model, run):
    """If they could, overlapping windows would give a book away a few characters at a time."""
    guessed = jaxmem.census(model, Document("start", BOOK[:300].replace("\n", "\r\n")), **OPTIONS)
    known = jaxmem.open_run(run).table
    assert guessed.table["start"][:40] == known["start"][:40]
    assert not set(guessed.table["hash"].to_pylist()) & set(known["hash"].to_pylist())
