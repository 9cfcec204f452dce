"""Llama 1 to 3, and the families that differ from it in a detail: Mistral, OLMo 2 and Qwen."""

from dataclasses import replace
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.models.architecture import Architecture, Layer, Normalisation
from jaxmem.models.families.family import Config, Family, stack
from jaxmem.models.families.rotary import rotary


def llama_layers(config: Config, *, slides: bool = False, **differences: Any) -> list[Layer]:
    """Llama's layers but for `differences`. A family that `slides` may have attention windows."""
    heads, rope = config.num_attention_heads, config.rope_parameters
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    bias = getattr(config, "attention_bias", False)
    usual = {
        "width": config.hidden_size,
        "mlp_width": config.intermediate_size,
        "heads": heads,
        "key_heads": config.num_key_value_heads,
        "head_size": head_size,
        "activation": getattr(config, "hidden_act", None),
        "norm": Normalisation(config.rms_norm_eps, centred=False),
        "attention_scale": head_size**-0.5,
        "gated_mlp": True,
        "qkv_bias": bias,
        "output_bias": bias,
        "mlp_bias": getattr(config, "mlp_bias", False),
    }
    layer = Layer(**usual | differences)
    windows = {"full_attention": None}
    if slides:
        windows["sliding_attention"] = config.sliding_window
    every = "sliding_attention" if slides else "full_attention"
    kinds = getattr(config, "layer_types", None) or [every] * config.num_hidden_layers
    if unknown := set(kinds) - set(windows):
        raise JaxmemError(f"layer_types: {min(unknown)} is not implemented for this family")
    return [
        replace(layer, window=windows[kind], rotary=rotary(rope.get(kind, rope), head_size))
        for kind in kinds
    ]


def _like_llama(modules: dict[str, str], **differences: Any) -> Family:
    def architecture(config: Config) -> Architecture:
        return stack(config, llama_layers(config, **differences))

    return Family(architecture, r"model\.", modules, skipped=r".*rotary_emb\.inv_freq")


MODULES = {
    "embedding.tokens": "embed_tokens",
    "blocks.{}.attention_norm": "layers.{}.input_layernorm",
    "blocks.{}.attention.query": "layers.{}.self_attn.q_proj",
    "blocks.{}.attention.query_norm": "layers.{}.self_attn.q_norm",
    "blocks.{}.attention.key": "layers.{}.self_attn.k_proj",
    "blocks.{}.attention.key_norm": "layers.{}.self_attn.k_norm",
    "blocks.{}.attention.value": "layers.{}.self_attn.v_proj",
    "blocks.{}.attention.output": "layers.{}.self_attn.o_proj",
    "blocks.{}.mlp_norm": "layers.{}.post_attention_layernorm",
    "blocks.{}.mlp.gate": "layers.{}.mlp.gate_proj",
    "blocks.{}.mlp.up": "layers.{}.mlp.up_proj",
    "blocks.{}.mlp.down": "layers.{}.mlp.down_proj",
    "head.norm": "norm",
    "head.output": "lm_head",
}
# Where outputs are normalised, `post_attention_layernorm` is a different norm from Llama's.
MODULES_WITH_OUTPUT_NORMS = MODULES | {
    "blocks.{}.attention_output_norm": "layers.{}.post_attention_layernorm",
    "blocks.{}.mlp_norm": "layers.{}.pre_feedforward_layernorm",
    "blocks.{}.mlp_output_norm": "layers.{}.post_feedforward_layernorm",
}

LLAMA = _like_llama(MODULES)
MISTRAL = _like_llama(MODULES, slides=True)
OLMO2 = _like_llama(MODULES_WITH_OUTPUT_NORMS, norm_place="output", query_key_norm="projection")
QWEN2 = _like_llama(MODULES, slides=True, qkv_bias=True, output_bias=False)
QWEN3 = _like_llama(MODULES, slides=True, query_key_norm="head")
