"""Metrics beside q: their values, and the mistakes that a new one can make."""

import sys
import zlib
from types import SimpleNamespace

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
import transformers as hf

import jaxmem
from jaxmem import JaxmemError, metrics
from jaxmem.metrics.metric import Metric
from tests import oracle, tiny
from tests.support.wrapped import TABLE, wrap_one

ROWS = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (6, 10))
TEXTS = [" ".join(tiny.LICENCE[at : at + 400].split()) for at in range(600, 3000, 400)]
PLAIN = "temperature=1"
OF_TOKENS = ["loss", "min_k", "min_k_plus"]
SINGLE = [*OF_TOKENS, "zlib"]


def lowest_two(log_probs):
    log_probs.sort(axis=0)
    return log_probs[:2].mean(axis=0)


@pytest.fixture(autouse=True)
def _more_metrics(monkeypatch):
    added = {
        "lowest": Metric(lowest_two, PLAIN),
        "mean": Metric(lambda log_probs: log_probs.mean(axis=0)),
        "scalar": Metric(np.min),
        "undefined": Metric(lambda log_probs: log_probs[0] * np.nan),
    }
    monkeypatch.setattr(metrics, "METRICS", [*metrics.METRICS, *added])
    for name, metric in added.items():
        monkeypatch.setitem(sys.modules, f"jaxmem.metrics.{name}", SimpleNamespace(METRIC=metric))


def expected(twin, tokens, prefix, tokenizer=None):
    scores = oracle.membership_scores(twin, tokens, prefix)
    text = (tokenizer or tiny.tokenizer()).decode(tokens[prefix:])
    return scores | {"zlib": scores["loss"] / len(zlib.compress(text.encode()))}


def assert_metrics(scores, wanted, names=SINGLE, rtol=1e-4, **which):
    for name in names:
        found = scores.metric(name, **which)
        np.testing.assert_allclose(found, [each[name] for each in wanted], rtol, err_msg=name)


@pytest.mark.parametrize("options", [{}, {"per_token": True}, {"epsilon": 1, "beam_width": 2}])
def test_each_metric_is_its_own_best_over_the_prefixes(model, twin, options):
    lengths = {"prefix": (2, 4), "suffix": (12, 3)}
    scores = jaxmem.score(model, TEXTS, metric=SINGLE, **lengths, **options)
    rows = tiny.tokenizer()(TEXTS)["input_ids"]
    for suffix in (12, 3):
        both = [[expected(twin, row[4 - n : 4 + suffix], n) for n in (2, 4)] for row in rows]
        best = [{name: max(a[name], b[name]) for name in SINGLE} for a, b in both]
        for decoding in ("top_k=40", "greedy"):
            assert_metrics(scores, best, decoding=decoding, suffix=suffix)
    assert ("token_log_probs" in scores.table.column_names) == ("per_token" in options)


def test_pairs_and_templates_are_measured_on_their_suffixes(model, twin):
    pairs = [("You may", " reproduce and distribute copies"), ("the Wo", "rk")]
    scores = jaxmem.score(model, pairs, metric=SINGLE, template="Go: {prefix}", show_text=True)
    rows = scores.rows().to_pylist()
    assert_metrics(scores, [expected(twin, row["tokens"], row["prefix"]) for row in rows])
    assert all(row["prefix_text"].startswith("Go: ") for row in rows)


def test_the_rows_that_pad_a_sharded_vocabulary_have_no_weight(saved):
    twin, folder = saved(vocab_size=tiny.VOCABULARY + 1)
    sharded = jaxmem.load(folder, devices=jax.devices(), model_shards=2)
    scores = jaxmem.score(sharded, ROWS, metric=OF_TOKENS, prefix=4, suffix=6)
    assert_metrics(scores, [oracle.membership_scores(twin, row, 4) for row in ROWS], OF_TOKENS)


def test_min_k_plus_of_flat_certain_and_masked_distributions():
    table = np.zeros_like(TABLE)  # token 0 is followed by any other alike
    table[1, 1] = 200  # token 1 is certain to repeat
    table[2, 3:] = -np.inf
    table[2, 0] = 1
    table[3, 3] = 0.01  # whose variance a difference of two moments would lose

    def standardised(logits, token):
        log_p = logits.astype(float)[np.isfinite(logits)]
        p = np.exp(log_p) / np.exp(log_p).sum()
        return (log_p[token] - p @ log_p) / np.sqrt(p @ (log_p - p @ log_p) ** 2)

    options = {"metric": "min_k_plus", "prefix": 1, "suffix": 1}
    model = wrap_one(params=table)
    rows = [[0, 5], [1, 1], [1, 2], [2, 1], [3, 3]]
    flat, certain, missed, *others = jaxmem.score(model, rows, **options).metric("min_k_plus")
    assert flat == certain == 0 and -np.inf < missed < -1e15
    np.testing.assert_allclose(others, [standardised(table[2], 1), standardised(table[3], 3)], 1e-4)
    with pytest.raises(JaxmemError, match="id '1': the metric min_k_plus is -inf, and must be"):
        jaxmem.score(model, [[0, 5], [2, 7]], **options)


def test_a_run_shows_its_metrics_and_keeps_no_tokens_score(model, tmp_path):
    scores = jaxmem.score(model, TEXTS, metric=["min_k", "loss"], prefix=4, suffix=12, out=tmp_path)
    median = f"{np.median(scores.metric('min_k')):.4g}"
    assert median in str(scores) and median in (tmp_path / "report.html").read_text()
    assert "list" not in str(pq.read_schema(tmp_path / "scores.parquet").types).lower()
    np.testing.assert_array_equal(jaxmem.open_run(tmp_path).metric("loss"), scores.metric("loss"))


def test_an_added_metric_has_its_own_decoding_or_each_of_the_runs(model, twin):
    options = {"prefix": 4, "suffix": (6, 3), "decoding": PLAIN}
    scores = jaxmem.score(model, ROWS, metric=["lowest", "mean"], **options)
    for suffix in (6, 3):
        tokens = np.array([oracle.token_log_probs(twin, row, 4, PLAIN)[:suffix] for row in ROWS])
        wanted = {"lowest": np.sort(tokens)[:, :2].mean(1), "mean": tokens.mean(1)}
        for name, values in (wanted | {"extraction": tokens.sum(1)}).items():
            np.testing.assert_allclose(scores.metric(name, suffix=suffix), values, atol=1e-4)
    assert (scores.metric("mean", decoding="greedy") == -np.inf).all()


def test_mistakes_are_refused(model):
    options = {"prefix": 4, "suffix": 6, "decoding": PLAIN}
    plain = jaxmem.score(model, ROWS, **options)
    with pytest.raises(JaxmemError, match="metric must be one of extraction, loss, zlib"):
        jaxmem.score(model, ROWS, metric="lines", **options)
    with pytest.raises(JaxmemError, match="scalar must give a number for each decoding"):
        jaxmem.score(model, ROWS, metric="scalar", **options)
    with pytest.raises(JaxmemError, match="the metric undefined is nan"):
        jaxmem.score(model, ROWS, metric="undefined", **options)
    with pytest.raises(JaxmemError, match="this run has no 'mean'"):
        plain.metric("mean")
    with pytest.raises(JaxmemError, match="scored without the metric mean"):
        jaxmem.calibrate(model, ROWS[::-1], plain, metric="mean", **options)
    with pytest.raises(JaxmemError, match="a census takes no metric"):
        jaxmem.census(model, jaxmem.Document("book", tiny.LICENCE), metric="loss")
    with pytest.raises(JaxmemError, match="a search may find none"):
        jaxmem.score(model, ROWS, metric="loss", search_steps=1)
    with pytest.raises(JaxmemError, match="needs the text, and own model has no readable token"):
        jaxmem.score(wrap_one(), ROWS, metric="zlib", **options)
    with pytest.raises(JaxmemError, match="tokenizer has no decoder"):
        jaxmem.score(
            wrap_one(tokenizer=tiny.tokenizer("metaspace")), ROWS, metric="zlib", **options
        )


@pytest.mark.slow
@pytest.mark.pretrained
def test_pythia_agrees_with_transformers_in_float64():
    name = "EleutherAI/pythia-70m"
    twin = hf.AutoModelForCausalLM.from_pretrained(name).double()
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = jaxmem.load(name, devices=jax.devices()[:1])
    scores = jaxmem.score(model, TEXTS[:3], metric=SINGLE, prefix=10, suffix=20)
    rows = tokenizer(TEXTS[:3])["input_ids"]
    assert_metrics(scores, [expected(twin, row[:30], 10, tokenizer) for row in rows], rtol=1e-3)
