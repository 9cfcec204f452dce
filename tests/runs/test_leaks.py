"""Neither a run's folder nor an error gives the text away."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxmem
from jaxmem import JaxmemError
from jaxmem.core.columns import CONTAMINATED
from jaxmem.core.options import ScoreOptions
from jaxmem.study.corpus import CorpusFindings
from jaxmem.text.splitting import split_rows
from jaxmem.text.store import Split
from tests import tiny
from tests.support.paths import FIXTURES
from tests.support.prompts import language
from tests.support.tables import rows, workbook, write


def test_a_pin_cannot_be_guessed_from_a_folder(model, tmp_path):
    def pair(pin):
        return "The PIN is", f" {pin:03}"

    jaxmem.score(model, [pair(417), ("Another", " row")], out=tmp_path)
    stored = set(pq.read_table(tmp_path / "scores.parquet")["hash"].to_pylist())
    summary = json.loads((tmp_path / "summary.json").read_text())
    fingerprint = summary["provenance"]["data"]["fingerprint"]
    guesses = split_rows(map(pair, range(1000)), model, ScoreOptions()).store
    for key in (b"", fingerprint.encode(), bytes.fromhex(fingerprint)):
        assert not stored & {each.digest(key).hex() for each in guesses}

    def hashes(*pairs):
        return {each.decode() for each in split_rows(pairs, model, ScoreOptions()).hashes().flat}

    assert not stored & (hashes(pair(417)) | hashes(pair(417), ("Another", " guess")))
    assert stored == hashes(pair(417), ("Another", " row"))


def test_overlapping_windows_cannot_be_followed_token_by_token():
    document = np.random.default_rng(0).integers(0, tiny.VOCABULARY, 30)
    options = ScoreOptions(prefix=4, suffix=4, offset="random", per_document=100)
    windows = split_rows([document], language(), options)

    def followed(hashes):
        known = list(document[:7])
        for _ in document[7:]:
            guesses = (Split(np.array([*known[-7:], token]), 4) for token in range(tiny.VOCABULARY))
            known += [each.tokens[-1] for each in guesses if each.digest().hex() in hashes]
        return known

    assert followed({each.digest().hex() for each in windows.store}) == list(document)
    assert followed({each.decode() for each in windows.hashes().flat}) == list(document[:7])


def test_the_rows_that_were_not_drawn_are_part_of_the_key():
    options = ScoreOptions(sample=1)
    first, second = (split_rows([([1], [2]), ([3], [n])], language(), options) for n in (4, 5))
    third, fourth = (split_rows([([3], [n]), ([1], [2])], language(), options) for n in (4, 5))
    alike = (first, second) if first.store[0].tokens[0] == 1 else (third, fourth)
    assert alike[0].store.fingerprint == alike[1].store.fingerprint
    assert alike[0].hashes() != alike[1].hashes()


def test_a_released_run_with_plain_hashes_is_searched_for_in_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "runs-0.2.0", tmp_path / "released"))
    run, texts = jaxmem.open_run("score"), [text for _, text in rows("members.jsonl")]
    model, corpus = jaxmem.load("model"), [texts[2]] * 3
    sequences = split_rows("members.jsonl", model, run.options)
    assert run.table["hash"][0].as_py() == sequences.store[0].digest().hex()
    findings = CorpusFindings(corpus, model, run.options, counted=[sequences], progress=False)
    counts = findings.added_to(run, "candidate").rows()["repetitions"].to_pylist()
    assert counts == [3 * texts[2].count(text[4:7]) for text in texts] and counts[2]


def test_controls_with_plain_hashes_are_found_in_a_corpus(model, tmp_path):
    ids = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (6, 70))
    np.save(tmp_path / "controls.npy", ids)
    np.save(tmp_path / "corpus.npy", ids[[4, 1]])
    options = {"prefix": 48, "suffix": 2, "offset": "random", "per_document": 2}
    scores = jaxmem.score(model, tmp_path / "controls.npy", **options)
    plain = [
        Split(ids[row["row"], row["offset"] :][:50], 48).digest().hex()
        for row in scores.table.to_pylist()
    ]
    table = scores.table.set_column(scores.table.column_names.index("hash"), "hash", [plain])
    old = jaxmem.Scores(table, scores.provenance)
    tested = jaxmem.calibrate(
        model, ids[:, ::-1], old, training_corpus=tmp_path / "corpus.npy", **options
    )
    table = tested.controls.scores.table.to_pylist()
    assert {(row["row"], row[CONTAMINATED]) for row in table if row[CONTAMINATED]} == {
        (4, "near-duplicate of corpus.npy, row 0"),
        (1, "near-duplicate of corpus.npy, row 1"),
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "My secret diary\nThe next row\n"),
        ("a.csv", "Alice secret,control,HIV positive\n"),
        ("a.csv", "secret,control\nbob,treated\n"),
        ("a.csv", "1,secret\n2,other\n"),
        ("a.csv", "secret,secret\nalice,smith\n"),
        ("a.csv", "7,The secret is in the body, title, or name\n"),
        ("a.csv", 'tokens\n"1, secret"\n'),
        ("a.xlsx", [["secret", "words"], ["more", "words"]]),
        ("a.json", '{"This is my secret diary": 1}'),
        ("a.json", '{"secret@example.com": 1}'),
        ("a.jsonl", "secret words"),
        ("a.npy", "secret words"),
        ("a.arrow", "secret words"),
        ("a.parquet", "secret words"),
    ],
)
def test_an_error_quotes_no_row(tmp_path, monkeypatch, name, content):
    monkeypatch.chdir(tmp_path)
    workbook(name, a=content) if isinstance(content, list) else write(tmp_path / name, content)
    with pytest.raises(JaxmemError) as caught:
        rows(name)
    assert "secret" not in str(caught.value)


def test_texts_never_become_ids():
    assert rows([{"id": "secret"}], text_column="ID") == [("0", "secret")]
