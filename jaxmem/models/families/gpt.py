"""GPT-NeoX (Pythia), GPT-Neo and GPT-2."""

from dataclasses import replace

import numpy as np

from jaxmem.models.architecture import Architecture, Layer, Normalisation
from jaxmem.models.families.family import Config, Cut, Family, full_heads, stack
from jaxmem.models.families.rotary import rotary


def _gpt_neox(config: Config) -> Architecture:
    sizes = full_heads(config)
    layer = Layer(
        **sizes,
        mlp_width=config.intermediate_size,
        activation=config.hidden_act,
        norm=Normalisation(config.layer_norm_eps),
        attention_scale=sizes["head_size"] ** -0.5,
        rotary=rotary(config.rope_parameters, sizes["head_size"], may_be_partial=True),
        parallel_residual=config.use_parallel_residual,
        qkv_bias=config.attention_bias,
        output_bias=config.attention_bias,
    )
    return stack(config, [layer] * config.num_hidden_layers)


def _neox_qkv(part: int) -> tuple[str, Cut]:
    def cut(fused: np.ndarray, layer: Layer) -> np.ndarray:
        return fused.reshape(layer.heads, 3, -1, *fused.shape[1:])[:, part]

    return "layers.{}.attention.query_key_value", cut


GPT_NEOX = Family(
    _gpt_neox,
    root=r"gpt_neox\.",
    modules={
        "embedding.tokens": "embed_in",
        "blocks.{}.attention_norm": "layers.{}.input_layernorm",
        "blocks.{}.attention.query": _neox_qkv(0),
        "blocks.{}.attention.key": _neox_qkv(1),
        "blocks.{}.attention.value": _neox_qkv(2),
        "blocks.{}.attention.output": "layers.{}.attention.dense",
        "blocks.{}.mlp_norm": "layers.{}.post_attention_layernorm",
        "blocks.{}.mlp.up": "layers.{}.mlp.dense_h_to_4h",
        "blocks.{}.mlp.down": "layers.{}.mlp.dense_4h_to_h",
        "head.norm": "final_layer_norm",
        "head.output": "lm_head",
    },
    skipped=r".*\.attention\.(bias|masked_bias|rotary_emb\.inv_freq)",
    aliases=(("embed_out", "lm_head"),),
    saved_root="gpt_neox.",
)


def _gpt_layer(config: Config, mlp_width: int | None) -> Layer:
    return Layer(
        **full_heads(config),
        mlp_width=mlp_width or 4 * config.hidden_size,
        activation=config.activation_function,
        norm=Normalisation(config.layer_norm_epsilon),
        attention_scale=1.0,
    )


_GPT_MODULES = {
    "embedding.tokens": "wte",
    "embedding.positions": "wpe",
    "blocks.{}.attention_norm": "h.{}.ln_1",
    "blocks.{}.mlp_norm": "h.{}.ln_2",
    "blocks.{}.mlp.up": "h.{}.mlp.c_fc",
    "blocks.{}.mlp.down": "h.{}.mlp.c_proj",
    "head.norm": "ln_f",
    "head.output": "lm_head",
}


def _gpt_neo(config: Config) -> Architecture:
    layer = replace(_gpt_layer(config, config.intermediate_size), qkv_bias=False)
    windows = {"global": None, "local": config.window_size}
    layers = [replace(layer, window=windows[kind]) for kind in config.attention_layers]
    return stack(config, layers, learned_positions=True)


GPT_NEO = Family(
    _gpt_neo,
    root=r"transformer\.",
    modules={
        **_GPT_MODULES,
        "blocks.{}.attention.query": "h.{}.attn.attention.q_proj",
        "blocks.{}.attention.key": "h.{}.attn.attention.k_proj",
        "blocks.{}.attention.value": "h.{}.attn.attention.v_proj",
        "blocks.{}.attention.output": "h.{}.attn.attention.out_proj",
    },
    skipped=r".*\.attn\.attention\.(bias|masked_bias)",
    saved_root="transformer.",
)


def _gpt2(config: Config) -> Architecture:
    layer = _gpt_layer(config, config.n_inner)
    scale = layer.head_size**-0.5 if config.scale_attn_weights else 1.0
    by_depth = config.scale_attn_by_inverse_layer_idx
    scales = [scale / (i + 1) if by_depth else scale for i in range(config.n_layer)]
    layers = [replace(layer, attention_scale=scale) for scale in scales]
    return stack(config, layers, learned_positions=True)


def _gpt2_qkv(part: int) -> tuple[str, Cut]:
    return "h.{}.attn.c_attn", lambda fused, _: np.split(fused, 3)[part]


GPT2 = Family(
    _gpt2,
    root=r"transformer\.",
    modules={
        **_GPT_MODULES,
        "blocks.{}.attention.query": _gpt2_qkv(0),
        "blocks.{}.attention.key": _gpt2_qkv(1),
        "blocks.{}.attention.value": _gpt2_qkv(2),
        "blocks.{}.attention.output": "h.{}.attn.c_proj",
    },
    skipped=r".*\.attn\.(bias|masked_bias)",
    inputs_first=r".*\.c_(attn|proj|fc)\.weight",
    saved_root="transformer.",
)
