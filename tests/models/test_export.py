"""Saved as safetensors, a model is read by transformers, and by jaxmem."""

import json
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.numpy import load_file

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models import export
from tests import tiny
from tests.support.checkpoints import TOKENS, adapted, assert_same_logits, load


def exported(model, folder):
    """transformers' reading of the saved model, in which every key must have its place."""
    jaxmem.save(model, folder, format="safetensors")
    theirs, faults = hf.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    assert not any(faults.values())
    return theirs.requires_grad_(False)


def assert_alike(found, twin, atol=0):
    tokens = torch.as_tensor(TOKENS).long()
    logits = found.double()(tokens).logits, twin(tokens).logits
    np.testing.assert_allclose(*logits, atol=atol, rtol=0)


@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_every_variant_comes_back_as_it_was(saved, variant, tmp_path):
    twin, folder = saved(variant)
    model = load(folder)
    assert_alike(exported(model, tmp_path), twin)
    again = load(tmp_path)
    assert (again.architecture, again.end_tokens) == (model.architecture, model.end_tokens)
    for name, weight in model.decoder.arrays().items():
        np.testing.assert_array_equal(again.decoder.arrays()[name], weight)
    if variant != "gemma3_with_vision":  # the very files that transformers writes
        tensors = (load_file(each / "model.safetensors") for each in (tmp_path, folder))
        np.testing.assert_equal(*tensors)
        assert {file.name for file in tmp_path.iterdir()} == {f.name for f in folder.iterdir()}


@pytest.mark.parametrize("variant", ["gpt_neox", "llama3"])
def test_a_split_model_with_a_padded_vocabulary_in_several_files(
    saved, variant, tmp_path, monkeypatch
):
    twin, folder = saved(variant, vocab_size=401)
    monkeypatch.setattr(export, "FILE_BYTES", 30_000)
    assert_alike(exported(jaxmem.load(folder, model_shards=4), tmp_path), twin)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == 4 * twin.num_parameters()
    assert len(load(tmp_path).describe()["files"]) > 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("variant", "targets"),
    [("gpt2", ["c_attn", "lm_head"]), ("gemma3_with_vision", ["embed_tokens", "down_proj"])],
)
def test_a_merged_adapter_that_unties_the_head(saved, variant, targets, tmp_path):
    twin = adapted(saved(variant)[1], tmp_path / "adapter", target_modules=targets)
    theirs = exported(load(tmp_path / "adapter"), tmp_path / "merged")
    assert not theirs.config.tie_word_embeddings
    assert_alike(theirs, twin, atol=1e-4)


def test_edited_weights_of_mixed_types_are_not_rounded(folder, tmp_path):
    model = load(folder)
    for name, weight in model.decoder.weights().items():
        halved = weight[...] / 2
        weight.set_value(np.asarray(halved) if "query" in name else halved.astype(jnp.bfloat16))
    theirs = exported(model, tmp_path)
    assert theirs.dtype == torch.float32
    assert_same_logits(model, theirs.double())


def test_the_host_holds_one_tensor_at_a_time(saved, tmp_path):
    twin, folder = saved("llama", hidden_size=128, intermediate_size=256, num_hidden_layers=12)
    model = load(folder)
    tracemalloc.start()
    jaxmem.save(model, tmp_path, format="safetensors")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * twin.num_parameters() / 4


def test_a_half_written_folder_neither_loads_nor_is_overwritten(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(export, "on_host", full)
    with pytest.raises(JaxmemError, match=r"cannot write to .* \(No space"):
        jaxmem.save(model, tmp_path, format="safetensors")
    with pytest.raises(JaxmemError, match=r"no config\.json"):
        load(tmp_path)
    with pytest.raises(JaxmemError, match="already exists"):
        jaxmem.save(model, tmp_path, format="safetensors")


def test_what_cannot_be_saved_is_refused_before_any_file(folder, tmp_path):
    model = load(folder)
    with pytest.raises(JaxmemError, match="one of orbax, safetensors, not 'pt'"):
        jaxmem.save(model, tmp_path, format="pt")
    model.decoder.weights()["head.norm.bias"].set_value(jnp.zeros(3))
    with pytest.raises(JaxmemError, match=r"head\.norm\.bias has shape \(3,\)"):
        jaxmem.save(model, tmp_path, format="safetensors")
    model.decoder.head.cap = 5.0
    with pytest.raises(JaxmemError, match="modules were changed"):
        jaxmem.save(model, tmp_path, format="safetensors")
    assert not any(tmp_path.iterdir())
