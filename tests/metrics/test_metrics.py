"""Metrics beside q: their values, and the mistakes that a new one can make."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import jaxmem
from jaxmem import JaxmemError, metrics
from jaxmem.metrics.metric import Metric
from tests import tiny

ROWS = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (6, 10))
PLAIN = "temperature=1"


def lowest_two(log_probs):
    log_probs.sort(axis=0)
    return log_probs[:2].mean(axis=0)


@pytest.fixture(autouse=True)
def _more_metrics(monkeypatch):
    added = {
        "line": Metric(lowest_two, PLAIN),  # a census has a column of this name
        "mean": Metric(lambda log_probs: log_probs.mean(axis=0)),
        "scalar": Metric(np.min),
    }
    monkeypatch.setattr(metrics, "METRICS", [*metrics.METRICS, *added])
    for name, metric in added.items():
        monkeypatch.setitem(sys.modules, f"jaxmem.metrics.{name}", SimpleNamespace(METRIC=metric))


def test_each_metric_is_of_its_rows_own_prompt_and_length(model):
    options = {"prefix": (2, 4), "suffix": (6, 3), "decoding": PLAIN}
    scores = jaxmem.score(model, ROWS, metric=["line", "mean"], per_token=True, **options)
    for suffix in (6, 3):
        tokens = np.array(scores.rows(suffix=suffix)["token_log_probs"].to_pylist())
        lowest = np.sort(tokens)[:, :2].mean(1)
        np.testing.assert_allclose(scores.metric("line", suffix=suffix), lowest)
        np.testing.assert_allclose(scores.metric("mean", suffix=suffix), tokens.mean(1))
        np.testing.assert_allclose(scores.metric("extraction", suffix=suffix), tokens.sum(1))
    assert set(scores.rows()["prefix"].to_pylist()) == {2, 4}
    assert (scores.metric("mean", decoding="greedy") == -np.inf).all()


def test_a_metric_takes_no_other_columns_place(model):
    book = jaxmem.Document("book", tiny.LICENCE[500:900])
    scores = (
        jaxmem.census(model, book, prefix=4, suffix=6, stride=60, metric="line").groups[0].scores
    )
    assert (scores.metric("line") < 0).all() and (scores.table["line"].to_numpy() > 0).all()


def test_mistakes_are_refused(model):
    options = {"prefix": 4, "suffix": 6, "decoding": PLAIN}
    plain = jaxmem.score(model, ROWS, **options)
    with pytest.raises(JaxmemError, match=r"metric must be one of extraction, loss, .*, line"):
        jaxmem.score(model, ROWS, metric="lines", **options)
    with pytest.raises(JaxmemError, match="scalar must give a number for each decoding"):
        jaxmem.score(model, ROWS, metric="scalar", **options)
    with pytest.raises(JaxmemError, match="this run has no 'mean'"):
        plain.metric("mean")
    with pytest.raises(JaxmemError, match="scored without the metric mean"):
        jaxmem.calibrate(model, ROWS[::-1], plain, metric="mean", **options)
