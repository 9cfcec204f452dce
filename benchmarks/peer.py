"""The PyTorch scorers that jaxmem is timed against. They run on the model's device."""

import time

import numpy as np
import torch
import transformers as hf

from benchmarks import products
from tests import oracle

PREFIX = SUFFIX = 50


def load(name, dtype=torch.float32, *, tuned=True):
    """If `tuned`, with the processor's faster kind of product, which may have no gradient."""
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()
    if tuned and dtype == torch.float32 and products.fastest() is products.onednn:
        products.pack_weights(model)
    return model


def token_scores(logits, targets, decoding):
    """Each kind of decoding by its quickest route. None sorts a row that is bound to score zero."""
    settings, chosen = oracle.parts(decoding), logits.gather(-1, targets[..., None])
    if decoding == "greedy":
        return torch.where(logits.argmax(-1) == targets, 0.0, -torch.inf)
    if "top_k" in settings:
        best = logits.topk(settings["top_k"]).values
        floor, normaliser = best[..., -1:], best.logsumexp(-1, keepdim=True)
    elif "min_p" in settings:
        floor = logits.amax(-1, keepdim=True) + np.log(settings["min_p"])
        normaliser = logits.where(logits >= floor, -torch.inf).logsumexp(-1, keepdim=True)
    elif "top_p" in settings:
        above = (logits.softmax(-1) * (logits > chosen)).sum(-1)
        alive = (above < settings["top_p"]).all(-1)
        scores = torch.full_like(above, -torch.inf)
        for row in alive.nonzero()[:, 0]:
            scores[row] = oracle.warp(logits[row], decoding).gather(-1, targets[row, :, None])[:, 0]
        return scores
    else:
        return (chosen - logits.logsumexp(-1, keepdim=True))[..., 0]
    return (chosen - normaliser).where(chosen >= floor, -torch.inf)[..., 0]


def scorer(model, decoding="top_k=40"):
    """Scores the last 50 tokens of each row. Rows may be padded at the left, with -1."""

    def score(tokens, padded=False):
        inputs, masking = tokens[:, :-1].to(model.device), {}
        if padded:
            mask = inputs >= 0
            masking = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(0)}
        output = model(inputs.clamp(0), logits_to_keep=SUFFIX, use_cache=False, **masking)
        targets = tokens[:, -SUFFIX:].to(model.device)
        return token_scores(output.logits.float(), targets, decoding).sum(-1)

    return score


def generate(model, tokens, **settings):
    """Continuations of the rows' prefixes."""
    return torch.as_tensor(
        oracle.generate(model, tokens[:, :PREFIX], SUFFIX, **settings)[:, PREFIX:]
    )


@torch.no_grad()
def in_batches(function, rows, size):
    return torch.cat([function(batch) for batch in torch.as_tensor(rows).split(size)]).cpu().numpy()


def rate(function, rows, size):
    start = time.perf_counter()
    in_batches(function, rows, size)
    return len(rows) / (time.perf_counter() - start)


def tuned_scorer(model, rows, sizes, *, compile=True):
    """The faster of eager and compiled, at its best batch size: (name, function, size)."""
    eager, rows = scorer(model), rows[: max(sizes)]
    for size in sizes if model.device.type != "cpu" else [2]:  # a GPU picks kernels for each shape
        in_batches(eager, rows[:size], size)
    rates = {("eager", eager, size): rate(eager, rows, size) for size in sizes}
    size = max(rates, key=rates.get)[2]
    if compile:
        # Freezing lets it pack the weights ahead of time, which helps a CPU.
        with torch._inductor.config.patch(freezing=model.device.type == "cpu"):
            compiled = torch.compile(eager, dynamic=False)
            in_batches(compiled, rows[:size], size)
            rates["compiled", compiled, size] = rate(compiled, rows, size)
    print("  PyTorch:", ", ".join(f"{n} at {s}: {r:.2f}/s" for (n, _, s), r in rates.items()))
    return max(rates, key=rates.get)
