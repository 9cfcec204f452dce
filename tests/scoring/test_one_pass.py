"""`auto` as a GPU has it, against transformers in float64."""

import copy
import dataclasses
import functools

import jax
import numpy as np
import pytest

import jaxmem
from jaxmem.models.forward import Forward, Screen
from jaxmem.models.precision import Precision
from jaxmem.scoring import one_pass, shapes
from jaxmem.study import precision
from tests import oracle, tiny

PREFIX, SUFFIX = 6, 12
SPLIT = {"prefix": PREFIX, "suffix": SUFFIX}


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    resolve = Precision.resolve
    monkeypatch.setattr(Precision, "resolve", lambda name, _: resolve(name, "gpu"))


@pytest.fixture
def fed(monkeypatch):
    """The tokens that are run in each precision, with padding."""
    counts, features = dict.fromkeys(Precision, 0), Forward.features

    def counting(self, step, *arguments):
        counts[self.precision] += step.tokens.size
        return features(self, step, *arguments)

    monkeypatch.setattr(Forward, "features", counting)
    return counts


@pytest.fixture(scope="module")
def rows(twin):
    """One in five follows the model's four best tokens, and the others are noise."""
    rng = np.random.default_rng(0)
    likely = oracle.likely_rows(twin, rng, 60, PREFIX, SUFFIX)
    return rng.permutation([*likely, *rng.integers(0, tiny.VOCABULARY, (240, PREFIX + SUFFIX))])


def screened_by(monkeypatch, screen):
    def vetted(forward, *_):
        return dataclasses.replace(forward, precision=Precision.SPLIT, screen=screen)

    monkeypatch.setattr(precision, "vet_precision", vetted)


def assert_right(scores, twin, rows, atol):
    for decoding, suffix, _ in scores.measures:
        expected = [oracle.log_prob(twin, row[: PREFIX + suffix], PREFIX, decoding) for row in rows]
        np.testing.assert_allclose(scores.log_probs(decoding, suffix), expected, atol=atol)
    assert 10 < np.isfinite(scores.log_probs()).sum() < len(rows) / 2


def test_an_accurate_model_takes_one_pass(model, twin, rows, fed):
    scores = jaxmem.score(model, rows, **SPLIT)
    assert scores.provenance["device"]["precision"] == "float16"
    assert_right(scores, twin, rows, atol=0.03)
    assert fed[Precision.FLOAT32] == 0 and fed[Precision.SPLIT] < 50 * (PREFIX + SUFFIX)


def test_an_inaccurate_model_is_screened_and_few_rows_take_two_passes(
    model, twin, rows, fed, monkeypatch
):
    monkeypatch.setattr(one_pass, "_TOKEN_ERROR", 1e-4)
    scores = jaxmem.score(model, rows, prefix=PREFIX, suffix=[SUFFIX, 8])
    device = scores.provenance["device"]
    assert (device["precision"], device["screen"]) == ("split", "float16")
    assert_right(scores, twin, rows, atol=1e-3)
    assert fed[Precision.FLOAT32] == 0 and fed[Precision.SPLIT] < rows.size / 2


@pytest.mark.parametrize(("count", "decoding"), [(1, "top_k=40"), (40, "temperature=1")])
def test_auto_never_falls_to_float32(model, rows, fed, monkeypatch, count, decoding):
    monkeypatch.setattr(one_pass, "_TOKEN_ERROR", 1e-4)
    device = jaxmem.score(model, rows[:count], decoding=decoding, **SPLIT).provenance["device"]
    assert device["precision"] == "split" and "screen" not in device
    assert fed[Precision.FLOAT32] == 0


def test_a_small_deviation_keeps_min_k_plus_out_of_one_pass(saved, rows, tmp_path):
    """Logits that are nearly equal have small errors, but large ones beside their spread."""
    twin = copy.deepcopy(saved()[0])
    head = twin.get_output_embeddings().weight
    head.copy_((0.05 + head / 3000).float())
    copy.deepcopy(twin).float().save_pretrained(tmp_path)
    model, rows = jaxmem.load(tmp_path, devices=jax.devices()[:1]), rows[:40]
    by_loss = jaxmem.score(model, rows, metric="loss", **SPLIT)
    assert by_loss.provenance["device"]["precision"] == "float16"
    scores = jaxmem.score(model, rows, metric="min_k_plus", **SPLIT)
    assert scores.provenance["device"]["precision"] == "split"
    assert "screen" not in scores.provenance["device"]
    expected = [oracle.membership_scores(twin, row, PREFIX)["min_k_plus"] for row in rows]
    np.testing.assert_allclose(scores.metric("min_k_plus"), expected, rtol=0.01, atol=0.01)


def test_a_margin_that_is_too_small_is_widened_before_any_zero_is_declared(
    model, twin, rows, monkeypatch
):
    """bfloat16 loses rows whose tokens lie at the cut, as these do at top-4."""
    screened_by(monkeypatch, Screen(Precision.BFLOAT16, margin=0))
    scores = jaxmem.score(model, rows, decoding="top_k=4", **SPLIT)
    assert_right(scores, twin, rows, atol=1e-3)
    assert scores.provenance["device"]["margin"] > 0.01

    screened_by(monkeypatch, Screen(Precision.BFLOAT16, margin=0))
    monkeypatch.setattr(one_pass, "_SAFETY", 0)
    monkeypatch.setattr(one_pass, "_TRIAL_ROWS", 1)
    unguarded = jaxmem.score(model, rows, decoding="top_k=4", **SPLIT).log_probs()
    expected = [oracle.log_prob(twin, row, PREFIX, "top_k=4") for row in rows]
    assert np.isfinite(unguarded).sum() < np.isfinite(expected).sum()


def test_the_screen_is_dropped_where_most_rows_pass_it(model, twin, rows, fed, monkeypatch):
    screened_by(monkeypatch, Screen(Precision.FLOAT16, margin=100))
    monkeypatch.setattr(one_pass, "_ROUND", 40)
    assert_right(jaxmem.score(model, rows, **SPLIT), twin, rows, atol=1e-3)
    assert 0 < fed[Precision.FLOAT16] < rows.size / 2


@pytest.fixture(scope="module")
def overflowing(folder):
    """About one token in ten overflows float16, in the last block."""
    model = jaxmem.load(folder, devices=jax.devices()[:2])
    mlp = model.decoder.blocks[-1].mlp
    mlp.up.weight[...] = mlp.up.weight[...].at[0].multiply(4e4)
    mlp.down.weight[...] = mlp.down.weight[...].at[:, 0].divide(4e4)
    return model


def test_a_row_that_overflows_is_confirmed_even_past_its_shortest_suffix(
    overflowing, rows, monkeypatch
):
    score = functools.partial(
        jaxmem.score, overflowing, rows[:90], prefix=PREFIX, suffix=[2, SUFFIX]
    )
    expected = score(precision="float32")
    screened_by(monkeypatch, Screen(Precision.FLOAT16, margin=0.01))
    found = score()
    for measure in expected.measures:
        np.testing.assert_allclose(
            found.log_probs(*measure), expected.log_probs(*measure), atol=1e-3
        )


def test_a_tree_that_overflows_draws_nothing_and_is_walked_again(overflowing, rows):
    options = {"epsilon": 3, "estimator": "sample", "samples": 50, "decoding": "temperature=1"}
    half, full = (
        jaxmem.score(overflowing, rows[:8], prefix=PREFIX, suffix=4, precision=each, **options)
        for each in ("float16", "float32")
    )
    np.testing.assert_allclose(half.log_probs(), full.log_probs(), atol=0.03)


def test_an_accelerators_run_has_three_shapes_with_its_trial(model, rows, monkeypatch):
    seen, features = set(), Forward.features

    def noting(self, step, cache, keep):
        seen.add((self.precision, step.tokens.shape, keep, cache and cache[0][0].shape))
        return features(self, step, cache, keep)

    monkeypatch.setattr(Forward, "features", noting)
    monkeypatch.setattr(shapes, "platform", lambda mesh: "gpu")
    monkeypatch.setattr(one_pass, "_TOKEN_ERROR", 1e-4)
    noise = np.random.default_rng(1).integers(0, tiny.VOCABULARY, (1200, PREFIX + SUFFIX))
    scores = jaxmem.score(model, np.vstack([rows, noise]), **SPLIT)
    assert "screen" in scores.provenance["device"] and len(seen) == 3
