"""A model is scored with the weights that it has now, and its fingerprint says so."""

import hashlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers as hf
from flax import nnx
from scipy.special import log_softmax

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models.own import model as own
from tests import oracle
from tests.support.wrapped import TABLE, bigram, wrap_one

ROWS = np.random.default_rng(0).integers(0, len(TABLE), (2, 6))
OPTIONS = {"prefix": 3, "suffix": 3, "decoding": "temperature=1"}
UP = "blocks.0.mlp.up.weight"

donating = jax.jit(lambda tree: jax.tree.map(lambda x: 2 * x, tree), donate_argnums=0)


def fingerprint(model):
    return model.describe()["fingerprint"]


@pytest.fixture
def loaded(folder):
    return jaxmem.load(folder, devices=jax.devices()[:1])


def test_an_edited_model_gets_its_own_scores_and_not_the_old_run(loaded, folder, tmp_path):
    jaxmem.score(loaded, ROWS, out=tmp_path, **OPTIONS)
    loaded.decoder.weights()[UP][...] *= 2
    with pytest.raises(JaxmemError, match="fingerprint of the weights"):
        jaxmem.score(loaded, ROWS, out=tmp_path, **OPTIONS)
    twin = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)
    twin.requires_grad_(False).gpt_neox.layers[0].mlp.dense_h_to_4h.weight *= 2
    scores = jaxmem.score(loaded, ROWS, **OPTIONS)
    expected = [oracle.log_prob(twin, row.tolist(), 3, "temperature=1") for row in ROWS]
    np.testing.assert_allclose(scores.log_probs(), expected, atol=1e-4)
    assert list(scores.provenance["model"]["edited"]) == [UP]


def test_the_fingerprint_follows_each_edit_and_reads_only_what_changed(loaded, folder):
    file = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    weight = loaded.decoder.weights()[UP]
    original, seen = weight[...], [fingerprint(loaded)]
    assert seen == [hashlib.sha256(file.encode()).hexdigest()]
    with mock.patch("jaxmem.models.edits.for_hosts", side_effect=lambda x: x) as read:
        weight[0, 0] += 1
        seen += [fingerprint(loaded), fingerprint(loaded)]
    assert read.call_count == 1 and seen[1] == seen[2]
    weight.set_value(on_host := np.array(original) * 3)
    seen.append(fingerprint(loaded))
    on_host[0, 0] = 7
    seen.append(fingerprint(loaded))
    assert len(set(seen)) == 4
    weight.set_value(original)
    assert fingerprint(loaded) == seen[0]
    loaded.decoder.embedding.scale = 2.0
    assert fingerprint(loaded) not in seen


def test_an_edit_has_one_fingerprint_on_any_mesh(saved):
    found = set()
    for shards in (1, 2):
        folder = saved("gpt_neox", vocab_size=401)[1]
        model = jaxmem.load(folder, devices=jax.devices()[:shards], model_shards=shards)
        model.decoder.weights()["embedding.tokens.weight"][...] *= 2
        found.add(fingerprint(model))
    assert len(found) == 1


def test_a_loaded_models_donated_weights_are_named(loaded, tmp_path):
    weight = loaded.decoder.weights()[UP]
    doubled = donating(weight[...])
    for use in (
        lambda: jaxmem.score(loaded, ROWS, **OPTIONS),
        lambda: jaxmem.save(loaded, tmp_path),
    ):
        with pytest.raises(JaxmemError, match=f"{UP} was deleted"):
            use()
    weight.set_value(doubled)
    assert list(loaded.describe()["edited"]) == [UP]


class Bigram(nnx.Module):
    def __init__(self):
        self.table, self.scale = nnx.Param(jnp.array(TABLE)), 1

    def __call__(self, tokens):
        return self.scale * self.table[...][tokens]


def trained_module():
    network = Bigram()
    return wrap_one(Bigram.__call__, network), lambda: nnx.update(
        network, donating(nnx.state(network))
    )


def trained_head():
    network = Bigram()
    model = wrap_one(lambda _, x: x[..., None], network, head=lambda n, x: n(x[:, 0]))
    return model, lambda: network.table.set_value(2 * network.table[...])


def module_in_a_closure():
    network = Bigram()
    model = wrap_one(lambda _, tokens: network(tokens), None)
    return model, lambda: network.table.set_value(2 * network.table[...])


def changed_attribute():
    network = Bigram()
    return wrap_one(Bigram.__call__, network), lambda: setattr(network, "scale", 2)


def updated_dictionary():
    params = {"table": jnp.array(TABLE)}
    model = wrap_one(lambda params, tokens: params["table"][tokens], params)
    return model, lambda: params.update(spare=params["table"], table=2 * params["table"])


def written_array():
    table = TABLE.copy()
    return wrap_one(bigram, table), lambda: np.multiply(table, 2, out=table)


@pytest.mark.parametrize(
    "make",
    [
        *(trained_module, trained_head, module_in_a_closure),
        *(changed_attribute, updated_dictionary, written_array),
    ],
)
def test_a_wrapped_model_is_scored_as_it_is_now(make):
    model, double = make()
    fingerprints = set()
    for scale in (1, 2):
        scores = jaxmem.score(model, ROWS, **OPTIONS)
        expected = log_softmax(scale * TABLE, axis=-1)[ROWS[:, 2:-1], ROWS[:, 3:]].sum(1)
        np.testing.assert_allclose(scores.log_probs(), expected, atol=1e-4)
        fingerprints.add(scores.provenance["model"]["fingerprint"])
        double()
    assert len(fingerprints) == 2


def test_a_wrapped_model_is_hashed_once_for_each_change_and_stays_compiled():
    model, double = trained_module()
    compiled = jax.tree.structure(model.forward("auto").function)
    with mock.patch.object(own, "bytes_of", wraps=own.bytes_of) as read:
        assert fingerprint(model) == fingerprint(model)
        double()
        assert fingerprint(model) == fingerprint(model)
    assert read.call_count == 2
    assert jax.tree.structure(model.forward("auto").function) == compiled


def test_a_wrapped_models_donated_params_are_named():
    params = {"table": jnp.array(TABLE)}
    model = wrap_one(lambda params, tokens: params["table"][tokens], params)
    donating(params)
    with pytest.raises(JaxmemError, match=r"params\['table'\] was deleted.*wrap the step's result"):
        jaxmem.score(model, ROWS, **OPTIONS)
