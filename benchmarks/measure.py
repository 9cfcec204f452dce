"""Clocks, the machine's matmul rate, and the rows that get timed."""

import os
import platform
import time
from importlib import metadata

import jax
import jax.numpy as jnp
import numpy as np
import torch


def timed(function, *arguments, **keywords):
    """The seconds that a call took, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def describe_machine():
    versions = ", ".join(f"{p} {metadata.version(p)}" for p in ("jax", "torch", "transformers"))
    cores = f"{os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}"
    return f"{platform.machine()}, {cores}, {jax.devices()[0].device_kind}; {versions}"


def matmul_rates(layer):
    """The best float32 FLOP/s that XLA and PyTorch reach on the shapes of a model's MLP."""
    product = jax.jit(lambda x, w: jnp.einsum("ti,oi->to", x, w, precision="highest"))
    engines = {
        "jax": (jnp.asarray, lambda x, w: product(x, w).block_until_ready()),
        "torch": (torch.tensor, torch.nn.functional.linear),
    }
    rng, rates = np.random.default_rng(0), dict.fromkeys(engines, 0)
    for tokens in (256, 512, 1024):
        for shape in ((layer.width, layer.mlp_width), (layer.mlp_width, layer.width)):
            x, w = (rng.standard_normal(s, np.float32) for s in ((tokens, shape[1]), shape))
            for name, (convert, multiply) in engines.items():
                operands = convert(x), convert(w)
                seconds = min(timed(multiply, *operands)[0] for _ in range(6))
                rates[name] = max(rates[name], 2 * tokens * w.size / seconds)
    return rates


def enron_rows(data, count):
    """Distinct emails at random, so that scoring equal rows once gains nothing."""
    rows = np.unique(np.load(data / "enron" / "tokens.npy"), axis=0).astype(np.int64)
    return np.random.default_rng(1).permutation(rows)[:count]


def text_rows(text, model, count):
    """Distinct runs of 100 tokens, from random places in a text."""
    ids = model.tokenizer.backend.encode(text).ids
    rows = np.unique(np.lib.stride_tricks.sliding_window_view(ids, 100), axis=0)
    return np.random.default_rng(1).permutation(rows)[:count]
