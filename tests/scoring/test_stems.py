"""Rows that start alike."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxmem
from jaxmem.models.forward import Forward
from jaxmem.scoring import shapes
from jaxmem.scoring.stems import Stems
from jaxmem.text.store import Split, TokenStore
from tests import oracle, tiny


def families(rng, count, vocabulary, longest):
    """Prefixes that go on from a part of an earlier one, so that their common starts nest."""
    prefixes = [rng.integers(0, vocabulary, longest)]
    for _ in range(count - 1):
        start = prefixes[rng.integers(len(prefixes))][: rng.choice([0, 14, 30, longest - 1])]
        own = rng.integers(0, vocabulary, rng.integers(1, longest - len(start) + 1))
        prefixes.append(np.append(start, own))
    return prefixes


@pytest.mark.parametrize("seed", range(10))
def test_a_stem_is_the_true_start_of_each_of_its_rows(seed):
    rng, store = np.random.default_rng(seed), TokenStore()
    for prefix in families(rng, 200, vocabulary=2, longest=80):
        store.add(Split(np.append(prefix, [0, 1]), len(prefix)))
    stems = Stems.of(store, np.arange(len(store)))
    starts = {}
    for (tokens, prefix), length, label in zip(store, *stems, strict=True):
        assert length < prefix
        assert starts.setdefault(label, list(tokens[:length])) == list(tokens[:length])
    assert stems.saved > 200 * 5


@pytest.mark.parametrize(
    ("variant", "devices", "cache_bytes", "decoding"),
    [
        ("gpt_neox", 1, 1 << 30, "top_k=40"),
        ("gpt_neox", 3, 0, "top_k=40"),
        ("gpt_neo", 1, 200_000, "temperature=1"),
    ],
)
def test_shared_starts_change_no_score(saved, monkeypatch, variant, devices, cache_bytes, decoding):
    capacity = dataclasses.replace(shapes._CPU, cache_bytes=cache_bytes, shape_flops=2 * 10**7)
    monkeypatch.setattr(shapes, "_CPU", capacity)
    monkeypatch.setattr(Stems, "saved", 10**9)
    (twin, folder), rng = saved(variant), np.random.default_rng(devices)
    prefixes = families(rng, 40, tiny.VOCABULARY, longest=40)
    suffixes = [oracle.generate(twin, each[None], 9)[0, -9:] for each in prefixes[::3]]
    pairs = [(prefix, suffixes[place // 3]) for place, prefix in enumerate(prefixes)]
    scores = jaxmem.score(
        jaxmem.load(folder, devices=jax.devices()[:devices]), pairs, decoding=decoding
    )
    expected = [oracle.log_prob(twin, np.concatenate(p), len(p[0]), decoding) for p in pairs]
    np.testing.assert_allclose(scores.log_probs(), expected, atol=1e-3)
    assert np.isfinite(expected).sum() >= 14


def test_each_of_two_headers_is_run_once(model, monkeypatch):
    fed, features = [], Forward.features

    def counting(self, step, *arguments):
        fed.append(np.count_nonzero(step.write < len(arguments[0][0][0])))
        return features(self, step, *arguments)

    monkeypatch.setattr(Forward, "features", counting)
    rows = np.random.default_rng(0).integers(0, tiny.VOCABULARY, (100, 50))
    rows[:, :15], rows[::2, 15:40], rows[1::2, 15:40] = 1, 2, 3
    jaxmem.score(model, rows, prefix=45, suffix=5, decoding="temperature=1")
    assert sum(fed) == 2 * 40 + 100 * 9
