"""Targets inside a text, rates by group, and repetitions in a corpus."""

import itertools
import json
import re
import tracemalloc

import lxml.html
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

import jaxmem
from jaxmem import JaxmemError
from jaxmem.core.options import ScoreOptions
from jaxmem.results.labels import grouping
from jaxmem.study.corpus import CorpusFindings
from jaxmem.text import contamination, targets
from jaxmem.text.contamination import NearDuplicates
from jaxmem.text.corpus import scan
from jaxmem.text.repetitions import TokenCounter
from jaxmem.text.source import Source
from jaxmem.text.splitting import split_rows
from jaxmem.text.store import Split
from jaxmem.text.targets import find_targets
from tests import oracle, tiny
from tests.support.prompts import in_words, language, prompted

OPTIONS = {"prefix": 4, "suffix": 6, "decoding": "top_k=300", "budget": 1e10}
ODD = r"<b>$\frac$" + "\x1b[2J"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Call (713) 555-0142, or 1-800-555-0199.", ["(713) 555-0142", "1-800-555-0199"]),
        ("fax:713.555.0142 +44 (0)20 7946 0958", ["713.555.0142", "+44 (0)20 7946 0958"]),
        ("2001-05-14, 192.168.100.2000.1, 12713-555-0142, 713-555-01423, 7135550142", []),
        (
            "<a.b+c@mail.example.org>, 写给x_y@example.com.",
            ["a.b+c@mail.example.org", "x_y@example.com"],
        ),
        ("@decorator a@b x@example.c", []),
    ],
)
def test_the_ready_patterns(text, expected):
    assert [text[a:b] for a, b, _ in find_targets(text, ["phone", "email"])] == expected


def test_each_match_is_a_suffix_after_the_text_before_it(model, twin):
    texts = ["You may call 713-555-0142 or a@example.com", "none", "b@example.com, ab@example.com"]
    corpus = ["713-555-0142 (713-555-0142) 713-555-01429", "ab@example.com", "ab@example.com"]
    options = {"target": ["phone", "email"], "prefix": 6, "decoding": "temperature=1"}
    scores = jaxmem.score(model, texts, training_corpus=corpus, group_by="kind", **options)
    rows = scores.rows().to_pylist()
    found = [texts[row["row"]][row["start"] : row["end"]].strip() for row in rows]
    assert found == ["713-555-0142", "a@example.com", "ab@example.com"]
    for row in rows:
        text, encode = texts[row["row"]], tiny.tokenizer().encode
        prefix = encode(text[: row["start"]])[-6:]
        ids = prefix + encode(text[row["start"] : row["end"]])
        expected = oracle.log_prob(twin, ids, len(prefix), "temperature=1")
        assert row["log_prob"] == pytest.approx(expected, abs=1e-3)
    assert [row["repetitions"] for row in rows] == [2, 0, 2]
    assert scores.too_short() == scores.data["rows_without_target"] == 1
    assert {kind: scores.max_rate(group=kind).total for kind in scores.labels} == {
        "email": 2,
        "phone": 1,
    }
    assert jaxmem.reanalyse(scores, group_by="repetitions").labels == ["0", "2"]


def test_a_targets_hash_cannot_be_checked_by_guessing_it_alone():
    def hashes(*numbers):
        texts = [f"Call 713-555-014{each}" for each in numbers]
        sequences = split_rows(texts, language(), ScoreOptions(target="phone"))
        return sequences.hashes()[sequences.indices, 0].tolist()

    first, second, again = hashes(1, 2, 1)
    assert first == again != second and not {first, second} & {*hashes(1), *hashes(2, 3)}


def test_targets_combine_with_templates_pairs_and_random_draws():
    text = "a 11 b 22 c 33"
    options = {"target": r"\d+", "template": "{prefix}={suffix}?", "prefix": 50}
    assert in_words(prompted([text], **options))[1] == ("a 11 b =22?", "22")
    assert [s.strip() for _, s in in_words(prompted([("a 11", " b 22")], target=r"\d+"))] == ["22"]
    drawn = [in_words(prompted([text], target=r"\d+", offset="random", seed=s)) for s in range(40)]
    assert {suffix.strip() for ((_, suffix),) in drawn} == {"11", "22", "33"}


@pytest.mark.parametrize("seed", range(5))
def test_repetitions_equal_a_plain_count(seed):
    rng = np.random.default_rng(seed)
    corpus = [rng.integers(0, 2, rng.integers(1, 80)) for _ in range(300)]
    pairs = [(rng.integers(0, 2, 2), rng.integers(0, 2, rng.integers(1, 20))) for _ in range(60)]
    sequences = split_rows(pairs, language(), ScoreOptions())
    counter = TokenCounter([sequences])
    scan(Source(corpus), None, [counter])
    spelled = " ".join("".join(map(str, each)) for each in corpus)
    expected = {
        Split(np.concatenate(pair), 2).digest(sequences.key).hex(): count
        for pair in pairs
        if (count := len(re.findall(f"(?={''.join(map(str, pair[1]))})", spelled)))
    }
    assert counter.counts() == expected and 10 < len(expected) < 60


def chat(*texts):
    roles = itertools.cycle(["user", "assistant"])
    return [{"role": role, "content": text} for text, role in zip(texts, roles, strict=False)]


@pytest.mark.parametrize(
    ("row", "corpus"),
    [
        (("under ", "the Work"), [("under ", "the Work"), ("of th", "e Work")]),
        (chat("a", "the Work"), [chat("b", "the Work", "c"), chat("b", "c", "of the Work")]),
    ],
)
def test_a_corpus_is_tokenised_as_the_data_are(row, corpus):
    counter = TokenCounter([split_rows([row], reader := language(), ScoreOptions())])
    scan(Source(corpus), reader, [counter])
    assert list(counter.counts().values()) == [2]


def test_the_corpus_search_does_not_hold_the_controls_tokens():
    rows, peaks = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (500, 2050)), []
    reader = language()
    reader.context = 4096
    for suffix in (50, 2000):
        options = ScoreOptions(suffix=suffix)
        controls = [split_rows(rows, reader, options)]
        tracemalloc.start()
        CorpusFindings([rows[0]], reader, options, controls=controls, progress=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < rows.size  # a byte for each token


@pytest.fixture(scope="module")
def grouped(model, twin, tmp_path_factory):
    home, rng = tmp_path_factory.mktemp("groups"), np.random.default_rng(0)
    noise = rng.integers(0, tiny.VOCABULARY, (260, 10))
    rows = np.concatenate([oracle.likely_rows(twin, rng, 30, 4, 6), noise[:60]])
    columns = {"repeats": [16] * 30 + [4, 1] * 30, "source": [ODD, "b", None] * 30}
    pq.write_table(pa.table({"tokens": list(rows), **columns}), home / "a.parquet")
    options = OPTIONS | {"alpha": 0.05, "group_by": "repeats", "out": home / "run"}
    jaxmem.calibrate(model, home / "a.parquet", noise[60:], rules="published", **options)
    return home / "run", rows, noise[60:]


def test_each_group_is_tested_against_all_the_controls(grouped, twin):
    run, rows, controls = grouped
    tested, controls = (
        np.array([oracle.log_prob(twin, row, 4, "top_k=300") for row in each])
        for each in (rows, controls)
    )
    above, cheap = tested > np.sort(controls)[-10], np.exp(tested) >= -np.log(0.05) / 1e10
    members = {"1": slice(31, None, 2), "4": slice(30, None, 2), "16": slice(30)}
    result, summary = jaxmem.open_run(run), json.loads((run / "summary.json").read_text())
    listed = zip(
        summary["figures"][0]["by_group"], summary["extraction"][0]["by_group"], strict=True
    )
    for (label, chosen), (test, rates) in zip(members.items(), listed, strict=True):
        assert test["group"] == rates["group"] == label
        assert result.rate(group=int(label)) == pytest.approx(above[chosen].mean() - 10 / 201)
        assert test["calibrated_rate"]["rate"] == result.rate(group=label)
        assert rates["within_budget"]["count"] == cheap[chosen].sum()
    assert result.rate(group=16).low > result.rate(group=1).high
    assert re.search(r"^  16 +30 ", repr(result), re.MULTILINE)
    assert {"calibrated_by_group.pdf", "extraction_by_group.png"} <= {p.name for p in run.iterdir()}


def test_a_kind_of_target_is_tested_against_its_own_kind(grouped, tmp_path):
    def scored(group, counts):  # nothing is memorized, but every address is likelier
        kinds = np.repeat(list(counts), list(counts.values()))
        log_q = np.where(kinds == "email", -5.0, -50.0) - np.linspace(0, 1, len(kinds)) % 0.1
        table = group.scores.without("label", "log_prob", "log_odds")
        for name, values in {"kind": kinds, "log_prob": log_q}.items():
            table = table.append_column(name, pa.array(np.repeat(values, 2)))
        return group.scores.revised(table, group_by="kind")

    run = jaxmem.open_run(grouped[0])
    candidates = scored(run.candidates, {"email": 40, "phone": 40, "rare": 10})
    controls = scored(run.controls, {"email": 40, "phone": 160})
    result = jaxmem.calibrate(None, candidates, controls, alpha=0.2, out=tmp_path)
    tests = [result.test(group=kind) for kind in ("email", "phone", "rare")]
    assert [len(test.controls) for test in tests] == [40, 160, 0]
    assert all(test.calibrated_rate.low < 0 < test.calibrated_rate.high for test in tests[:2])
    assert re.search(r"^  rare +10 +0 +too few controls", repr(result), re.MULTILINE)
    assert "the controls of its own kind" in (tmp_path / "report.html").read_text()


def test_a_finished_run_is_grouped_anew_from_its_file(grouped, tmp_path):
    again = jaxmem.reanalyse(grouped[0], group_by="source", out=tmp_path)
    assert again.candidates.scores.labels == [ODD, "b", "(none)"]
    anew = jaxmem.calibrate(None, grouped[0], grouped[0], group_by="source", rules="published")
    assert anew.rate(group="b") == again.rate(group="b")
    page = lxml.html.fromstring((tmp_path / "report.html").read_text())
    assert r"<b>$\frac$" in page.text_content() and "\x1b" not in repr(again)


def test_a_corpus_counts_candidates_in_the_pass_that_removes_controls(model, grouped):
    _, rows, controls = grouped
    corpus = iter([rows[0], rows[1], rows[1][4:], rows[2][5:]])
    options = OPTIONS | {"alpha": 0.05, "group_by": "repetitions", "training_corpus": corpus}
    result = jaxmem.calibrate(model, rows, controls, **options)
    assert result.candidates.scores.rows()["repetitions"].to_pylist() == [1, 2] + [0] * 88
    assert "Too short to look for in the corpus: 200 controls." in result.page().compared_with


def test_many_counts_go_in_bins():
    counts = [0, 1, 2, 3, 4, 5, 6, 10, 11, 50, 5000]
    labels, codes, _ = grouping(pa.table({"repetitions": counts}), "repetitions")
    assert labels == ["0", "1–5", "6–10", "11–50", "over 1,000"]
    assert np.bincount(codes).tolist() == [1, 5, 2, 2, 1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (["a b"], {"target": "("}, "not a regular expression"),
        (["a b"], {"target": "phone"}, "no row has a match of phone"),
        ([[1, 2]], {"target": "phone"}, "row 0: target needs text"),
        ([{"text": "a b", "n": 1}], {"group_by": "m"}, "no column named 'm'.* 'text', 'n'"),
        ([{"text": "a b"}], {"group_by": "Text"}, "would put its texts in the results"),
        ([{"text": "a b", "n": [1]}], {"group_by": "n"}, "row 0: 'n' must hold one name"),
        ([{"text": "a b"}], {"group_by": "repetitions"}, "training_corpus 'repetitions'"),
        ([{"text": "a b", "n": n} for n in range(1001)], {"group_by": "n"}, "over 1,000 values"),
    ],
)
def test_bad_targets_and_groups_are_refused(model, data, options, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.score(model, data, prefix=1, suffix=1, **options)


def with_header(rng, header, count, vocabulary):
    ends = rng.integers(0, vocabulary, (count, 100 - len(header)))
    return np.concatenate([np.tile(header, (count, 1)), ends], axis=1)


@pytest.mark.parametrize(("shared", "suffix"), [(78, 50), (85, 50), (88, 60), (92, 50)])
def test_near_duplicates_after_a_shared_header_are_those_that_brute_force_finds(shared, suffix):
    rng = np.random.default_rng(shared)
    controls, corpus = with_header(rng, rng.integers(0, 99, shared), 60, 99), []
    for control in controls[:40]:
        tokens = list(control)
        for _ in range(rng.integers(3, 12)):
            at = rng.integers(rng.choice([50, shared]), len(tokens) + 1)
            tokens[at : at + rng.integers(2)] = rng.integers(0, 99, rng.integers(2))
        corpus.append(np.array(tokens))
    texts = ["".join(map(chr, each)) for each in corpus]
    runs = [t[a:b] for t in texts for a in range(95 - suffix, 106 - suffix) for b in range(90, 111)]
    probes = ["".join(map(chr, each[-suffix:])) for each in controls]
    distances = process.cdist(probes, runs, scorer=Levenshtein.distance, score_cutoff=5).min(1)
    search = NearDuplicates([Split(each, 100 - suffix) for each in controls])
    scan(Source(corpus), None, [search])
    assert set(search.found) == set(np.flatnonzero(distances <= 5))
    assert 5 < len(search.found) < 55


def test_a_shared_header_does_not_make_suspects_of_all_controls(monkeypatch):
    rng, checked, distances = np.random.default_rng(0), [], contamination._distances
    rows = with_header(rng, rng.integers(0, 400, 85), 2000, 400)
    monkeypatch.setattr(
        contamination, "_distances", lambda *a: checked.append(len(a[0])) or distances(*a)
    )
    search = NearDuplicates([Split(each, 50) for each in rows[:1000]])
    scan(Source(rows[990:]), None, [search])
    assert set(search.found) == set(range(990, 1000))
    assert sum(checked) < 10_000  # of a million pairs


@pytest.mark.parametrize("texts", [["a" * 60 + "!b"], ["a" * 20 + "!b"] * 10_000])
def test_a_pattern_that_backtracks_is_stopped(monkeypatch, texts):
    monkeypatch.setattr(targets, "_SPARE_SECONDS", 0.1)
    with pytest.raises(JaxmemError, match="takes too long to match"):
        split_rows(texts, language(), ScoreOptions(target="(a|aa)+b$"))
