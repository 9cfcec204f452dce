import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import flax.serialization
import numpy as np
import orbax.checkpoint as ocp
import pytest
import torch
import transformers as hf
from flax import nnx
from safetensors.torch import load_file

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models.opening import as_model, save
from tests import oracle, tiny
from tests.support.checkpoints import adapted, assert_same_logits, load, without
from tests.support.paths import FLAX

ROWS = np.random.default_rng(0).integers(0, 24, (3, 20))


def scores(folder):
    scored = jaxmem.score(load(folder), ROWS, prefix=4, suffix=16, decoding="temperature=1")
    return scored.log_probs()


@pytest.mark.parametrize("family", ["gpt2", "gpt_neo", "opt", "opt_350m", "llama", "mistral"])
def test_msgpack_from_transformers_scores_as_its_safetensors_twin(family, tmp_path):
    found = scores(without(FLAX / family, tmp_path / "flax", "*.safetensors"))
    np.testing.assert_array_equal(found, scores(FLAX / family))
    twin = hf.AutoModelForCausalLM.from_pretrained(FLAX / family, dtype=torch.float64)
    expected = [oracle.log_prob(twin, row, 4, "temperature=1") for row in ROWS]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.fixture
def flax_folder(tmp_path):
    """A GPT-2 without weights, and its Flax parameters."""
    params = flax.serialization.msgpack_restore((FLAX / "gpt2/flax_model.msgpack").read_bytes())
    return without(FLAX / "gpt2", tmp_path / "flax", "*.safetensors", "*.msgpack"), params


def test_msgpack_tensors_that_flax_split_into_chunks(flax_folder, monkeypatch):
    folder, params = flax_folder
    monkeypatch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 100)
    (folder / "flax_model.msgpack").write_bytes(flax.serialization.msgpack_serialize(params))
    np.testing.assert_array_equal(scores(folder), scores(FLAX / "gpt2"))


def write_orbax(folder, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "params", tree)


def test_orbax_of_linen_variables_with_transformers_names(flax_folder):
    folder, params = flax_folder
    write_orbax(folder, {"params": params})
    np.testing.assert_array_equal(scores(folder), scores(FLAX / "gpt2"))


def test_orbax_of_a_decoders_nnx_state(model, twin, folder, tmp_path):
    copy = without(folder, tmp_path / "model", "*.safetensors")
    write_orbax(copy, nnx.state(model.decoder))
    assert_same_logits(load(copy), twin)


@pytest.mark.parametrize("variant", ["gpt2", "gemma3_with_vision"])
def test_a_saved_model_loads_on_other_devices(saved, variant, tmp_path):
    twin, folder = saved(variant)
    model = jaxmem.load(folder)
    save(model, tmp_path)
    again = load(tmp_path)
    assert_same_logits(again, twin)
    assert again.tokenizer.fingerprint == model.tokenizer.fingerprint
    with pytest.raises(JaxmemError, match="already exists"):
        save(model, tmp_path)

    largest = max((tmp_path / "params").rglob("d/*"), key=lambda file: file.stat().st_size)
    os.truncate(largest, 10)
    with pytest.raises(JaxmemError, match="cut off"):
        load(tmp_path)


def pickled(folder, target, dtype=torch.float32, shards=1, zipped=True):
    without(folder, target, "*.safetensors")
    tensors = {k: v.to(dtype) for k, v in load_file(folder / "model.safetensors").items()}
    names = ["pytorch_model.bin"] if shards == 1 else [f"part-{i}.bin" for i in range(shards)]
    homes = {key: names[i % shards] for i, key in enumerate(tensors)}
    for name in names:
        part = {key: tensor for key, tensor in tensors.items() if homes[key] == name}
        torch.save(part, target / name, _use_new_zipfile_serialization=zipped)
    if shards > 1:
        index = {"metadata": {}, "weight_map": homes}
        (target / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    return target


@pytest.mark.parametrize("how", [{}, {"zipped": False}, {"shards": 3, "dtype": torch.bfloat16}])
def test_pytorch_pickles(saved, tmp_path, how):
    copy = pickled(saved("opt")[1], tmp_path / "model", **how)
    twin = hf.AutoModelForCausalLM.from_pretrained(copy, dtype=torch.float64)
    assert_same_logits(load(copy), twin.requires_grad_(False))


def test_a_pickle_of_anything_but_tensors_is_not_loaded(folder, tmp_path):
    copy = pickled(folder, tmp_path / "model")
    torch.save({"weight": Path("not a tensor")}, copy / "pytorch_model.bin")
    with pytest.raises(JaxmemError, match="more than tensors"):
        load(copy)


def test_a_pickle_without_pytorch_names_the_extra(folder, tmp_path, monkeypatch):
    model = as_model(pickled(folder, tmp_path / "model"), None)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(JaxmemError, match=r"jaxmem\[torch\]"):
        model.forward("auto")


@pytest.mark.parametrize("name", ["model.safetensors", "flax_model.msgpack", "pytorch_model.bin"])
def test_a_file_that_is_cut_off_or_absent(tmp_path, name):
    file = pickled(FLAX / "gpt2", tmp_path / "model") / name
    shutil.copy(FLAX / "gpt2/model.safetensors", file.parent)
    for other in {*file.parent.glob("*model.*")} - {file}:
        other.unlink()
    assert load(file.parent).describe()["files"] == {
        name: hashlib.sha256(file.read_bytes()).hexdigest()
    }
    os.truncate(file, file.stat().st_size - 100)
    with pytest.raises(JaxmemError, match=r"cut off; delete .* and fetch it again"):
        load(file.parent)
    file.unlink()
    with pytest.raises(JaxmemError, match=f"no weights.*{name}"):
        load(file.parent)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        ("gpt_neox", {"target_modules": ["query_key_value"], "bias": "all"}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj", "lm_head"], "use_rslora": True}),
        ("llama3", {"target_modules": ["embed_tokens", "q_proj"]}),  # tied
        (
            "llama",
            {"target_modules": "all-linear", "modules_to_save": ["lm_head"]}
            | {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.mlp.up_proj": 20}},
        ),
    ],
)
def test_lora_matches_peft(saved, tmp_path, variant, settings):
    twin = adapted(saved(variant)[1], tmp_path, **settings)
    model = load(tmp_path)
    assert_same_logits(model, twin)
    assert model.tokenizer.backend.get_vocab() == tiny.tokenizer().get_vocab()


def test_an_adapters_settings_are_fingerprinted_or_refused(folder, tmp_path):
    adapted(folder, tmp_path)
    file = tmp_path / "adapter_config.json"
    config = json.loads(file.read_text())

    def load_with(**change):
        file.write_text(json.dumps(config | change))
        return load(tmp_path)

    models = load(folder), load_with(), load_with(lora_alpha=7)
    assert len({model.describe()["fingerprint"] for model in models}) == 3
    refused = {"use_dora": True, "init_lora_weights": "pissa", "peft_type": "IA3"}
    for option, value in (refused | {"base_model_name_or_path": "/no/such/folder"}).items():
        with pytest.raises(JaxmemError, match=option):
            load_with(**{option: value})


@pytest.mark.parametrize(
    "whole", ["model.safetensors", "pytorch_model.bin.index.json", "params/_METADATA"]
)
def test_whole_weights_beside_an_adapter_are_refused(folder, tmp_path, whole):
    config = {"peft_type": "LORA", "base_model_name_or_path": str(folder)}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    (tmp_path / "params").mkdir()
    for name in ("adapter_model.safetensors", whole):
        (tmp_path / name).touch()
    named = rf"two models.*{whole.split('/')[0]}.*adapter_model\.safetensors"
    with pytest.raises(JaxmemError, match=named):
        load(tmp_path)


def test_an_index_counts_only_while_it_has_shards(tmp_path):
    folder = shutil.copytree(FLAX / "gpt2", tmp_path / "model")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert load(folder).describe()["files"] == load(FLAX / "gpt2").describe()["files"]

    (folder / "one.safetensors").touch()  # half a download, beside a whole file that may be stale
    with pytest.raises(JaxmemError, match=r"no two\.safetensors, which .*index\.json lists"):
        load(folder)
    for name in ("one.safetensors", "model.safetensors"):
        (folder / name).unlink()
    assert list(load(folder).describe()["files"]) == ["flax_model.msgpack"]
    (folder / "flax_model.msgpack").unlink()
    with pytest.raises(JaxmemError, match=r"no shard of those that .*index\.json lists"):
        load(folder)
