"""The PyTorch scorer that jaxmem is timed against."""

import numpy as np
import torch
import transformers as hf

from benchmarks.measure import timed

PREFIX = SUFFIX = 50


def load(name):
    return hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def top_k_scorer(model, k=40):
    def score(tokens):
        logits = model(tokens[:, :-1], logits_to_keep=SUFFIX, use_cache=False).logits
        best = logits.topk(k).values
        chosen = logits.gather(-1, tokens[:, PREFIX:, None])[..., 0]
        return (chosen - best.logsumexp(-1)).where(chosen >= best[..., -1], -torch.inf).sum(-1)

    return score


def generate(model, tokens, **sampling):
    """Continuations of the rows' prefixes."""
    prefixes = tokens[:, :PREFIX]
    return model.generate(
        prefixes,
        attention_mask=torch.ones_like(prefixes),
        max_new_tokens=SUFFIX,
        do_sample=bool(sampling),
        eos_token_id=None,
        **sampling,
    )[:, PREFIX:]


@torch.no_grad()
def in_batches(function, rows, size):
    return np.concatenate([function(batch) for batch in torch.as_tensor(rows).split(size)])


def rate(function, rows, size):
    return len(rows) / timed(in_batches, function, rows, size)[0]


def tuned_scorer(model, rows, sizes):
    """The faster of eager and compiled, at its best batch size: (name, function, size)."""
    eager = top_k_scorer(model)
    in_batches(eager, rows[:2], 2)
    rows = rows[: max(sizes)]
    rates = {("eager", eager, size): rate(eager, rows, size) for size in sizes}
    size = max(rates, key=rates.get)[2]
    with torch._inductor.config.patch(freezing=True):  # lets it pack the weights ahead of time
        compiled = torch.compile(eager, dynamic=False)
        in_batches(compiled, rows[:size], size)
        rates["compiled", compiled, size] = rate(compiled, rows, size)
    print("  PyTorch:", ", ".join(f"{n} at {s}: {r:.2f}/s" for (n, _, s), r in rates.items()))
    return max(rates, key=rates.get)
