"""Random models, and rows that survive under them for as long as real text does."""

import numpy as np
import torch
import transformers as hf

from benchmarks import peer, survival


def random_model(config, dtype, device="cpu"):
    torch.manual_seed(0)
    with torch.device(device):
        return hf.AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)


def surviving_rows(model, count, batch_size):
    """Each follows the model's ten best tokens for a drawn length, and then turns to noise."""
    rng = np.random.default_rng(0)
    rows = rng.integers(1, model.config.vocab_size, (count, peer.PREFIX + peer.SUFFIX))
    lengths = survival.lengths(rng, count)
    likely = peer.in_batches(lambda each: peer.generate(model, each, top_k=10), rows, batch_size)
    np.copyto(rows[:, peer.PREFIX :], likely, where=np.arange(peer.SUFFIX) < lengths[:, None])
    return rows
