import jax
import numpy as np
import pytest
import torch

from jaxmem import JaxmemError
from jaxmem.core.decoding import Decoding
from jaxmem.scoring import cuts
from tests import oracle

pytestmark = pytest.mark.optimised  # ties, NaN and rounding can depend on the generated code


def log_probs(logits, *decodings):
    logits = np.atleast_2d(np.asarray(logits, np.float32))
    tokens = np.broadcast_to(np.arange(logits.shape[1], dtype=np.int32), logits.shape)
    parsed = tuple(map(Decoding.parse, decodings))

    @jax.jit
    def score(logits):
        ranked = cuts.rank(logits, parsed, differ=lambda a, b: False)
        return [ranked.log_probs(tokens, each) for each in parsed]

    return np.asarray(score(logits))


@pytest.mark.parametrize("vocabulary", [7, 300, 6001])
def test_every_decoding_matches_the_warpers_of_transformers(vocabulary):
    rng = np.random.default_rng(vocabulary)
    logits = np.float32(rng.normal(size=(12, vocabulary)) * rng.uniform(0.5, 6, (12, 1)))
    decodings = (*oracle.DECODINGS, "top_k=100000", "top_p=1e-9", "min_p=1", "top_k=1")
    for decoding, found in zip(decodings, log_probs(logits, *decodings), strict=True):
        expected = oracle.warp(torch.tensor(logits).double(), decoding)
        np.testing.assert_allclose(found, expected, atol=2e-5, err_msg=decoding)


@pytest.mark.parametrize("vocabulary", [100, 8000])
def test_ties_all_stay_and_greedy_takes_the_lowest_id(vocabulary):
    rng = np.random.default_rng(0)
    ranked = -np.arange(vocabulary) / 10
    ranked[1], ranked[40] = ranked[0], ranked[39]
    order = rng.permutation(vocabulary)
    logits = np.empty(vocabulary)
    logits[order] = ranked
    greedy, top_1, top_40, top_p = np.exp(
        log_probs(logits, "greedy", "top_k=1", "top_k=40", "top_p=0.01")[:, 0]
    )
    assert list(np.flatnonzero(greedy)) == [order[:2].min()]
    for tied in (top_1, top_p):
        np.testing.assert_allclose(tied[order], [0.5, 0.5] + [0] * (vocabulary - 2), rtol=1e-6)
    expected = np.exp(ranked) * (np.arange(vocabulary) <= 40)
    np.testing.assert_allclose(top_40[order], expected / expected.sum(), rtol=1e-5)


def test_top_p_counts_every_token_that_ties_at_the_top_k_cut():
    # Top-2 keeps five tokens, of which the first has 1/3, so the other four are in the nucleus.
    found = np.exp(log_probs(np.log([2, 1, 1, 1, 1, 0.5]), "top_k=2,top_p=0.5"))
    np.testing.assert_allclose(found[0, 0], np.array([2, 1, 1, 1, 1, 0]) / 6, rtol=1e-6)


def test_nearly_certain_is_not_certain():
    assert log_probs([0, -25], "temperature=1")[0, 0, 0] == pytest.approx(
        -np.exp(-25), rel=1e-5, abs=0
    )


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
def test_broken_logits_give_nan_under_every_decoding(bad):
    assert np.isnan(log_probs([0, 1, bad, 2, 3], *oracle.DECODINGS)).all()


def test_a_masked_token_is_impossible_and_breaks_nothing():
    found = log_probs([0, -np.inf, 0], "top_p=0.9", "temperature=2", "top_k=2")[:, 0]
    np.testing.assert_allclose(np.exp(found), [[0.5, 0, 0.5]] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    "written",
    [
        *["", "beam", "top_k", "top_k=0", "top_k=1.5", "top_p=0", "top_p=1.1", "min_p=-1"],
        *["temperature=0", "temperature=nan", "top_k=1,top_k=2", "greedy,top_k=4", "top_k=4,"],
    ],
)
def test_bad_decodings_are_refused(written):
    with pytest.raises(JaxmemError, match="bad decoding"):
        Decoding.parse(written)


@pytest.mark.parametrize("decoding", [*oracle.DECODINGS[:-1], "top_p=0.6,temperature=0.5"])
def test_no_error_smaller_than_its_shortfall_can_have_cut_a_token(decoding):
    rng, parsed = np.random.default_rng(0), Decoding.parse(decoding)
    true = rng.normal(size=(3000, 60)) * rng.uniform(0.5, 4, (3000, 1))
    error = rng.uniform(0.01, 1, (3000, 1))  # the most, in any difference of two logits
    rough = np.float32(true + error / 2 * rng.choice([-1, 1], true.shape))
    kept = np.isfinite(oracle.warp(torch.tensor(true), decoding).numpy())

    @jax.jit
    def shortfall(logits, tokens):
        return cuts.rank(logits, [parsed], lambda a, b: False).shortfall(tokens[:, None], parsed)

    least_kept = np.where(kept, true, np.inf).argmin(1)
    found = shortfall(rough, least_kept)
    assert (found <= error + 1e-5).all() and (found > error / 2).any()
    assert np.median(shortfall(rough, true.argmin(1))) > 1
