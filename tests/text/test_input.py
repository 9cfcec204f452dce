import json

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import jaxmem
from jaxmem import JaxmemError
from jaxmem.commands.sweep import CALLS
from jaxmem.core.layout import Layout
from jaxmem.core.options import ScoreOptions
from jaxmem.study.originals import with_text
from jaxmem.sweeps.config import read_config
from jaxmem.sweeps.grid import Grid
from jaxmem.text.source import Source, sample
from jaxmem.text.splitting import split_rows
from tests import oracle, tiny
from tests.support.paths import FIXTURES
from tests.support.prompts import language
from tests.support.tables import JSONL, ROWS, table, write


def read(data, text_column=None):
    return [
        {"id": record.id, "text": record.content}
        for record in Source(data, Layout(text_column=text_column))
    ]


SAME_ROWS = {
    "a.jsonl": JSONL,
    "a.jsonl.gz": JSONL,
    "a.jsonl.zst": JSONL,
    "WINDOWS.JSONL": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "a.csv": table(),
    "a.tsv": table("\t"),
    "a [1].csv.gz": table(),
    "semicolons.csv": table(";", (" ID", "Text ")),
    "windows.csv": "\ufeff" + table().replace("\n", "\r\n"),
    "titled.csv": "text\nExported today,\n\n" + table() + ",\n\n",
    "excel.csv": "sep=;\n" + table(";"),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_a_file_as_people_save_it_gives_the_same_rows_and_fingerprint(tmp_path, name):
    file, clean = Source(write(tmp_path / name, SAME_ROWS[name])), Source(ROWS)
    assert [(r.id, r.content) for r in file] == [(r.id, r.content) for r in clean]
    assert file.describe()["fingerprint"] == clean.describe()["fingerprint"]


def test_parquet_and_a_glob_of_shards(tmp_path):
    for shard in (0, 1):
        pq.write_table(pa.Table.from_pylist(ROWS).drop(["id"]), tmp_path / f"{shard}.parquet")
    expected = [{"id": str(i), "text": row["text"]} for i, row in enumerate(ROWS * 2)]
    assert read(tmp_path / "*.parquet") == read(tmp_path) == expected


def test_a_folder_of_texts(tmp_path):
    (tmp_path / "inner").mkdir()
    write(tmp_path / "b.txt", "\ufeffone\r\ntwo")
    write(tmp_path / "inner" / "a", "three")
    write(tmp_path / ".DS_Store", b"\0\xff")
    assert read(tmp_path) == [
        {"id": "b.txt", "text": "one\ntwo"},
        {"id": "inner/a", "text": "three"},
    ]


def test_token_ids_and_pairs_from_any_format(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 2, 3]], np.uint16))
    pq.write_table(pa.table({"mine": [[1, 2, 3]]}), tmp_path / "a.parquet")
    for data, column in [
        (tmp_path / "a.npy", None),
        (tmp_path / "a.parquet", "mine"),
        (write(tmp_path / "a.jsonl", '{"input_ids": [1, 2, 3]}'), None),
        (write(tmp_path / "a.csv", 'tokens\n"[1, 2, 3]"'), None),
        (write(tmp_path / "b.csv", "tokens\n1 2 3"), None),
        (iter([(1, 2, 3)]), None),
    ]:
        assert list(read(data, column)[0]["text"]) == [1, 2, 3]
    assert read(write(tmp_path / "c.csv", "Prefix,Suffix\na, b"))[0]["text"] == ("a", " b")
    assert read(write(tmp_path / "d.csv", 'id, text\na, "b, c"')) == [{"id": "a", "text": "b, c"}]
    assert list(read([[1, 2]])[0]["text"]) == [1, 2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSONL + '{"text": "cut', "a.jsonl, line 4: expected one JSON"),
        ("a.jsonl", JSONL + '{"body": "x"}', "line 4: no column named 'text'"),
        ("a.jsonl", '{"body": "x", "n": 1}', "columns are 'body', 'n'"),
        ("a.jsonl", '{"text": 5}', "line 1: expected a text"),
        ("a.jsonl", '{"text": "\\ud800"}', "line 1: neither valid Unicode"),
        ("a.jsonl", '{"tokens": [1.5]}', "line 1: expected a text or a list of integer"),
        (
            "a.jsonl",
            '{"text": "", "body": "x"}',
            "empty in every row. The columns are 'text', 'body'",
        ),
        ("a.jsonl", "\n", "empty"),
        ("a.json", '["one text",\n"another"', "line 2: .* ends within the array"),
        ("a.json", '["one text" "another"]', "a comma is missing"),
        ("a.json", '["a", "b"]\n["c", "d"]', "line 2: .*more follows the array"),
        ("a.csv", "n;body\n1;x", "columns are 'n', 'body'"),
        ("a.csv", table() + "c,one,two\n", "line 8: 3 cells under 2 columns"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "line 2: broken quoting"),
        ("a.csv", "text,text\na,b", "more than one column"),
        ("a.csv", "text\nfine\ncafé".encode("cp1252"), "line 3: not UTF-8"),
        ("a.csv", table().encode("utf-16"), "not UTF-8"),
        ("a.parquet", "text", "not a readable Parquet"),
        ("a.npy", "text", "not a readable .npy"),
    ],
)
def test_bad_files_get_one_line_that_says_where(tmp_path, name, content, message):
    with pytest.raises(JaxmemError, match=message) as caught:
        read(write(tmp_path / name, content))
    assert "\n" not in str(caught.value)


def test_a_compressed_file_that_is_cut_off_is_not_read_in_part(tmp_path):
    path = write(tmp_path / "a.jsonl.gz", JSONL * 1000)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(JaxmemError, match=r"a\.jsonl\.gz"):
        read(path)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[1, 2], [1, -1]], {}, "row 1: token id -1 is outside"),
        ([[1, 2], [1, 2], [1, 2, 400]], {}, "row 2: token id 400 is outside"),
        ([[1, 2**40]], {}, "row 0: token id 1099511627776"),
        ([[1, 2]], {"prefix": 100, "suffix": 30}, "130 tokens, but the model's context is 128"),
        ([([1] * 100, [1] * 30)], {}, "row 0: prefix and suffix have 130"),
        (["a", "b"], {}, "all 2 rows are too short"),
        ([("a", "b"), "c"], {}, "row 1: .* mixed"),
        ([], {}, "empty"),
        ("a text, not a list", {}, "give texts in a list"),
        ({"text": ["a"]}, {}, "iterable of rows"),
        (["a"], {"suffix": 0}, "suffix must be at least 1"),
        (["a"], {"estimator": "sample"}, "estimator needs epsilon"),
        (["a"], {"bos": "yes"}, "bos must be one of"),
        (["a"], {"decodings": "greedy"}, "no option decodings; try decoding"),
    ],
)
def test_unusable_input_is_refused(model, data, options, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.score(model, data, **{"prefix": 1, "suffix": 1} | options)


def test_sampling_is_uniform_seeded_and_in_order():
    records = list(Source(["text"] * 20))
    draws = [[record.row for record in sample(records, 5, seed)] for seed in range(1000)]
    assert draws[0] == sorted(set(draws[0])) == [record.row for record in sample(records, 5, 0)]
    assert stats.chisquare(np.bincount(np.ravel(draws))).pvalue > 0.001


def test_real_messy_files(data_folder):
    messy = data_folder / "messy"
    assert len(read(messy / "HumanEval.jsonl.gz", "prompt")) == 164
    assert len(read(messy / "gsm8k_test.parquet", "question")) == 1319
    assert read(messy / "spreadsheet_export.csv")[0]["id"] == "000"
    assert next(iter(Source(messy / "gsm8k_test.parquet"))).content.suffix.endswith("#### 18")
    for name, column in [
        ("HumanEval.jsonl.gz", "prompt"),
        ("empty_text_column.jsonl.gz", "original"),
    ]:
        with pytest.raises(JaxmemError, match=f"The columns are .*{column}"):
            read(messy / name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 1, "samples": 1000}, "samples needs estimator=sample"),
        ({"epsilon": 1, "replicates": 3}, "replicates needs estimator=unbiased"),
        ({"epsilon": 1, "estimator": "sample", "beam_width": 5}, "beam_width needs estimator=beam"),
        ({"distance": "levenshtein"}, "distance needs epsilon"),
        ({"corpus_column": "body"}, "corpus_column needs training_corpus"),
        ({"corpus_format": "csv"}, "corpus_format needs training_corpus"),
        ({"text_column": "a", "suffix_column": "b"}, "but not both"),
        ({"text_column": "body"}, "text_column names a column, but .*a.txt, read as text, has no"),
        ({"suffix_column": "body"}, "suffix_column names a column"),
        ({"training_corpus": ["a"], "corpus_column": "body"}, "corpus_column names a column"),
        ({"data": [tiny.LICENCE], "format": "csv"}, "format is for files"),
        ({"data": [[1] * 100], "bos": "always"}, "bos=always is for texts"),
        ({"data": [("a", " b")], "suffix": 9}, "suffix has no effect"),
        ({"data": [("a", " b")], "prefix": 9}, "prefix length has no effect"),
        ({"target": "Work", "suffix": 9}, "suffix has no effect"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(model, tmp_path, options, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.score(model, **{"data": write(tmp_path / "a.txt", tiny.LICENCE)} | options)


def test_a_run_that_recorded_such_options_still_opens_and_shows_its_text(model, tmp_path):
    path = write(tmp_path / "a.html", "<p>Read as plain text, markup and all</p>")
    scores = jaxmem.score(model, path, format="text", prefix=2, suffix=6)
    settings = scores.provenance["settings"] | {"samples": 7, "text_column": "body"}
    data = {name: value for name, value in scores.data.items() if name != "format"}
    del settings["format"]
    old = jaxmem.Scores(scores.table, scores.provenance | {"settings": settings, "data": data})
    assert old.options.samples == 7
    assert with_text(old, []).table["prefix_text"][0].as_py() == "<p"


def test_one_line_says_how_each_input_was_read(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    texts = [None, tiny.LICENCE[:300], "a", "", tiny.LICENCE[300:600], "b", "c"]
    write(tmp_path / "\x1b\n.json", json.dumps([{"Body": text} for text in texts]))
    write(tmp_path / "corpus", "one\ntwo\n")
    options = {"text_column": "body", "training_corpus": "corpus", "corpus_format": "lines"}
    jaxmem.score(model, "\x1b\n.json", prefix=2, suffix=6, progress=True, **options)
    assert [line for line in capsys.readouterr().err.split("\n") if " rows" in line] == [
        r"data: \x1b\n.json (json, column 'body'): 7 rows, 2 empty, 3 too short",
        "training corpus: corpus (lines): 2 rows, 0 empty",
    ]


def test_two_files_are_scored_as_pairs_and_read_again(model, twin, tmp_path):
    ids = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (3, 8)).astype(np.uint16)
    np.save(tmp_path / "a.npy", ids[:, :2])
    np.save(tmp_path / "b.npy", ids[:, 2:])
    options = {"decoding": "temperature=1"}
    scores = jaxmem.score(model, tmp_path / "a.npy", suffixes=tmp_path / "b.npy", **options)
    expected = [oracle.log_prob(twin, row, 2, "temperature=1") for row in ids]
    assert scores.log_probs() == pytest.approx(expected, abs=1e-3)

    first, second = write(tmp_path / "a", "the\nof"), write(tmp_path / "b", " Work\n any")
    scores = jaxmem.score(model, first, suffixes=second, format="lines", **options)
    moved = second.rename(tmp_path / "moved")
    assert with_text(scores, [moved]).rows()["suffix_text"].to_pylist() == [" Work", " any"]
    for files in ([moved], [moved, first]):
        jaxmem.reanalyse(scores, originals=files, show_text=True)
    moved.rename(second)
    for files in (["absent"], [first, write(moved, " other\n words")]):
        with pytest.raises(JaxmemError, match=f"not the original of any run: .*{files[-1]}"):
            jaxmem.reanalyse(scores, originals=files, show_text=True)


def test_empty_rows_among_pairs_are_counted():
    sequences = split_rows([None, ("a", " b"), (None, None), ""], language(), ScoreOptions())
    assert (sequences.ids, sequences.data["considered"], sequences.data["empty"]) == (["1"], 4, 3)


def test_a_row_one_longer_than_the_context(saved):
    """GPT-2 learns its positions, so it has none past its context."""
    twin, folder = saved("gpt2", max_position_embeddings=9, vocab_size=6)
    row = np.random.default_rng(0).integers(0, 6, 10)
    options = {"prefix": 8, "suffix": 2, "decoding": "temperature=1", "beam_width": 36}
    model = jaxmem.load(folder, devices=jax.devices()[:1])
    scores = jaxmem.score(model, [row], epsilon=1, distance="hamming", **options)
    near = [end for end in np.ndindex(6, 6) if np.sum(end != row[8:]) <= 1]
    each = {end: oracle.log_prob(twin, [*row[:8], *end], 8, "temperature=1") for end in near}
    assert scores.log_probs(epsilon=0)[0] == pytest.approx(each[*row[8:]], abs=1e-4)
    del each[0, row[9]]  # the end-of-text token ends a continuation
    assert scores.log_probs()[0] == pytest.approx(np.logaddexp.reduce([*each.values()]), abs=1e-4)


@pytest.mark.parametrize(
    ("command", "names", "format"),
    [("calibrate", ("a.txt", "b.jsonl"), "lines"), ("census", ("a.html", "b.txt"), "html")],
)
def test_a_format_for_the_data_is_not_forced_on_the_controls(
    model, tmp_path, command, names, format
):
    files = [write(tmp_path / name, JSONL) for name in names]
    with pytest.raises(JaxmemError, match=f"{names[1]} is named as"):
        getattr(jaxmem, command)(model, *files, format=format)


@pytest.mark.parametrize(
    ("name", "advice"), [("c.dat", "--corpus_format=json"), ("c.jsonl", "with --corpus_column$")]
)
def test_an_error_about_the_corpus_names_its_own_flags(model, tmp_path, name, advice):
    corpus = write(tmp_path / name, '{"content": "a"}\n' * 2)
    with pytest.raises(JaxmemError, match=advice):
        jaxmem.score(model, [tiny.LICENCE], training_corpus=corpus)


def test_finished_runs_and_lists_are_announced_and_take_no_layout(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(FIXTURES / "runs-0.2.0")
    for option in ({"format": "lines"}, {"text_column": "body"}, {"sample": 3}):
        with pytest.raises(JaxmemError, match="no effect on finished runs"):
            jaxmem.calibrate(None, "calibrate", "calibrate", **option)
    exclude = write(tmp_path / "a.csv", "id,reason\n3,seen\n")
    jaxmem.reanalyse("calibrate", exclude=exclude, progress=True)
    pairs, ranges = [("census", "census")], []
    jaxmem.census(None, pairs=pairs, exclude=ranges, rules="published", progress=True)
    assert capsys.readouterr().err.splitlines()[:6] == [
        "run: calibrate (a finished calibrate run): its saved scores",
        f"exclude: {exclude} (csv): 1 row",
        "candidate: census (a finished census run): its saved scores",
        "control: census (a finished census run): its saved scores",
        "pairs: rows (from Python): 1 row",
        "exclude: rows (from Python): 0 rows",
    ]


def test_a_sweeps_shared_lengths_pass_over_its_pairs():
    def suffixes(**data):
        config = {"models": "m", "data": data, "options": {"prefix": 8, "suffix": 9}}
        return [
            task.keywords.get("suffix") for task in Grid.of(read_config(config), CALLS, None).tasks
        ]

    pairs = {"data": "a", "suffixes": "b"}
    assert suffixes(a="a", b=pairs, c=pairs | {"suffix": 7}) == [9, None, 7]
    assert suffixes(b=pairs) == [9]  # to be refused, since no cell can use it
