"""Members and non-members from one table."""

import json
from unittest import mock

import pandas as pd
import pyarrow as pa
import pytest

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.core.layout import Layout
from jaxmem.study import job
from jaxmem.text.membership import Membership
from jaxmem.text.source import Labelled, Paired, Source
from tests import tiny

OPTIONS = {"prefix": 4, "suffix": 6, "alpha": 0.1}
TEXTS = [tiny.LICENCE[start : start + 90] for start in range(0, 3600, 90)]


def split(data, column="label", member_label=None, **layout):
    sides = (Labelled(data, Membership(column, member_label, side)) for side in (True, False))
    return [[record.id for record in Source(each, Layout(**layout))] for each in sides]


def rows(*labels, column="label"):
    return [{"text": f"text {row}", column: label} for row, label in enumerate(labels)]


def jsonl(path, listed):
    path.write_text("".join(json.dumps(each) + "\n" for each in listed))
    return path


@pytest.mark.parametrize(
    "labels",
    [
        (0, 1, 1),
        (False, True, True),
        (0.0, 1.0, 1),
        ("0.0", "1,0", " 1 "),
        ("FALSE", "True", "true"),
        ("Non-Member", "MEMBER", "member"),
        ("nonmember", "yes", "1"),
    ],
)
def test_the_usual_spellings_in_any_form(labels, tmp_path):
    frame = pd.DataFrame(rows(*labels))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    forms = rows(*labels), frame, pa.table(frame), jsonl(tmp_path / "rows.jsonl", rows(*labels))
    for data in (*forms, tmp_path / "rows.csv"):
        assert split(data) == [["1", "2"], ["0"]]


def test_other_values_need_the_members_named():
    assert split(rows("Test", "train"), member_label="TRAIN") == [["1"], ["0"]]
    assert split(rows(0, 1, column="unseen"), "unseen", "0") == [["0"], ["1"]]
    with pytest.raises(JaxmemError, match=r"has the values 'a', 'b', and no 'c'$"):
        split(rows("a", "b"), member_label="c")


@pytest.mark.parametrize(
    ("labels", "column", "message"),
    [
        (
            (1, 0, 1, 2),
            "label",
            r"line 4: 'label' must have two values, .* \(they are '1', '0', '2'\)$",
        ),
        (("n/a", 1, 0), "label", "line 1: 'label' must have two values"),
        ((1, "true"), "label", r"'label' has only one value \('1'\)"),
        (
            (1, 2),
            "label",
            "either could be the members'; name the members' value with member_label",
        ),
        ((1, 0), "is_non_member", "has a name by which '1' may mark non-members"),
        ((1, 0, None), "label", "line 3: the label in 'label' is empty"),
        ((1, " ", 0), "label", "line 2: the label in 'label' is empty"),
        ((1, [0]), "label", "line 2: 'label' must hold one name or number"),
        (("555-0100", "555-0101", "a@b.org"), "label", r"a third here \(they are …, …, …\)$"),
    ],
)
def test_bad_labels_are_named(labels, column, message, tmp_path):
    with pytest.raises(JaxmemError, match=f"rows.jsonl.*{message}"):
        split(jsonl(tmp_path / "rows.jsonl", rows(*labels, column=column)), column)


def test_a_wrong_column_is_named():
    with pytest.raises(JaxmemError, match=r"labels named 'seen'\. The columns are 'text', 'label'"):
        split(rows(0, 1), "seen")
    with pytest.raises(JaxmemError, match="'text' cannot hold both the texts and the labels"):
        split(rows(0, 1), "text")
    with pytest.raises(JaxmemError, match="the data has no columns"):
        split(["a", "b"])


def test_the_benchmarks_come_as_they_are_published():
    assert split([{"input": "a", "label": 0}, {"input": "b", "label": 1}]) == [["1"], ["0"]]
    books = {"book_id": [7, 7, 9], "snippet_id": [0, 1, 0], "snippet": [*"abc"], "label": [1, 1, 0]}
    assert split(pa.table(books)) == [["7", "7"], ["9"]]
    assert split(pa.table(books | {"id": [*"xyz"]})) == [["x", "y"], ["z"]]
    assert split(Paired(rows(0, 1), ["c", "d"])) == [["1"], ["0"]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "calibrate needs controls, or a label_column"),
        ({"label_column": "label", "controls": TEXTS}, "so give no others"),
        ({"controls": TEXTS, "member_label": 1}, "member_label needs label_column"),
    ],
)
def test_controls_come_from_one_place(keywords, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.calibrate("never/opened", TEXTS, **keywords)


def test_a_labelled_file_is_resumed_repeated_and_read_again(model, folder, tmp_path, capsys):
    listed = [{"input": t, "label": n % 2, "part": n // 20} for n, t in enumerate(TEXTS)]
    file, out = jsonl(tmp_path / "wiki.jsonl", listed), tmp_path / "run"
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    stop = mock.patch.object(jaxmem.Calibration, "page", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        jaxmem.calibrate(model, file, label_column="label", out=out, **OPTIONS)
    nothing_new = mock.patch.object(job, "score_tokens", side_effect=AssertionError)
    with nothing_new, mock.patch.object(jaxmem.Calibration, "page"):
        cli.main(
            [
                "calibrate",
                f"--model={folder}",
                f"--data={file}",
                "--label_column=label",
                f"--out={out}",
                *flags,
            ]
        )
    assert "column 'input', non-members by 'label'): 20 rows" in capsys.readouterr().err
    run, apart = jaxmem.open_run(out), jaxmem.calibrate(model, TEXTS[1::2], TEXTS[::2], **OPTIONS)
    assert run.test().p_values == pytest.approx(apart.test().p_values)
    assert run.controls.scores.log_probs() == pytest.approx(apart.controls.scores.log_probs())

    again = jaxmem.calibrate(model, iter(listed), label_column="label", out=out, **OPTIONS)
    assert again.table == run.table
    with pytest.raises(JaxmemError, match="the fingerprint of the data"):
        jaxmem.calibrate(model, file, label_column="label", member_label=0, out=out, **OPTIONS)
    with pytest.raises(JaxmemError, match="a finished run has its own groups"):
        jaxmem.calibrate(model, out, label_column="label", **OPTIONS)
    assert jaxmem.calibrate(None, out, out).blind_baseline == run.blind_baseline

    moved = file.rename(tmp_path / "moved.jsonl")
    shown = jaxmem.reanalyse(out, originals=[moved], show_text=True, group_by="part")
    assert shown.candidates.scores.labels == ["0", "1"]
    assert all(row["suffix_text"] in TEXTS[row["row"]] for row in shown.table.to_pylist())
