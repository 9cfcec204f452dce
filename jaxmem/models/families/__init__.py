"""Each family of models: its architecture from its config, and its checkpoint's tensor names."""

from typing import Any

from jaxmem.core.errors import JaxmemError
from jaxmem.models.families import gemma, gpt, llama, opt
from jaxmem.models.families.family import Family

# By the `model_type` in config.json.
FAMILIES = {
    "gpt_neox": gpt.GPT_NEOX,
    "gpt_neo": gpt.GPT_NEO,
    "gpt2": gpt.GPT2,
    "opt": opt.OPT,
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "olmo2": llama.OLMO2,
    "qwen2": llama.QWEN2,
    "qwen3": llama.QWEN3,
    "gemma2": gemma.GEMMA2,
    "gemma3_text": gemma.GEMMA3,
    "gemma3": gemma.GEMMA3_WITH_VISION,
}

_NOT_IMPLEMENTED = {
    "quantization_config": "quantised weights",
    "quantization": "quantised weights",
    "num_experts": "mixtures of experts",
    "num_local_experts": "mixtures of experts",
    "add_cross_attention": "encoder inputs",
    "use_bidirectional_attention": "models that look ahead",
    "per_layer_config": "overrides for single layers",
}


def family_of(config: dict[str, Any]) -> Family:
    """The family of a config.json, unless it asks for arithmetic that no family has."""
    if (model_type := config.get("model_type")) not in FAMILIES:
        raise JaxmemError(
            f"the architecture {model_type} is not supported; jaxmem has {', '.join(FAMILIES)}"
        )
    settings = config | (config.get("text_config") or {})
    for option, meaning in _NOT_IMPLEMENTED.items():
        if settings.get(option):
            raise JaxmemError(f"{option}: {meaning} are not implemented")
    if settings.get("is_causal") is False:
        raise JaxmemError("is_causal: models that look ahead are not implemented")
    if "AutoModelForCausalLM" in (settings.get("auto_map") or {}):
        raise JaxmemError(
            "auto_map: the model has its own code, which jaxmem never runs; "
            f"if it is a plain {model_type}, remove auto_map from a copy of config.json"
        )
    return FAMILIES[model_type]
