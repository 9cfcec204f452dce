import json
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models.cache import Step
from jaxmem.models.precision import Precision
from jaxmem.models.widening import float32_copy
from tests import oracle, tiny
from tests.support.checkpoints import POSITIONS, TOKENS, assert_same_logits, load, logits


def assert_same_scores(model, twin):
    rows = oracle.likely_rows(twin, np.random.default_rng(0), 12, prefix=6, suffix=12)
    expected = [oracle.log_prob(twin, row, 6, "top_k=5") for row in rows]
    assert 0 < np.isfinite(expected).sum() < len(rows)
    scores = jaxmem.score(model, rows, prefix=6, suffix=12, decoding="top_k=5")
    np.testing.assert_allclose(scores.log_probs(), expected, atol=1e-3)


@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_logits_match_transformers_with_and_without_the_cache(saved, variant):
    twin, folder = saved(variant)
    model = load(folder)
    expected = assert_same_logits(model, twin)

    cache = model.forward("float32").new_cache(64)
    slots = np.random.default_rng(1).permutation(64)[:48].reshape(2, 24).astype(np.int32)
    for start in range(0, 24, 8):
        part = np.s_[:, start : start + 8]
        step = Step(TOKENS[part], POSITIONS[part], POSITIONS, write=slots[part], read=slots)
        np.testing.assert_allclose(logits(model, step, cache), expected[part], atol=1e-4, rtol=0)


@pytest.mark.parametrize("variant", ["opt_350m", "gemma2"])
def test_early_exit_on_several_devices_matches_transformers(saved, variant):
    twin, folder = saved(variant)
    assert_same_scores(jaxmem.load(folder), twin)


def edited(folder, tmp_path, tensors=lambda t: t, **config):
    copy = shutil.copytree(folder, tmp_path / "model")
    save_file(tensors(load_file(folder / "model.safetensors")), copy / "model.safetensors")
    settings = json.loads((folder / "config.json").read_text()) | config
    (copy / "config.json").write_text(json.dumps(settings))
    return copy


def test_shards_win_over_a_stale_whole_file_and_bfloat16_loads(folder, twin, tmp_path):
    rounded = type(twin).from_pretrained(folder, dtype=torch.bfloat16).requires_grad_(False)
    rounded.save_pretrained(tmp_path, max_shard_size="20KB")
    shutil.copy(folder / "model.safetensors", tmp_path)
    model = load(tmp_path)
    assert_same_logits(model, rounded.double())
    assert len(model.describe()["files"]) > 1
    assert model.describe()["fingerprint"] != load(folder).describe()["fingerprint"]


def test_names_without_their_root_and_a_stored_copy_of_a_tied_head(saved, tmp_path):
    twin, folder = saved("gpt2")

    def rename(tensors):
        head = {"lm_head.weight": tensors["transformer.wte.weight"].clone()}
        mask = {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}
        return {k.removeprefix("transformer."): v for k, v in tensors.items()} | head | mask

    assert_same_logits(load(edited(folder, tmp_path, rename)), twin)


def test_a_stored_head_that_differs_overrules_tying(saved, tmp_path):
    twin, folder = saved("gpt2_unscaled_untied")
    assert_same_logits(load(edited(folder, tmp_path, tie_word_embeddings=True)), twin)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "bert"}, "bert is not supported"),
        ({"hidden_act": "mish"}, "mish"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0}}, "yarn"),
        ({"num_local_experts": 8}, "num_local_experts"),
        ({"is_causal": False}, "is_causal"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling.Mine"}}, "auto_map"),
        ({"num_hidden_layers": 3}, r"12 missing \(layers.2"),
        ({"num_hidden_layers": 1}, r"12 unexpected \(layers.1"),
        ({"intermediate_size": 64}, "the config implies"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(folder, tmp_path, change, message):
    with pytest.raises(JaxmemError, match=message):
        load(edited(folder, tmp_path, **change))


@pytest.mark.parametrize(
    ("variant", "option", "value"),
    [
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "layer_types", ["full_attention", "sliding_attention"]),
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("gemma3", "use_bidirectional_attention", True),
    ],
)
def test_an_option_that_its_family_lacks_is_refused(saved, tmp_path, variant, option, value):
    with pytest.raises(JaxmemError, match=f"{option}.*not implemented"):
        load(edited(saved(variant)[1], tmp_path, **{option: value}))


def test_every_float16_widens_as_in_numpy():
    halves = np.tile(np.arange(1 << 16, dtype=np.uint16).view(np.float16), (3, 1))
    for weight in (halves, halves.T):
        np.testing.assert_array_equal(float32_copy(weight), weight.astype(np.float32), strict=True)


def test_integer_weights_are_refused(folder, tmp_path):
    with pytest.raises(JaxmemError, match="I8; quantised"):
        load(edited(folder, tmp_path, lambda tensors: {k: v.char() for k, v in tensors.items()}))


def test_mistrals_window_is_4096_unless_the_config_says_otherwise(saved, tmp_path):
    file = edited(saved("mistral")[1], tmp_path) / "config.json"
    file.write_text(re.sub(r'"sliding_window": 5,', "", file.read_text()))
    assert {layer.window for layer in load(file.parent).architecture.layers} == {4096}


def test_opts_tied_head_may_be_stored_under_its_own_name_alone(saved, tmp_path):
    twin, folder = saved("opt")

    def rename(tensors):
        tensors["lm_head.weight"] = tensors.pop("model.decoder.embed_tokens.weight")
        return {name.removeprefix("model."): tensor for name, tensor in tensors.items()}

    model = load(edited(folder, tmp_path, rename))
    assert_same_logits(model, twin)
    assert "head.output.weight" not in model.decoder.weights()


def test_a_soft_cap_does_not_hide_an_overflow(saved):
    head = load(saved("gemma2")[1]).decoder.head
    head.norm.weight[...] = head.norm.weight[...].at[0].set(1e6)
    assert np.isnan(head(np.ones((1, 32), np.float32), Precision.FLOAT16)).all()


def test_a_model_without_a_tokenizer_takes_ids_and_refuses_text(twin, tmp_path):
    twin.save_pretrained(tmp_path)
    assert len(jaxmem.score(load(tmp_path), TOKENS, prefix=4, suffix=2).log_probs()) == 2
    with pytest.raises(JaxmemError, match="tokenizer"):
        jaxmem.score(load(tmp_path), ["some text"], prefix=1, suffix=1)


def test_a_nan_weight_is_an_error_and_never_a_zero(folder, tmp_path):
    def damage(tensors):
        tensors["gpt_neox.layers.1.mlp.dense_h_to_4h.weight"][3, 3] = torch.nan
        return tensors

    with pytest.raises(JaxmemError, match="NaN"):
        jaxmem.score(load(edited(folder, tmp_path, damage)), TOKENS, prefix=4, suffix=10)


@pytest.mark.parametrize(("apart", "kept"), [(0, 3), (2**-16, 2)])
def test_a_tie_at_the_cut_stays_unless_rounding_made_it(folder, tmp_path, apart, kept):
    def fix_logits(tensors):
        tensors["gpt_neox.final_layer_norm.weight"][:] = 0
        tensors["gpt_neox.final_layer_norm.bias"][:] = (torch.arange(32) < 2).float()
        head = tensors.get("lm_head.weight", tensors.get("embed_out.weight"))
        head[:3, :2] = torch.tensor([[1000, 0], [1000, 0], [1000, -apart]])
        return tensors

    model = load(edited(folder, tmp_path, fix_logits))
    scores = jaxmem.score(model, [[5, 0], [5, 1], [5, 2]], prefix=1, suffix=1, decoding="top_k=2")
    np.testing.assert_allclose(np.exp(scores.log_probs()), (np.arange(3) < kept) / kept, rtol=1e-6)


def test_rows_that_overflow_float16_are_redone_in_float32(folder, tmp_path):
    def enlarge(tensors):
        tensors["gpt_neox.layers.0.mlp.dense_h_to_4h.bias"][0] = 1e5
        tensors["gpt_neox.layers.0.mlp.dense_4h_to_h.weight"][:, 0] *= 1e-5
        return tensors

    model = load(edited(folder, tmp_path, enlarge))
    half, full = (
        jaxmem.score(model, TOKENS, prefix=4, suffix=10, decoding="temperature=1", precision=each)
        for each in ("float16", "float32")
    )
    assert np.isfinite(full.log_probs()).all()
    np.testing.assert_array_equal(half.log_probs(), full.log_probs())
