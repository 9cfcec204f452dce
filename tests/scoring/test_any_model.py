"""A new family and a researcher's own function, through the near-verbatim tree and the census."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax

import jaxmem
from examples import own_model as example
from tests import tiny
from tests.support.enumeration import EPSILON, VOCABULARY, World, bounds


def test_a_wide_beam_is_exact_with_grouped_queries_windows_and_caps(saved):
    world = World(*saved("gemma2", vocab_size=VOCABULARY))
    scores = world.score(decoding="top_k=4", beam_width=4**4)
    found = bounds(scores)[1]
    assert found.shape == (len(world.rows), EPSILON + 1)
    np.testing.assert_allclose(found, world.truth("top_k=4"), rtol=1e-3)


def test_a_cached_function_gets_near_verbatim_scores_and_a_census():
    network, tokenizer = example.Transformer(nnx.Rngs(0)), tiny.tokenizer()
    devices = jax.devices()[:1]
    model = jaxmem.wrap(
        example.Transformer.__call__, network, tokenizer, context=32, cached=True, devices=devices
    )
    paths = [([5, 6, 7], 1.0)]
    for _ in range(3):
        logits = np.asarray(jax.jit(network)(np.array([path for path, _ in paths])))[:, -1]
        paths = [
            ([*path, token], q * p)
            for (path, q), row, best in zip(paths, logits, np.argsort(-logits)[:, :3], strict=True)
            for token, p in zip(best, softmax(row[best]), strict=True)
        ]
    target = np.array(paths[4][0])
    expected = sum(q for path, q in paths if (path != target).sum() <= 1)
    options = {"prefix": 3, "suffix": 3, "decoding": "top_k=3"}
    scores = jaxmem.score(model, [target], epsilon=1, distance="hamming", **options)
    np.testing.assert_allclose(np.exp(scores.log_probs()), [expected], rtol=1e-4)

    whole = options | {"decoding": "temperature=1"}
    census = jaxmem.census(model, tiny.LICENCE[:300], tiny.LICENCE[9000:9100], **whole)
    first = tokenizer(tiny.LICENCE[:300])["input_ids"][:6]
    expected = jaxmem.score(model, [first], **whole).log_probs()[0]
    assert census.table["log_prob"][0].as_py() == pytest.approx(expected)
    rows = [path for path, _ in paths]
    calibration = jaxmem.calibrate(model, rows[:9], rows[9:], alpha=0.1, **options)
    np.testing.assert_allclose(
        np.exp(calibration.test().controls), [q for _, q in paths[9:]], rtol=1e-4
    )
