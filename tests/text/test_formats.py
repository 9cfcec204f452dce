"""Tables as people have them. Each gives the rows that were put in, or an error that says why."""

import csv
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from jaxmem import JaxmemError
from jaxmem.text import streams
from jaxmem.text.lists import Exclusion, read_exclusions, read_pairs
from jaxmem.text.source import Paired
from jaxmem.text.tables import json_rows
from tests import tiny
from tests.support.tables import JSONL, ROWS, rows, table, workbook, write

EXPECTED = [(row["id"], row["text"]) for row in ROWS]
TEXTS = [row["text"] for row in ROWS]


def contents(data, **layout):
    return [content for _, content in rows(data, **layout)]


def lists(data, **layout):
    return [list(content) for content in contents(data, **layout)]


def arrow_stream(path, listed):
    data = pa.Table.from_pylist(listed)
    with pa.ipc.new_stream(path, data.schema) as writer:
        writer.write_table(data, 2)


def save_to_disk(folder, listed):
    """As `datasets` lays it out, with a cache file that a `map` left behind."""
    folder.mkdir(parents=True)
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow", "cache-1f.arrow"]
    for name, part in zip(names, [listed[:1], listed[1:], listed], strict=True):
        arrow_stream(folder / name, part)
    write(folder / "state.json", json.dumps({"_data_files": [{"filename": n} for n in names[:2]]}))
    write(folder / "dataset_info.json", "{}")


def save_splits(folder, listed, splits=("train",)):
    for split in splits:
        save_to_disk(folder / split, listed)
    write(folder / "dataset_dict.json", json.dumps({"splits": splits}))


def cells(listed):
    return [list(listed[0]), *(list(row.values()) for row in listed)]


WRITERS = {
    "a.json": lambda path, listed: write(path, json.dumps(listed)),
    "indented.JSON": lambda path, listed: write(path, "\ufeff" + json.dumps(listed, indent=2)),
    "array.jsonl": lambda path, listed: write(path, json.dumps(listed, indent=1)),
    "a.json.xz": lambda path, listed: write(path, lzma.compress(json.dumps(listed).encode())),
    "a.xlsx": lambda path, listed: workbook(path, data=cells(listed)),
    "titled.xlsx": lambda path, listed: workbook(
        path, notes=[["Made today"]], data=[["Text"], [], *cells(listed), [], [None, " "]]
    ),
    "a.arrow": arrow_stream,
    "a.feather": lambda path, listed: pa.feather.write_feather(pa.Table.from_pylist(listed), path),
    "a.parquet.gzip": lambda path, listed: pq.write_table(pa.Table.from_pylist(listed), path),
}


@pytest.mark.parametrize("name", [*WRITERS, "saved", "splits"])
def test_each_format_gives_the_rows_that_were_saved(tmp_path, name):
    (WRITERS | {"saved": save_to_disk, "splits": save_splits})[name](tmp_path / name, ROWS)
    assert rows(tmp_path / name) == EXPECTED


@pytest.mark.parametrize("name", WRITERS)
def test_lists_come_in_each_format(tmp_path, name):
    listed = [{"ID": 7, "start": None, "end": None, "reason": "seen"}]
    listed += [{"ID": None, "start": 3, "end": 9, "reason": "quoted"}]
    expected = [Exclusion("seen", "7"), Exclusion("quoted", None, 3, 9)]
    WRITERS[name](path := tmp_path / name, listed)
    for data in (path, pd.DataFrame(listed), pa.Table.from_pylist(listed)):
        assert list(read_exclusions(data).values()) == expected
    WRITERS[name](path, [{"data": "a.txt", "controls": "b.txt"}])
    assert read_pairs(path) == [(str(tmp_path / "a.txt"), str(tmp_path / "b.txt"))]


@pytest.mark.parametrize(
    "name", ["a.jsonlines", "a.jl", "a.jsonl.1", "a.jsonl.gz.2", "a.jsonl-00001-of-00004"]
)
def test_other_names_of_a_table(tmp_path, name):
    content = gzip.compress(JSONL.encode()) if ".gz" in name else JSONL
    assert rows(write(tmp_path / name, content)) == EXPECTED


@pytest.mark.parametrize(("content", "format"), [(JSONL, "json"), (table("\t"), "csv")])
def test_a_table_under_a_texts_name_is_never_one_text_unasked(tmp_path, content, format):
    with pytest.raises(JaxmemError, match=f"looks like a table; give --format={format}"):
        rows(path := write(tmp_path / "a.txt", content))
    assert rows(path, format=format) == EXPECTED
    assert contents(path, format="text") == [content]


def test_each_line_as_a_text(tmp_path):
    path = write(tmp_path / "a.csv", 'text\r\n\r\n a, "b\u2028c\r\n')
    assert contents(path, format="lines") == ["text", ' a, "b\u2028c']


def test_documents_are_rows(tmp_path):
    write(tmp_path / "a.html", "<title>t</title><p>One <b>word</b>.</p><p>Two.</p>")
    write(tmp_path / "b.txt", "<p>Three.</p>")
    assert rows(tmp_path) == [("a.html", "One word.\n\nTwo."), ("b.txt", "<p>Three.</p>")]
    assert contents(tmp_path / "b.txt", format="html") == ["Three."]


def test_tables_and_columns_in_python():
    frame, arrow = pd.DataFrame(ROWS), pa.Table.from_pylist(ROWS)
    frame["other"] = [1, "mixed", {}]
    for data in (frame, frame.set_index("id"), arrow, arrow.to_batches()[0], arrow.to_reader()):
        assert rows(data) == EXPECTED
    column = arrow["text"]
    for data in (frame["text"], column, column.chunk(0), list(column), column.dictionary_encode()):
        assert contents(data) == TEXTS
    assert contents(zip(column, column, strict=True)) == list(zip(TEXTS, TEXTS, strict=True))
    assert lists(pa.array([[1, 2], [3]])) == [[1, 2], [3]]
    for data in ([b"ab"], [bytearray(b"ab")], [memoryview(b"ab")], pa.array([b"ab"])):
        with pytest.raises(JaxmemError, match="not bytes"):
            rows(data)


def test_nan_is_an_empty_cell(tmp_path):
    for data in (
        pd.DataFrame({"text": [np.nan, "a"]}),
        pd.Series([None, "a"], dtype="string"),
        [np.float32("nan"), "a"],
        write(tmp_path / "a.json", '[{"text": NaN, "id": NaN}, {"text": "a"}]'),
    ):
        assert rows(data) == [("0", ""), ("1", "a")]


@pytest.mark.parametrize("seed", range(4))
def test_json_is_the_same_wherever_a_chunk_ends(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    listed = [
        {"text": tiny.random_text(rng, rng.integers(1, 20)), "x": [-1.5e-7, True, None, "],"]}
        for _ in range(30)
    ]
    for size in (1, 2, 7, 64):
        monkeypatch.setattr(streams, "_CHUNK", size)
        for text in (json.dumps(listed, indent=seed or None), "\n".join(map(json.dumps, listed))):
            assert contents(write(tmp_path / "a.json", text)) == [row["text"] for row in listed]


@pytest.mark.parametrize(
    ("name", "content", "count"),
    [
        ("a.tsv", "id\ttext\n1\tFirst\n2\tWe take images, text, and audio\n3\tRed, or blue\n", 3),
        ("a.csv", 'id,text\n1,First\n2,"def f(\n  name, text, size\n):"\n3,Third\n4,Fourth\n', 4),
        ("a.csv", 'id,text\n1,First\n2,"A table:\n| id | text | label |\n| 1 | a | b |"\n3,c\n', 3),
        ("a.tsv", "text\nFirst\nWe take images, text, and audio\nRed, green, and blue\n", 3),
        ("a.csv", "Exported,2024-01-01\nid,text\n1,First\n", 1),
        ("a.csv", "My export\ntext\nFirst\nSecond\n", 2),
        ("a.csv", "text,kind\nFirst,text\nSecond,text\n", 2),
        ("a.csv", "Our id, text, and label export\nid;text\n1;First\n2;Second\n", 2),
    ],
)
def test_no_row_is_taken_for_the_header(tmp_path, name, content, count):
    found = contents(write(tmp_path / name, content))
    assert (found[0], len(found)) == ("First", count)


@pytest.mark.parametrize(
    "content",
    [
        "key,words,kind\na,First,text\nb,Second,audio\n",
        "a,The first row,image\nb,The second,text\nc,The third,audio\n",
        "body\nFirst\ntext\nThird\n",
        'id,body\n1,"A table:\n\nid|text\n1|a\n2|b"\n',
    ],
)
def test_nor_is_one_where_the_header_lacks_the_column(tmp_path, content):
    with pytest.raises(JaxmemError, match="no column named text"):
        rows(write(tmp_path / "a.csv", content))


def test_the_real_tables_whose_rows_look_like_headers(data_folder):
    names = ("header.tsv", "header_code.csv", "header_table.csv")
    assert [len(rows(data_folder / "faults" / name)) for name in names] == [3, 4, 3]


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_cells_come_back_from_a_delimited_file(tmp_path, separator):
    rng, pieces = np.random.default_rng(0), [*',;\t|"\n ', "text", "id", "a b", "tokens"]
    for _ in range(60):
        texts = ["x" + "".join(rng.choice(pieces, rng.integers(12))) for _ in range(6)]
        csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(
            [("id", "text"), *enumerate(texts)]
        )
        assert contents(write(tmp_path / "a.csv", buffer.getvalue())) == texts


def test_a_spreadsheets_cells_are_read_as_its_csv_would_be(tmp_path):
    path = workbook(tmp_path / "a.xlsx", a=[["id", "text"], [1, 2024], [2, "a_x000D_\nb"], [3]])
    assert rows(path) == [("1", "2024"), ("2", "a\nb"), ("3", "")]
    with pytest.raises(JaxmemError, match="row 2: a formula with no saved value"):
        rows(workbook(path, a=[["text"], ["=== A heading"]]))
    with pytest.raises(JaxmemError, match="sheets 'seen' and 'unseen' each hold a table"):
        rows(workbook(path, seen=cells(ROWS), unseen=cells(ROWS)))


def test_splits_are_not_mixed(tmp_path):
    save_splits(tmp_path, ROWS, ("train", "test"))
    with pytest.raises(JaxmemError, match="the splits train, test"):
        rows(tmp_path)


def test_conversations_in_each_form(tmp_path):
    turns = [{"role": "user", "content": "a b"}, {"role": "assistant", "content": "c"}]
    shared = [{"from": "human", "value": "a b"}, {"from": "gpt", "value": "c"}]
    parts = [{"type": "text", "text": "a "}, {"type": "text", "text": "b"}]
    in_parts = [{"role": "user", "content": parts}, turns[1]]
    pq.write_table(pa.table({"conversations": [shared]}), tmp_path / "a.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet")
    for data in (tmp_path / "a.parquet", frame, [{"messages": in_parts}], [shared]):
        assert contents(data)[0].turns == turns
    with pytest.raises(JaxmemError, match="row 0: message 0 has a part that is not text"):
        rows([[{"role": "user", "content": [{"type": "image_url", "image_url": "x"}]}]])


def test_pairs_of_columns():
    row = {"instruction": "a", "output": "b", "question": "c", "answer": "d"}
    assert contents([row]) == [("c", "d")]
    assert contents([row], prefix_column="Instruction", suffix_column="output") == [("a", "b")]
    assert contents([row], suffix_column="output") == [("", "b")]
    with pytest.raises(JaxmemError, match="cannot be both"):
        rows([row], prefix_column="output", suffix_column="Output")


def test_pairs_of_files(tmp_path):
    first, second = write(tmp_path / "a", "a\n\nc\n\n"), write(tmp_path / "b", "x\ny\nz")
    assert contents(Paired(first, second), format="lines") == [("a", "x"), ("", "y"), ("c", "z")]
    named = Paired([{"id": "k", "prefix": "a"}], [{"mine": "x"}])
    assert rows(named, suffix_column="mine") == [("k", ("a", "x"))]
    with pytest.raises(JaxmemError, match="the data has 3 rows and the suffixes 1"):
        rows(Paired(["a", "b", "c"], ["x"]))
    with pytest.raises(JaxmemError, match="both be text, or both token ids"):
        rows(Paired(["a"], [[1]]))


def test_padding_is_left_out(tmp_path):
    masks = [[1, 1, 1, 0], [0, 0, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0]]
    listed = [{"input_ids": [5, 0, 7, 8], "attention_mask": mask} for mask in masks]
    frame = pd.DataFrame(listed)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    for data in (listed, frame, tmp_path / "a.parquet", tmp_path / "a.csv"):
        assert lists(data) == [[5, 0, 7], [7, 8], [0, 7], []]
    chosen = [{"a_input_ids": [1, 2], "a_attention_mask": [False, True], "attention_mask": [1, 0]}]
    assert lists(chosen, text_column="a_input_ids") == [[2]]
    for mask, message in [
        ([1, 0, 1], "between 1s"),
        ([1, 1], "each of the 3"),
        ("ab", "a 0 or a 1"),
    ]:
        with pytest.raises(JaxmemError, match=f"row 0: attention_mask .*{message}"):
            rows([{"input_ids": [1, 2, 3], "attention_mask": mask}])


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "a")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"%PDF-1.4\n1 0 obj", "is a PDF"),
        ("a.csv", zipped(), "is a zip archive"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "old or encrypted Office file"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1", "old or encrypted Office file"),
        ("a.xlsx", zipped(), "not a readable .xlsx"),
        ("a.jsonl", gzip.compress(b"{}"), "compressed with gzip"),
        ("a.jsonl.xz", b"{}" * 20, "cannot be read as xz"),
        ("a.jsonl.xz", lzma.compress(JSONL.encode())[:-20], "cannot be read as xz"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.csv", b"text\na\0\n", "line 2: a NUL byte"),
        ("a.dat", b'{"content": "a"}\n\n{"content": "b"}', "looks like a table"),
        ("a.csv", b"alice,text,meet at dawn\nbob,text,see you\n", "give the table a header"),
        ("a.csv", b'text\n"[1 2 ... 9]"\n', "line 2: expected a list of token ids"),
        ("a.feather.gz", b"ARROW1\0\0", "compressed with gzip; unpack it"),
        ("a.arrow", b"text", "not a readable Arrow"),
        ("a.tsv", b"text\nFirst\nred,text,blue\na,b,c\n", "line 1 or line 3 could be the header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(JaxmemError, match=cause):
        rows(write(tmp_path / name, content))


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.json.gz", "a.csv.gz", "a.txt.gz"])
def test_an_endless_row_is_refused_in_bounded_memory(tmp_path, monkeypatch, name):
    for module in (streams, json_rows):
        monkeypatch.setattr(module, "MOST_CHARACTERS", 1_000_000)
    head = {"a.jsonl.gz": '{"text": "', "a.json.gz": '["', "a.csv.gz": "text\n"}.get(name, "")
    (tmp_path / name).write_bytes(gzip.compress(head.encode()) + gzip.compress(b"a" * 10**6) * 200)
    tracemalloc.start()
    with pytest.raises(JaxmemError, match="over the limit of 1,000,000 characters"):
        rows(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_a_spreadsheets_lists_are_parsed_under_any_name(tmp_path):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    listed = [
        {"prefix": "[1, 2, 3]", "suffix": "[4 5]", "chat": json.dumps(turns), "text": text}
        for text in ("[1]", "[2] A note")
    ]
    pd.DataFrame(listed).to_csv(tmp_path / "a.csv")
    book = workbook(tmp_path / "a.xlsx", a=cells(listed))
    for path in (tmp_path / "a.csv", book, pd.read_csv(tmp_path / "a.csv")):
        assert [list(map(list, pair)) for pair in contents(path)] == [[[1, 2, 3], [4, 5]]] * 2
        assert lists(path, text_column="suffix") == [[4, 5]] * 2
        assert contents(path, text_column="chat")[1].turns == turns
        assert contents(path, text_column="text") == ["[1]", "[2] A note"]


def test_a_header_may_have_phrases(tmp_path):
    assert contents(write(tmp_path / "a.csv", "author,text,date posted\na,b,c\n")) == ["b"]


def test_a_format_is_not_forced_on_a_file_that_is_named_otherwise(tmp_path):
    first, second = write(tmp_path / "a.txt", "a"), write(tmp_path / "b.jsonl", '{"text": "b"}')
    with pytest.raises(JaxmemError, match=r"b\.jsonl is named as jsonl"):
        rows(Paired(first, second), format="lines")
    assert contents(Paired(write(first, '"a"'), second), format="json") == [("a", "b")]


def test_pairs_whose_ids_are_out_of_step_are_refused():
    def named(ids):
        return [{"id": each, "text": "a"} for each in ids]

    with pytest.raises(JaxmemError, match="same ids in different orders"):
        rows(Paired(named("abc"), named("cab")))
    for prefixes in (named("abc"), named("201"), ["a"] * 3):
        assert len(rows(Paired(prefixes, named("201")))) == 3


def test_a_frames_id_is_whole_despite_a_gap():
    assert rows(pd.DataFrame({"id": [3, None], "text": ["a", "b"]})) == [("3", "a"), ("1", "b")]
