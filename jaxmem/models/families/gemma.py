"""Gemma 2 and 3. Of a Gemma 3 that also sees images, only the language model is read."""

from dataclasses import replace
from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.models.architecture import Architecture, Normalisation
from jaxmem.models.families.family import Config, Family, stack
from jaxmem.models.families.llama import MODULES_WITH_OUTPUT_NORMS, llama_layers


def _gemma2(config: Config, **differences: Any) -> Architecture:
    layers = llama_layers(
        config,
        slides=True,
        activation=config.hidden_activation,
        norm=Normalisation(config.rms_norm_eps, centred=False, weight_offset=1.0),
        norm_place="both",
        attention_scale=config.query_pre_attn_scalar**-0.5,
        attention_cap=config.attn_logit_softcapping,
        **differences,
    )
    scale, cap = config.hidden_size**0.5, config.final_logit_softcapping
    return stack(config, layers, embedding_scale=scale, logit_cap=cap)


def _gemma3(config: Config) -> Architecture:
    _refuse(config, "attn_logit_softcapping")
    return _gemma2(config, query_key_norm="head")


def _gemma3_with_vision(config: Config) -> Architecture:
    _refuse(config.text_config, "final_logit_softcapping")
    return replace(_gemma3(config.text_config), tied_head=config.tie_word_embeddings)


def _without_vision(config: dict[str, Any]) -> dict[str, Any]:
    ends = {"eos_token_id": config["eos_token_id"]} if config.get("eos_token_id") else {}
    names = {"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}
    return (config.get("text_config") or {}) | ends | names


def _refuse(config: Config, cap: str) -> None:
    # transformers accepts these caps and then ignores them, so what a model means is unclear.
    if getattr(config, cap):
        raise JaxmemError(f"{cap} is not implemented for this family")


GEMMA2 = Family(_gemma2, r"model\.", MODULES_WITH_OUTPUT_NORMS)
GEMMA3 = Family(_gemma3, r"model\.", MODULES_WITH_OUTPUT_NORMS)
GEMMA3_WITH_VISION = Family(
    _gemma3_with_vision,
    r"(model\.|language_model\.)+",
    MODULES_WITH_OUTPUT_NORMS,
    skipped=r"(vision_tower|multi_modal_projector)\..*",
    text_config=_without_vision,
)
