"""Clocks, the machine's matmul rate, and the rows that get timed."""

import os
import platform
import time
from importlib import metadata
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch

import jaxmem
from benchmarks import peer, products
from jaxmem.scoring.verbatim import score_tokens


def timed(function, *arguments, **keywords):
    """The seconds that a call took, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def describe_machine():
    versions = ", ".join(f"{p} {metadata.version(p)}" for p in ("jax", "torch", "transformers"))
    cores = f"{os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}"
    return f"{platform.machine()}, {cores}, {jax.devices()[0].device_kind}; {versions}"


def _best_rate(multiply, convert, layer, token_counts):
    """In operations a second, on the shapes of a model's MLP."""
    rng, rates = np.random.default_rng(0), []
    for tokens in token_counts:
        for shape in ((layer.width, layer.mlp_width), (layer.mlp_width, layer.width)):
            x, w = (rng.standard_normal(s, np.float32) for s in ((tokens, shape[1]), shape))
            operands = convert(x), convert(w)
            rates.append(2 * tokens * w.size / min(timed(multiply, *operands)[0] for _ in range(6)))
    return max(rates)


def matmul_rate(layer, dtype, token_counts=(256, 512, 1024)):
    """XLA's. An accelerator gets several products at once, or the wait for it would be timed."""
    settings = {
        "precision": "highest" if dtype == "float32" else None,
        "preferred_element_type": "int32" if dtype == "int8" else "float32",
    }
    product = jax.jit(lambda x, w: jnp.einsum("ti,oi->to", x, w, **settings))
    repeats = 1 if jax.default_backend() == "cpu" else 20

    def multiply(x, w):
        jax.block_until_ready([product(x, w) for _ in range(repeats)])

    return repeats * _best_rate(multiply, lambda x: jnp.asarray(x, dtype), layer, token_counts)


def matmul_rates(layer):
    """Of XLA and PyTorch on a CPU, in float32."""
    theirs = _best_rate(products.fastest(), torch.tensor, layer, (256, 512, 1024))
    return {"jax": matmul_rate(layer, "float32"), "torch": theirs}


def needed_flops(model, scored):
    """2 × (layer weights × tokens fed + head weights × targets), to the first impossible one."""
    layer_weights = sum(x.size for x in jax.tree.leaves(model.decoder.blocks) if x.ndim == 2)
    head_weights = model.decoder.head.output.weight.size
    possible = np.array([np.isfinite(log_probs[:, 0].cumsum()).sum() for log_probs in scored])
    targets = np.minimum(possible + 1, peer.SUFFIX)
    return 2.0 * (layer_weights * (peer.PREFIX - 1 + targets) + head_weights * targets).sum()


def watched_score(model, rows, **options):
    """`jaxmem.score`, and the token scores that it saw."""
    seen = []

    def watch(*arguments, **keywords):
        for index, log_probs in score_tokens(*arguments, **keywords):
            seen.append(log_probs)
            yield index, log_probs

    with mock.patch("jaxmem.study.job.score_tokens", watch):
        return jaxmem.score(model, rows, **options), seen


def enron_rows(data, count):
    """Distinct emails at random, so that scoring equal rows once gains nothing."""
    rows = np.unique(np.load(data / "enron" / "tokens.npy"), axis=0).astype(np.int64)
    return np.random.default_rng(1).permutation(rows)[:count]


def text_rows(text, model, count):
    """Distinct runs of 100 tokens, from random places in a text."""
    ids = model.tokenizer.backend.encode(text).ids
    rows = np.unique(np.lib.stride_tricks.sliding_window_view(ids, 100), axis=0)
    return np.random.default_rng(1).permutation(rows)[:count]
