"""The published sizes of models that the benchmarks build without their weights."""

import jax.numpy as jnp
import transformers as hf

from jaxmem.models.families import FAMILIES


def _pythia(layers, width, heads, vocabulary=50_304):
    return hf.GPTNeoXConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        vocab_size=vocabulary,
        dtype="float16",
    )


def _llama(
    layers, width, heads, key_heads, mlp_width, vocabulary, kind=hf.LlamaConfig, dtype="bfloat16"
):
    return kind(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        intermediate_size=mlp_width,
        vocab_size=vocabulary,
        dtype=dtype,
    )


def _opt(layers, width, heads):
    return hf.OPTConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=heads,
        ffn_dim=4 * width,
        dtype="float16",
    )


CONFIGS = {
    "tiny-Pythia": _pythia(2, 128, 4, 2048),
    "tiny-Llama": _llama(2, 128, 4, 2, 256, 2048),
    "Pythia-1B": _pythia(16, 2048, 8),
    "Pythia-1.4B": _pythia(24, 2048, 16),
    "Pythia-2.8B": _pythia(32, 2560, 32),
    "Pythia-6.9B": _pythia(32, 4096, 32, 50_432),
    "Pythia-12B": _pythia(36, 5120, 40, 50_688),
    "GPT-Neo-1.3B": hf.GPTNeoConfig(dtype="float32"),
    "OPT-6.7B": _opt(32, 4096, 32),
    "Llama-7B": _llama(32, 4096, 32, 32, 11_008, 32_000, dtype="float16"),
    "Llama-13B": _llama(40, 5120, 40, 40, 13_824, 32_000, dtype="float16"),
    "OLMo-2-7B": _llama(32, 4096, 32, 32, 11_008, 100_352, hf.Olmo2Config, "float32"),
    "OLMo-2-13B": _llama(40, 5120, 40, 40, 13_824, 100_352, hf.Olmo2Config, "float32"),
    "OLMo-2-32B": _llama(64, 5120, 40, 8, 27_648, 100_352, hf.Olmo2Config, "float32"),
    "Llama-3.1-8B": _llama(32, 4096, 32, 8, 14_336, 128_256),
    "Llama-3.1-70B": _llama(80, 8192, 64, 8, 28_672, 128_256),
}


def architecture_of(name):
    return FAMILIES[CONFIGS[name].model_type].architecture(CONFIGS[name])


def stored_type(name):
    return jnp.dtype(str(CONFIGS[name].dtype).removeprefix("torch."))
