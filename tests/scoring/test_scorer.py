import dataclasses
import itertools
from unittest import mock

import jax
import numpy as np
import pytest

import jaxmem
from jaxmem.core.decoding import Decoding
from jaxmem.models.decoder import Head
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.precision import Precision
from jaxmem.scoring import shapes
from jaxmem.scoring.head import target_log_probs
from jaxmem.scoring.plan import StepPlan
from jaxmem.scoring.rows import Batch
from tests import oracle, tiny

PREFIX, SUFFIX = 6, 30
TRUNCATING = oracle.DECODINGS[:-1]


@pytest.fixture(scope="module")
def rows(twin):
    return oracle.likely_rows(twin, np.random.default_rng(0), 150, PREFIX, SUFFIX)


def assert_right(found, twin, rows, decoding, suffix=SUFFIX):
    expected = [oracle.log_prob(twin, row[: PREFIX + suffix], PREFIX, decoding) for row in rows]
    np.testing.assert_allclose(found, expected, atol=1e-3, err_msg=decoding)


@pytest.mark.parametrize("decodings", [TRUNCATING, oracle.DECODINGS], ids=["early exit", "whole"])
def test_many_decodings_and_suffixes_in_one_pass(model, twin, rows, decodings):
    rows = rows[:90]
    scores = jaxmem.score(model, rows, prefix=PREFIX, suffix=[SUFFIX, 9], decoding=decodings)
    for decoding, suffix, _ in scores.measures:
        found = scores.log_probs(decoding=decoding, suffix=suffix)
        assert_right(found, twin, rows, decoding, suffix)
        assert np.isfinite(found).sum() >= 5
    assert np.isinf(scores.log_probs(decoding="top_k=40")).sum() >= 5


@pytest.mark.parametrize("batch_size", [1, 4, 5, 64])
def test_a_score_does_not_depend_on_its_batch(model, twin, rows, batch_size):
    rows = rows[np.random.default_rng(batch_size).permutation(70)[: 8 + batch_size]]
    scores = jaxmem.score(model, rows, prefix=PREFIX, suffix=SUFFIX, batch_size=batch_size)
    assert_right(scores.log_probs(), twin, rows, "top_k=40")


@pytest.mark.parametrize(("devices", "count"), [(1, 7), (2, 7), (4, 7), (4, 1), (3, 150)])
def test_uneven_shares_of_devices(folder, twin, rows, monkeypatch, devices, count):
    if count < 10:  # else so few rows would skip early exit
        monkeypatch.setattr(
            shapes, "_CPU", dataclasses.replace(shapes._CPU, prefix_tokens=8, suffix_tokens=8)
        )
    model = jaxmem.load(folder, devices=jax.devices()[:devices])
    scores = jaxmem.score(model, rows[:count], prefix=PREFIX, suffix=SUFFIX)
    assert_right(scores.log_probs(), twin, rows[:count], "top_k=40")


@pytest.mark.parametrize("seed", range(20))
def test_shared_widths_cost_the_least_of_any_choice(seed):
    rng = np.random.default_rng(seed)
    lengths, price = rng.integers(1, 9, rng.integers(1, 30)), rng.integers(0, 20)

    def cost(widths):
        return sum(min(w for w in widths if w >= n) for n in lengths) + price * len(widths)

    choices = (c for k in range(1, 9) for c in itertools.combinations(range(1, 9), k))
    found = shapes.shared_widths(lengths, price)
    assert (found >= lengths).all()
    assert found.sum() + price * len(set(found)) == min(
        cost(each) for each in choices if max(each) >= lengths.max()
    )


@pytest.mark.parametrize(
    ("devices", "cache_bytes", "shape_flops"),
    [(1, 1 << 30, 10**6), (2, 0, 10**11), (1, 100_000, 10**7)],
)
def test_rows_of_different_lengths_with_any_room_in_the_cache(
    folder, twin, rows, monkeypatch, devices, cache_bytes, shape_flops
):
    capacity = dataclasses.replace(shapes._CPU, cache_bytes=cache_bytes, shape_flops=shape_flops)
    monkeypatch.setattr(shapes, "_CPU", capacity)
    rng = np.random.default_rng(devices)
    cuts = [np.sort(rng.choice(np.arange(1, 37), 2, replace=False)) for _ in range(40)]
    pairs = [(row[:a], row[a:b]) for row, (a, b) in zip(rows, cuts, strict=False)]
    scores = jaxmem.score(jaxmem.load(folder, devices=jax.devices()[:devices]), pairs)
    expected = [oracle.log_prob(twin, np.concatenate(p), len(p[0]), "top_k=40") for p in pairs]
    np.testing.assert_allclose(scores.log_probs(), expected, atol=1e-3)
    assert scores.rows()["suffix"].to_pylist() == [b - a for a, b in cuts]


@pytest.mark.parametrize(("family", "shards"), [("gemma2", 2), ("opt", 1)])
def test_rows_packed_into_one_line_keep_apart(saved, monkeypatch, family, shards):
    """Under a sliding window, or learned positions; and with a last block that is trimmed."""
    sizes = {"prefix_tokens": 64, "shape_flops": 10**7, "trim_flops": 0}
    monkeypatch.setattr(shapes, "_CPU", dataclasses.replace(shapes._CPU, **sizes))
    monkeypatch.setattr("jaxmem.models.attention._CPU_TIME", 6)  # so that attention goes in bands
    monkeypatch.setattr(StepPlan, "_cost", lambda self, tokens, keys: tokens)
    twin, folder = saved(family)
    rng = np.random.default_rng(0)
    rows = oracle.likely_rows(twin, rng, 40, 1, 36)
    pairs = [
        (row[:a], row[a : a + 6]) for row, a in zip(rows, rng.integers(1, 31, 40), strict=True)
    ]
    model = jaxmem.load(folder, devices=jax.devices(), model_shards=shards)
    with mock.patch.object(Batch, "_packed", autospec=True, side_effect=Batch._packed) as packed:
        scores = jaxmem.score(model, pairs).log_probs()
    expected = [oracle.log_prob(twin, np.concatenate(p), len(p[0]), "top_k=40") for p in pairs]
    assert packed.called and np.isfinite(expected).sum() > 10
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_per_token_scores_go_on_past_an_impossible_token(model, twin, rows):
    scores = jaxmem.score(model, rows[:20], prefix=PREFIX, suffix=SUFFIX, per_token=True)
    found = np.array(scores.rows()["token_log_probs"].to_pylist())
    expected = [oracle.token_log_probs(twin, row, PREFIX, "top_k=40") for row in rows[:20]]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    before = [oracle.token_log_probs(twin, row[:PREFIX], 1, "top_k=40") for row in rows[:20]]
    np.testing.assert_allclose(scores.rows()["prefix_log_probs"].to_pylist(), before, atol=1e-4)
    np.testing.assert_allclose(scores.log_probs(), found.sum(1))
    assert (np.isinf(found[:, :-1]) & np.isfinite(found[:, 1:])).any()


def test_dead_and_repeated_rows_cost_little(model, monkeypatch):
    fed, features = [], Forward.features

    def counting(self, step, *arguments):
        fed.append(step.tokens.size)
        return features(self, step, *arguments)

    monkeypatch.setattr(Forward, "features", counting)
    noise = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (200, 100))
    assert len(jaxmem.score(model, np.tile(noise, (3, 1))).log_probs()) == 600
    assert sum(fed) < 200 * 55


def test_memory_for_logits_does_not_grow_with_the_batch(model):
    head = Head(dataclasses.replace(model.architecture, vocabulary=262_144))
    decodings = (Decoding.parse("top_k=40"), Decoding.parse("top_p=0.9"))

    def temporary_bytes(positions):
        features, targets = np.zeros((positions, 32), np.float32), np.zeros(positions, np.int32)
        arguments = Readout(head, Precision.FLOAT32), features, targets, decodings, (128, 32)
        lowered = target_log_probs.lower(*arguments, model.mesh)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(8192) < 1.1 * temporary_bytes(256) < 400e6


def test_an_end_of_text_token_is_an_ordinary_token(model, twin, rows):
    rows = rows[:4].copy()
    rows[:, [0, 3, PREFIX + 1]] = twin.config.eos_token_id
    scores = jaxmem.score(model, rows, prefix=PREFIX, suffix=SUFFIX, decoding="temperature=1")
    assert_right(scores.log_probs(), twin, rows, "temperature=1")


def test_a_sequence_may_fill_the_context(saved):
    twin, folder = saved("gpt2")
    row = oracle.likely_rows(twin, np.random.default_rng(1), 1, tiny.CONTEXT - 9, 9)[0]
    scores = jaxmem.score(folder, [row], prefix=tiny.CONTEXT - 9, suffix=9, decoding="top_k=399")
    expected = oracle.log_prob(twin, row, tiny.CONTEXT - 9, "top_k=399")
    assert scores.log_probs() == pytest.approx([expected], abs=1e-3)
