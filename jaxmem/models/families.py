"""Each family of models: its architecture from its config, and its checkpoint's tensor names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxmem.errors import JaxmemError
from jaxmem.models.architecture import Architecture, Layer, Rotary
from jaxmem.models.decoder import ACTIVATIONS

Config = Any  # a transformers config


@dataclass(frozen=True)
class Stored:
    """A module in a checkpoint, and how one of its tensors becomes ours."""

    name: str
    convert: Callable[[np.ndarray, Layer], np.ndarray] = lambda tensor, _: tensor


@dataclass(frozen=True)
class Family:
    architecture: Callable[[Config], Architecture]
    root: str  # the start of a tensor's name, which a checkpoint may leave out
    modules: Mapping[str, Stored]  # by our name, with {} for the layer's number
    buffers: str  # a pattern for the stored tensors that are not weights
    aliases: tuple[tuple[str, str], ...] = ()  # (stored name, the name that `modules` uses)


def _rotary(config: Config, head_size: int) -> Rotary:
    rope = config.rope_parameters
    if rope["rope_type"] != "default":
        raise JaxmemError(f"rope_type={rope['rope_type']} is not implemented")
    size = int(head_size * rope.get("partial_rotary_factor", 1.0))
    return Rotary(tuple(rope["rope_theta"] ** (-i / size) for i in range(0, size, 2)))


def _gpt_neox(config: Config) -> Architecture:
    head_size = config.hidden_size // config.num_attention_heads
    layer = Layer(
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        heads=config.num_attention_heads,
        head_size=head_size,
        activation=config.hidden_act,
        norm_epsilon=config.layer_norm_eps,
        attention_scale=head_size**-0.5,
        rotary=_rotary(config, head_size),
        parallel_residual=config.use_parallel_residual,
        qkv_bias=config.attention_bias,
        output_bias=config.attention_bias,
    )
    return _stack(config, [layer] * config.num_hidden_layers, learned_positions=False)


def _gpt_layer(config: Config, mlp_width: int | None) -> Layer:
    return Layer(
        width=config.hidden_size,
        mlp_width=mlp_width or 4 * config.hidden_size,
        heads=config.num_attention_heads,
        head_size=config.hidden_size // config.num_attention_heads,
        activation=config.activation_function,
        norm_epsilon=config.layer_norm_epsilon,
        attention_scale=1.0,
    )


def _gpt_neo(config: Config) -> Architecture:
    layer = replace(_gpt_layer(config, config.intermediate_size), qkv_bias=False)
    windows = {"global": None, "local": config.window_size}
    layers = [replace(layer, window=windows[kind]) for kind in config.attention_layers]
    return _stack(config, layers, learned_positions=True)


def _gpt2(config: Config) -> Architecture:
    layer = _gpt_layer(config, config.n_inner)
    scale = layer.head_size**-0.5 if config.scale_attn_weights else 1.0
    by_depth = config.scale_attn_by_inverse_layer_idx
    scales = [scale / (i + 1) if by_depth else scale for i in range(config.n_layer)]
    layers = [replace(layer, attention_scale=scale) for scale in scales]
    return _stack(config, layers, learned_positions=True)


def _stack(config: Config, layers: list[Layer], *, learned_positions: bool) -> Architecture:
    if layers[0].activation not in ACTIVATIONS:
        raise JaxmemError(f"the activation {layers[0].activation} is not implemented")
    return Architecture(
        vocabulary=config.vocab_size,
        context=config.max_position_embeddings,
        layers=tuple(layers),
        learned_positions=learned_positions,
        tied_head=config.tie_word_embeddings,
    )


def _neox_qkv(part: int) -> Stored:
    def pick(fused: np.ndarray, layer: Layer) -> np.ndarray:
        inputs = fused.shape[1:]
        return fused.reshape(layer.heads, 3, -1, *inputs)[:, part].reshape(-1, *inputs)

    return Stored("layers.{}.attention.query_key_value", pick)


def _gpt2_qkv(part: int) -> Stored:
    return Stored("h.{}.attn.c_attn", lambda fused, _: np.split(fused.T, 3)[part])


def _transposed(name: str) -> Stored:
    return Stored(name, lambda tensor, _: tensor.T)


_GPT_MODULES = {
    "embedding.tokens": Stored("wte"),
    "embedding.positions": Stored("wpe"),
    "blocks.{}.attention_norm": Stored("h.{}.ln_1"),
    "blocks.{}.mlp_norm": Stored("h.{}.ln_2"),
    "head.norm": Stored("ln_f"),
    "head.output": Stored("lm_head"),
}

FAMILIES = {
    "gpt_neox": Family(
        _gpt_neox,
        root="gpt_neox.",
        modules={
            "embedding.tokens": Stored("embed_in"),
            "blocks.{}.attention_norm": Stored("layers.{}.input_layernorm"),
            "blocks.{}.attention.query": _neox_qkv(0),
            "blocks.{}.attention.key": _neox_qkv(1),
            "blocks.{}.attention.value": _neox_qkv(2),
            "blocks.{}.attention.output": Stored("layers.{}.attention.dense"),
            "blocks.{}.mlp_norm": Stored("layers.{}.post_attention_layernorm"),
            "blocks.{}.mlp.up": Stored("layers.{}.mlp.dense_h_to_4h"),
            "blocks.{}.mlp.down": Stored("layers.{}.mlp.dense_4h_to_h"),
            "head.norm": Stored("final_layer_norm"),
            "head.output": Stored("lm_head"),
        },
        buffers=r".*\.attention\.(bias|masked_bias|rotary_emb\.inv_freq)",
        aliases=(("embed_out.weight", "lm_head.weight"),),
    ),
    "gpt_neo": Family(
        _gpt_neo,
        root="transformer.",
        modules={
            **_GPT_MODULES,
            "blocks.{}.attention.query": Stored("h.{}.attn.attention.q_proj"),
            "blocks.{}.attention.key": Stored("h.{}.attn.attention.k_proj"),
            "blocks.{}.attention.value": Stored("h.{}.attn.attention.v_proj"),
            "blocks.{}.attention.output": Stored("h.{}.attn.attention.out_proj"),
            "blocks.{}.mlp.up": Stored("h.{}.mlp.c_fc"),
            "blocks.{}.mlp.down": Stored("h.{}.mlp.c_proj"),
        },
        buffers=r".*\.attn\.attention\.(bias|masked_bias)",
    ),
    "gpt2": Family(
        _gpt2,
        root="transformer.",
        modules={
            **_GPT_MODULES,
            "blocks.{}.attention.query": _gpt2_qkv(0),
            "blocks.{}.attention.key": _gpt2_qkv(1),
            "blocks.{}.attention.value": _gpt2_qkv(2),
            "blocks.{}.attention.output": _transposed("h.{}.attn.c_proj"),
            "blocks.{}.mlp.up": _transposed("h.{}.mlp.c_fc"),
            "blocks.{}.mlp.down": _transposed("h.{}.mlp.c_proj"),
        },
        buffers=r".*\.attn\.(bias|masked_bias)",
    ),
}


def family_of(model_type: str | None) -> Family:
    if model_type not in FAMILIES:
        raise JaxmemError(
            f"the architecture {model_type} is not supported; jaxmem has {', '.join(FAMILIES)}"
        )
    return FAMILIES[model_type]
