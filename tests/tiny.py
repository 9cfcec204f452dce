"""Tiny PyTorch models and tokenizers."""

import copy
import functools
from importlib import resources

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

VOCABULARY, CONTEXT = 400, 128
LICENCE = resources.files("jaxmem").joinpath("data/apache-2.0.txt").read_text("utf-8")

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "max_position_embeddings": CONTEXT,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
_STACK = {**_COMMON, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_NEO = {**_COMMON, "num_layers": 2, "num_heads": 4, "attention_types": [[["global", "local"], 1]]}
_GPT2 = {**_COMMON, "n_layer": 2, "n_head": 4}
_OPT = {**_COMMON, "num_hidden_layers": 2, "num_attention_heads": 4, "ffn_dim": 48}
_GROUPED = _STACK | {"num_key_value_heads": 2, "rms_norm_eps": 1e-2}
_SLIDING = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
_GEMMA = _GROUPED | {"head_dim": 12, "query_pre_attn_scalar": 20, "sliding_window": 5}
_GEMMA3 = _GEMMA | {
    "sliding_window_pattern": 2,
    "rope_theta": 5000.0,
    "rope_local_base_freq": 100.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
# With 16 features in a head, some waves are left alone, some slowed, and one lies between.
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

VARIANTS = {
    "gpt_neox": (hf.GPTNeoXConfig, _STACK),
    "gpt_neox_sequential": (
        hf.GPTNeoXConfig,
        _STACK
        | {"use_parallel_residual": False, "rotary_pct": 1.0, "attention_bias": False}
        | {"tie_word_embeddings": True, "hidden_act": "gelu_fast"},
    ),
    "gpt_neo": (hf.GPTNeoConfig, _NEO | {"window_size": 5}),
    "gpt2": (hf.GPT2Config, _GPT2),
    "gpt2_scaled_by_depth": (
        hf.GPT2Config,
        _GPT2 | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 40},
    ),
    "gpt2_unscaled_untied": (
        hf.GPT2Config,
        _GPT2 | {"scale_attn_weights": False, "tie_word_embeddings": False},
    ),
    "opt": (hf.OPTConfig, _OPT),
    "opt_350m": (hf.OPTConfig, _OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 16}),
    "opt_bare": (
        hf.OPTConfig,
        _OPT
        | {"enable_bias": False, "layer_norm_elementwise_affine": False}
        | {"_remove_final_layer_norm": True},
    ),
    "llama": (hf.LlamaConfig, _STACK),
    "llama3": (
        hf.LlamaConfig,
        _GROUPED
        | {"head_dim": 16, "rope_theta": 500.0, "rope_scaling": _LLAMA3_ROPE}
        | {"tie_word_embeddings": True},
    ),
    "llama_biased": (
        hf.LlamaConfig,
        _GROUPED | {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1},
    ),
    "mistral": (hf.MistralConfig, _GROUPED | {"sliding_window": 5, "head_dim": 12}),
    "mistral_unwindowed": (hf.MistralConfig, _GROUPED | {"sliding_window": None}),
    "olmo2": (hf.Olmo2Config, _GROUPED),
    "qwen2": (hf.Qwen2Config, _GROUPED | _SLIDING | {"use_sliding_window": False}),
    "qwen2_sliding": (hf.Qwen2Config, _GROUPED | _SLIDING),
    "qwen3": (hf.Qwen3Config, _GROUPED | _SLIDING | {"head_dim": 12}),
    "gemma2": (
        hf.Gemma2Config,
        _GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0},
    ),
    "gemma3": (hf.Gemma3TextConfig, _GEMMA3),
    "gemma3_with_vision": (
        hf.Gemma3Config,
        {"text_config": _GEMMA3, "vision_config": _VISION | {"num_attention_heads": 1}},
    ),
}


def save(variant, folder, **overrides):
    """Randomises every parameter, since norms of 1 and biases of 0 hide faults."""
    config_class, settings = VARIANTS[variant]
    torch.manual_seed(0)
    config = config_class(**copy.deepcopy(settings | overrides))
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(0.6 * (parameter.ndim == 1), 0.3)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model.double()


@functools.cache
def tokenizer(style="byte_level", adds_bos=False):
    """BPE over bytes, as in GPT-2, or over whole texts with ▁ for spaces, as in SentencePiece."""
    special = ["<s>"]
    if style == "byte_level":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        backend.post_processor = processors.ByteLevel(trim_offsets=True)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        backend = Tokenizer(models.BPE(byte_fallback=True))
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        special += [f"<0x{byte:02X}>" for byte in range(256)]
        alphabet = []
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=special,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    backend.train_from_iterator(LICENCE.split("\n\n"), trainer)
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 0)]
        )
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")


def random_text(rng, pieces):
    """Text that tokenizers get wrong: emoji, combining accents, Chinese, runs of spaces."""
    alphabet = [
        *[
            "the",
            " the",
            " License",
            "ing",
            " Work",
            "a ! b != c 'd'",
            "'ll",
            "'",
            "1",
            "2024",
            ".",
        ],
        *[
            " ",
            "  ",
            "        ",
            "\n",
            "\n\n",
            " \n",
            "\t",
            "====",
            "-",
            "\u00a0",
            "<s>",
            "<",
            "s>",
        ],
        *["é", "e\u0301", "😀", "👩‍👩‍👧", "漢字", "。", "’", "ß", "▁"],
    ]
    return "".join(rng.choice(alphabet, pieces))
