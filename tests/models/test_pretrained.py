"""Real weights against transformers. `pytest -s` prints the measured errors."""

import jax
import numpy as np
import pytest
import torch
import transformers as hf
from scipy import stats

import jaxmem
from jaxmem.models.precision import Precision
from tests import oracle, tiny
from tests.oracle import generate

pytestmark = pytest.mark.pretrained

MODELS = ["EleutherAI/pythia-70m", "EleutherAI/pythia-160m", "EleutherAI/gpt-neo-125m", "gpt2"]
TOLERANCES = {"float32": 0.02, "split": 0.02, "float16": 0.1}


def load_twin(name):
    return hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def licence_rows(name, count):
    ids = np.array(hf.TokenizersBackend.from_pretrained(name)(tiny.LICENCE)["input_ids"])
    return np.stack([ids[at : at + 100] for at in np.linspace(0, len(ids) - 100, count, dtype=int)])


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "float32") for name in MODELS[:2]),
        *(pytest.param(name, "float32", marks=pytest.mark.slow) for name in MODELS[2:]),
        pytest.param("EleutherAI/pythia-70m", "split", marks=pytest.mark.slow),
        pytest.param("EleutherAI/pythia-1b", "float16", marks=pytest.mark.slow),
        pytest.param("HuggingFaceTB/SmolLM2-135M", "float32", marks=pytest.mark.slow),
        pytest.param("EleutherAI/pythia-1.4b", "float32", marks=pytest.mark.slow),
    ],
)
def test_the_accuracy_contract(name, precision):
    torch.manual_seed(0)
    twin, natural = load_twin(name), licence_rows(name, 4)
    greedy = generate(twin, natural[:, :50], 50)
    rows = np.concatenate([natural, greedy, generate(twin, natural[:, :50], 50, top_k=3)])
    logits = [oracle.suffix_logits(twin.double(), row, 50).numpy() for row in rows]
    ranked = [
        (-np.sort(-x), x[np.arange(50), row[50:]]) for x, row in zip(logits, rows, strict=True)
    ]
    ranges = {d: [oracle.contract_range(*each, d) for each in ranked] for d in oracle.DECODINGS}

    del twin
    model, errors = jaxmem.load(name, devices=jax.devices()[:1]), []
    for decodings in (oracle.DECODINGS, oracle.DECODINGS[:-1]):  # without early exit, and with
        scores = jaxmem.score(model, rows, decoding=decodings, precision=precision)
        for decoding in decodings:
            scale = min(oracle.parts(decoding).get("temperature", 1), 1)
            found = scores.log_probs(decoding=decoding)
            assert np.isfinite(found).sum() >= 3, decoding
            for log_q, (may_be_zero, least, greatest) in zip(found, ranges[decoding], strict=True):
                if log_q == -np.inf:
                    assert may_be_zero, decoding
                else:
                    errors.append(max(least - log_q, log_q - greatest, 0) * scale)
    print(f"\n{name} {precision}: worst {max(errors):.2g} over {len(errors)} non-zero scores")
    assert max(errors) < TOLERANCES[precision]


def test_auto_leaves_float16_where_it_would_break_the_contract(model, monkeypatch):
    monkeypatch.setattr(Precision, "resolve", lambda name, platform: Precision.FLOAT16)
    small = jaxmem.load("EleutherAI/pythia-70m", devices=jax.devices()[:1])
    scores = jaxmem.score(small, licence_rows(small.name, 33), prefix=10, suffix=20)
    assert scores.provenance["device"]["precision"] == "split"
    scores = jaxmem.score(model, np.arange(120).reshape(40, 3), prefix=1, suffix=2)
    assert scores.provenance["device"]["precision"] == "float16"


@torch.no_grad()
def draw(twin, prefix, count):
    """Four more tokens under top-k, `count` times over. The draws share one pass of the prefix."""
    cache = twin(torch.as_tensor(prefix[None, :-1])).past_key_values
    cache.batch_repeat_interleave(count)
    return generate(twin, np.tile(prefix, (count, 1)), 4, top_k=40, cache=cache)


def test_greedy_and_sampled_scores_agree_with_generate(pythia):
    twin, rows = load_twin(pythia.name), licence_rows(pythia.name, 32)[:, :18]
    scores = jaxmem.score(pythia, rows, prefix=14, suffix=4)
    matches = (generate(twin, rows[:, :14], 4) == rows).all(1)
    np.testing.assert_array_equal(scores.log_probs(decoding="greedy") == 0, matches)
    assert 3 <= matches.sum() < len(rows)

    torch.manual_seed(0)
    q = np.exp(scores.log_probs())
    for index in np.argsort(abs(q - 0.4))[:2]:
        draws = draw(twin, rows[index, :14], 200)
        hits = int((draws == rows[index]).all(1).sum())
        print(f"\nq = {q[index]:.3f}; generate gave {hits} of 200")
        assert 0.05 < q[index] < 0.95
        assert stats.binomtest(hits, 200, q[index]).pvalue > 0.001


@pytest.mark.parametrize("step", [17, pytest.param(1, marks=pytest.mark.slow)])
def test_published_greedy_matches_of_gpt_neo(data_folder, step):
    model = jaxmem.load("EleutherAI/gpt-neo-125m", devices=jax.devices()[:1])
    rows = np.load(data_folder / "gpt_neo_125m" / "memorized.npy")[::step]
    assert jaxmem.score(model, rows, decoding="greedy").greedy_rate().count == 442 // step
