"""`suffix="all"`: each text to its end, or to the end of the context."""

import json

import numpy as np
import pytest
import torch

import jaxmem
from jaxmem import JaxmemError, cli
from jaxmem.study.recovery import Recovery
from jaxmem.sweeps.config import parse_overrides
from tests import oracle, tiny
from tests.support.wrapped import wrap_one

WORDS = tiny.LICENCE[600:].split()
TEXTS = [" ".join(WORDS[n : 2 * n]) for n in (5, 12, 30, 400)]


def test_the_loss_is_that_of_transformers(folder, twin, tmp_path, capsys):
    data, out = tmp_path / "texts.jsonl", tmp_path / "run"
    data.write_text("\n".join(json.dumps({"text": text}) for text in [*TEXTS, "a"]))
    flags = "--prefix=1", "--suffix=all", "--metric=loss"
    cli.main(["score", f"--model={folder}", f"--data={data}", f"--out={out}", *flags])
    scores = jaxmem.open_run(out)

    rows = [row[: tiny.CONTEXT + 1] for row in tiny.tokenizer()(TEXTS)["input_ids"]]
    usual = [-twin(ids := torch.tensor([row]), labels=ids).loss for row in rows]
    np.testing.assert_allclose(scores.metric("loss"), usual, atol=1e-4)
    assert scores.rows()["suffix"].to_pylist() == [len(row) - 1 for row in rows]
    for shown in (capsys.readouterr().out, (out / "report.html").read_text()):
        assert "1 too short, 1 cut at the model" in shown
    assert [list(each.tokens) for each in Recovery().sequences(scores).store] == rows


@pytest.mark.parametrize("options", [{"metric": "loss"}, {"per_token": True}])
def test_a_long_text_is_run_in_several_steps(model, twin, monkeypatch, options):
    monkeypatch.setattr("jaxmem.scoring.plan._LONGEST_START", 8)
    rows = [np.random.default_rng(n).integers(0, tiny.VOCABULARY, n) for n in (7, 30)]
    scores = jaxmem.score(model, rows, prefix=1, suffix="all", decoding="top_k=200", **options)
    for place, row in enumerate(rows):
        if "metric" in options:
            found, wanted = (
                scores.metric("loss")[place],
                oracle.membership_scores(twin, row, 1)["loss"],
            )
        else:
            found = scores.rows()["token_log_probs"][place].as_py()
            wanted = oracle.token_log_probs(twin, row, 1, "top_k=200")
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_only_a_text_that_does_not_fit_is_cut():
    rows = [list(range(n)) for n in (32, 33, 34)]
    scores = jaxmem.score(wrap_one(), rows, prefix=(1, 3), suffix="all")
    assert scores.rows()["suffix"].to_pylist() == [29, 30, 30] and scores.data["cut"] == 1


@pytest.mark.parametrize("template", ["Go on: {prefix}", "{suffix}? {prefix}"])
def test_a_template_takes_its_share_of_the_context(template):
    model = wrap_one(tokenizer=tiny.tokenizer())
    options = {"prefix": 2, "suffix": "all", "template": template, "show_text": True}
    scores = jaxmem.score(model, ["the Work of the", TEXTS[-1]], **options)
    assert scores.data["cut"] == 1 and len(scores.rows()["tokens"][1]) in (32, 33)


def test_a_sweeps_flag_takes_the_word():
    assert parse_overrides(["--config.options.suffix=all"]) == {"options.suffix": ("all",)}


def test_calibration_compares_like_lengths():
    rng = np.random.default_rng(0)
    groups = [[rng.integers(0, 400, n).tolist() for n in [6, 21] * 4] for _ in range(2)]
    result = jaxmem.calibrate(wrap_one(), *groups, prefix=1, suffix="all", alpha=0.2)
    assert {each.lengths for each in result.strata} == {range(5, 6), range(20, 24)}
    assert "Cut at the model's context: 0 candidates and 0 controls." in " ".join(
        str(result).split()
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TEXTS, {"suffix": ["all", 5]}, "no other suffix length"),
        (TEXTS, {"suffix": "every"}, "must be of type int or 'all'"),
        (TEXTS, {"suffix": "all", "offset": "random"}, "takes no offset"),
        ([("a", " b")], {"suffix": "all"}, "suffix has no effect here"),
        (["a"], {"suffix": "all", "prefix": 1}, "each needs 2 tokens"),
    ],
)
def test_mistakes_are_refused(model, data, options, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.score(model, data, **options)
