"""Random models, and rows that survive under them for as long as real text does."""

import numpy as np
import torch
import transformers as hf

from benchmarks import peer

# Of 6,726 distinct Enron emails under Pythia-1B, how many stay in the top 40 for exactly 0, 1, ...
# 50 suffix tokens. Random weights would rule real text out at once, which flatters early exit.
SURVIVAL = np.concatenate(
    [
        [712, 589, 510, 447, 327, 347, 329, 236, 222, 182, 194, 169, 141, 124, 126, 118, 73],
        [102, 73, 70, 72, 73, 58, 48, 50, 53, 47, 47, 36, 42, 38, 76, 40, 26],
        [26, 16, 13, 57, 23, 22, 23, 12, 29, 22, 13, 18, 12, 11, 22, 19, 591],
    ]
)


def random_model(config, dtype, device="cpu"):
    torch.manual_seed(0)
    with torch.device(device):
        return hf.AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)


def surviving_rows(model, count, batch_size):
    """Each follows the model's ten best tokens for a drawn length, and then turns to noise."""
    rng = np.random.default_rng(0)
    rows = rng.integers(1, model.config.vocab_size, (count, peer.PREFIX + peer.SUFFIX))
    lengths = rng.choice(len(SURVIVAL), count, p=SURVIVAL / SURVIVAL.sum())
    likely = peer.in_batches(lambda each: peer.generate(model, each, top_k=10), rows, batch_size)
    np.copyto(rows[:, peer.PREFIX :], likely, where=np.arange(peer.SUFFIX) < lengths[:, None])
    return rows
