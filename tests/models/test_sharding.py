"""A split model scores as transformers does. Eight devices need a process of their own."""

import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models import loading, sizing
from jaxmem.models.checkpoint import Checkpoint
from tests import oracle, tiny
from tests.support.paths import ROOT

PREFIX, SUFFIX = 5, 12
DECODINGS = ("top_k=40", "top_p=0.9", "temperature=1.5,top_k=20,top_p=0.8,min_p=0.1", "top_k=300")
# Grouped queries, norms that span the shards, and a vocabulary that no mesh divides evenly.
AWKWARD = {"variant": "olmo2", "num_attention_heads": 8, "vocab_size": 401}
MESHES = [(n, shards) for n in (1, 2, 4, 8) for shards in (1, 2, 4, 8) if shards <= n]


def assert_right(scores, twin, rows):
    for decoding in scores.options.decoding:
        expected = [oracle.log_prob(twin, row, PREFIX, decoding) for row in rows]
        np.testing.assert_allclose(scores.log_probs(decoding), expected, atol=1e-3)
        assert np.isfinite(expected).any()


def rows_for(twin, count=40):
    rows = oracle.likely_rows(twin, np.random.default_rng(0), count, PREFIX, SUFFIX)
    rows[:2, 0] = rows[:2, -1] = 0, twin.config.get_text_config().vocab_size - 1
    return rows


@pytest.mark.parametrize("shards", [2, 4])
def test_a_split_model_with_early_exit(saved, shards):
    twin, folder = saved(**AWKWARD)
    model, rows = jaxmem.load(folder, model_shards=shards), rows_for(twin)
    scores = jaxmem.score(model, rows, prefix=PREFIX, suffix=SUFFIX, decoding=DECODINGS)
    assert_right(scores, twin, rows)
    assert scores.provenance["device"]["model_shards"] == shards


@pytest.mark.slow
@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_every_family_splits(saved, variant):
    twin, folder = saved(variant)
    twin.config.vocab_size = twin.config.get_text_config().vocab_size
    rows = rows_for(twin, 8)
    scores = jaxmem.score(folder, rows, prefix=PREFIX, suffix=SUFFIX, model_shards=4)
    assert_right(scores, twin, rows)


_EVERY_MESH = """
import json, sys, jax, jaxmem
jax.config.update("jax_num_cpu_devices", 8)
folder, out, meshes, options = json.loads(sys.argv[1])
for count, shards in meshes:
    model = jaxmem.load(folder, devices=jax.devices()[:count], model_shards=shards)
    jaxmem.score(model, f"{out}/rows.npy", **options).save(f"{out}/{count}-{shards}")
"""


@pytest.mark.slow
def test_every_mesh_of_up_to_eight_devices(saved, tmp_path):
    twin, folder = saved(**AWKWARD)
    np.save(tmp_path / "rows.npy", rows := rows_for(twin, 150))
    options = {"prefix": PREFIX, "suffix": SUFFIX, "decoding": DECODINGS}
    arguments = json.dumps([str(folder), str(tmp_path), MESHES, options])
    subprocess.run([sys.executable, "-c", _EVERY_MESH, arguments], check=True)
    for count, shards in MESHES:
        assert_right(jaxmem.open_run(tmp_path / f"{count}-{shards}"), twin, rows)


@pytest.mark.parametrize(
    ("estimator", "count", "more"),
    [
        ("sample", 1, {"samples": 40}),
        pytest.param("sample", 5, {"samples": 1000}, marks=pytest.mark.slow),
        pytest.param("beam", 5, {}, marks=pytest.mark.slow),
    ],
)
def test_trees_do_not_depend_on_the_mesh(saved, estimator, count, more):
    """Over the whole vocabulary, so that draws fall outside the listed tokens too."""
    twin, folder = saved(**AWKWARD)
    rows = rows_for(twin, 5)[-count:, : PREFIX + 2]
    options = {"prefix": PREFIX, "suffix": 2, "epsilon": 2, "decoding": "temperature=1"}
    whole, split = (
        jaxmem.score(model, rows, estimator=estimator, **options, **more)
        for model in (
            jaxmem.load(folder, devices=jax.devices()[:1]),
            jaxmem.load(folder, model_shards=2),
        )
    )
    assert (whole.log_probs() > whole.log_probs(epsilon=0) + 0.1).any()
    for bound in (None, "lower", "upper"):
        np.testing.assert_allclose(split.log_probs(bound=bound), whole.log_probs(bound=bound), 1e-3)


def test_ties_between_shards_stay_and_the_lowest_token_is_greedy(saved):
    model = jaxmem.load(saved(**AWKWARD)[1], model_shards=4)
    head = model.decoder.head.output.weight
    head[...] = head[...] * 0
    rows = [[7] * PREFIX + [token] * SUFFIX for token in (0, 101, 400)]
    scores = jaxmem.score(model, rows, prefix=PREFIX, suffix=SUFFIX)
    assert scores.log_probs() == pytest.approx([-SUFFIX * np.log(401)] * 3)
    assert scores.log_probs("greedy").tolist() == [0, -np.inf, -np.inf]


def test_each_device_gets_only_its_slice_and_a_saved_model_is_whole(saved, monkeypatch, tmp_path):
    twin, folder = saved(vocab_size=401)
    asked, heads = [], loading._heads
    monkeypatch.setattr(loading, "_heads", lambda x, *at: asked.append(at) or heads(x, *at))
    model = jaxmem.load(folder, model_shards=4)
    assert set(asked) == {(0, start, start + 8) for start in range(0, 32, 8)}
    on_one = sum(x.addressable_shards[0].data.nbytes for x in jax.tree.leaves(model.decoder))
    assert on_one == pytest.approx(sizing.needs(model.architecture, 4, 4).weights, rel=0.01)
    assert (
        on_one < 0.3 * 4 * twin.num_parameters() == 0.3 * 4 * sizing.parameters(model.architecture)
    )

    jaxmem.save(model, tmp_path)
    rows, again = rows_for(twin, 8), jaxmem.load(tmp_path, model_shards=2)
    assert_right(jaxmem.score(again, rows, prefix=PREFIX, suffix=SUFFIX), twin, rows)


def test_the_fewest_shards_that_fit_are_chosen(model):
    architecture = model.architecture
    totals = {n: sizing.needs(architecture, n, 2).total for n in (1, 2, 4)}
    for shards, total in totals.items():
        assert sizing.choose_shards(architecture, 2, 8, total, None) == shards
    assert sizing.choose_shards(architecture, 2, 6, totals[4], None) == 2
    with pytest.raises(JaxmemError, match="it can be 1, 2, not 4"):
        sizing.choose_shards(architecture, 2, 6, totals[1], 4)
    layer = dataclasses.replace(architecture.layers[0], heads=12, key_heads=2, mlp_width=40)
    assert sizing.possible_shards(dataclasses.replace(architecture, layers=(layer,))) == [1, 2, 4]


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_opened(folder, monkeypatch):
    monkeypatch.setattr("jaxmem.models.pretrained.free_bytes", lambda devices: 1000)
    monkeypatch.setattr(Checkpoint, "open", pytest.fail)
    with pytest.raises(JaxmemError, match="does not fit: with model_shards=4"):
        jaxmem.score(folder, [[1, 2, 3]], prefix=2, suffix=1)


def test_an_accelerators_cache_follows_the_fullest_device():
    @dataclasses.dataclass
    class Card:
        used: int
        platform, process_index = "gpu", 0

        def memory_stats(self):
            return {"bytes_limit": 100, "bytes_in_use": self.used}

    assert sizing.free_bytes([Card(10), Card(30)]) == 70
    Card.memory_stats = lambda self: None
    assert sizing.free_bytes([Card(10)]) == 8 << 30


def test_llama_70b_fits_eight_cards_and_no_collective_moves_logits():
    command = [sys.executable, "-m", "benchmarks.sizing", "--compile=Llama-3.1-70B", "--json"]
    found = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert found["parameters"] == 70_553_706_496  # as the hub lists it
    assert found["weights"] < found["peak"] < 0.75 * 80e9  # JAX takes three quarters of a card
    assert 0 < found["widest_collective"] <= 8192 < 128_256 / 8  # the residual stream
