"""Reference scores, from transformers' logits and its own warpers."""

import numpy as np
import torch
import transformers as hf
from scipy.special import logsumexp

DECODINGS = (
    "greedy",
    "top_k=40",
    "top_k=3",
    "top_p=0.9",
    "min_p=0.05",
    "top_k=40,temperature=0.7",
    "temperature=1.5,top_k=20,top_p=0.8,min_p=0.1",
    "temperature=1",
)


def parts(decoding):
    pairs = (part.split("=") for part in decoding.split(",") if part != "greedy")
    return {key: int(value) if key == "top_k" else float(value) for key, value in pairs}


@torch.no_grad()
def suffix_logits(model, tokens, prefix):
    tokens = torch.as_tensor(np.asarray(tokens, np.int64), device=model.device)
    return model(tokens[None, :-1], logits_to_keep=len(tokens) - prefix).logits[0]


def warp(logits, decoding):
    """Log-probabilities over the vocabulary."""
    if decoding == "greedy":
        return torch.full_like(logits, -torch.inf).scatter(-1, logits.argmax(-1, keepdim=True), 0)
    warpers = {
        "temperature": hf.TemperatureLogitsWarper,
        "top_k": hf.TopKLogitsWarper,
        "top_p": hf.TopPLogitsWarper,
        "min_p": hf.MinPLogitsWarper,
    }
    for key, warper in warpers.items():
        if key in parts(decoding):
            logits = warper(parts(decoding)[key])(None, logits)
    return logits.log_softmax(-1)


def token_log_probs(model, tokens, prefix, decoding):
    log_probs = warp(suffix_logits(model, tokens, prefix), decoding).numpy()
    return log_probs[np.arange(len(log_probs)), np.asarray(tokens[prefix:])]


def log_prob(model, tokens, prefix, decoding):
    return token_log_probs(model, tokens, prefix, decoding).sum()


def membership_scores(model, tokens, prefix):
    """The metrics that need no text, from their definitions."""
    log_p = suffix_logits(model, tokens, prefix).double().log_softmax(-1).cpu().numpy()
    chosen = log_p[np.arange(len(log_p)), np.asarray(tokens[prefix:])]
    mean = (np.exp(log_p) * log_p).sum(-1)
    deviation = np.sqrt((np.exp(log_p) * (log_p - mean[:, None]) ** 2).sum(-1))
    count = max(int(0.2 * len(chosen)), 1)
    return {
        "loss": chosen.mean(),
        "min_k": np.sort(chosen)[:count].mean(),
        "min_k_plus": np.sort((chosen - mean) / deviation)[:count].mean(),
    }


def generate(model, prefixes, count, **settings):
    """The prefixes and `count` more tokens: greedy, unless the settings hold a sampling scheme."""
    prefixes = torch.as_tensor(prefixes, device=model.device)
    tokens = model.generate(
        prefixes,
        attention_mask=torch.ones_like(prefixes),
        max_new_tokens=count,
        do_sample=any(key.startswith("top_") for key in settings),
        eos_token_id=None,
        **settings,
    )
    return tokens.cpu().numpy()


@torch.no_grad()
def likely_rows(model, rng, count, prefix, suffix):
    """Rows that follow the model for a random while, so that they die at every depth, or never."""
    vocabulary = model.config.vocab_size
    rows = torch.as_tensor(rng.integers(0, vocabulary, (count, prefix + suffix)))
    worst_rank = torch.as_tensor(rng.choice([1, 2, 4], count))
    strays_at = torch.as_tensor(rng.integers(0, 2 * suffix, count))
    for depth in range(suffix):
        best = model(rows[:, : prefix + depth]).logits[:, -1].topk(4).indices
        choice = best[torch.arange(count), torch.as_tensor(rng.integers(0, 4, count)) % worst_rank]
        rows[:, prefix + depth] = choice.where(strays_at != depth, rows[:, prefix + depth])
    return rows.numpy()


def contract_range(ordered, chosen, decoding):
    """The least and the greatest log q that are right, given what lies at a cut.

    `ordered` holds each position's logits, largest first, and `chosen` its target's logit.
    Returns (may be zero, least non-zero, greatest), the last being -inf where q must be zero.
    """
    settings = {"temperature": 1, "top_k": 1 if decoding == "greedy" else None} | parts(decoding)
    temperature = settings["temperature"]
    scaled = (ordered[:, : settings["top_k"]] - ordered[:, :1]) / temperature
    mass = np.exp(scaled - logsumexp(scaled, axis=-1, keepdims=True))
    above = mass.cumsum(-1) - mass

    def kept(slack):
        nucleus = above < settings.get("top_p", 2) + 0.1 * slack
        return nucleus & (np.exp(scaled + slack / temperature) >= settings.get("min_p", 0))

    least, greatest = (
        (chosen - ordered[:, 0]) / temperature - logsumexp(scaled, b=kept(slack), axis=-1)
        for slack in (0.02, -0.02)
    )
    positions, padded = (
        np.arange(len(chosen)),
        np.pad(ordered, ((0, 0), (0, 1)), constant_values=-np.inf),
    )
    last_in = padded[positions, kept(0.02).sum(-1) - 1]
    first_out = padded[positions, kept(-0.02).sum(-1)]
    if (chosen < last_in - 0.02).any():
        return True, -np.inf, -np.inf
    may_be_zero = (chosen < first_out + 0.02).any()
    return (
        (may_be_zero, 0, 0) if decoding == "greedy" else (may_be_zero, least.sum(), greatest.sum())
    )


def contract_ranges(model, tokens, prefix, decodings, scale=1):
    """`contract_range` for each decoding, with the logits multiplied by `scale`."""
    logits = scale * suffix_logits(model, tokens, prefix).cpu().numpy()
    ranked = -np.sort(-logits), logits[np.arange(len(logits)), tokens[prefix:]]
    return {decoding: contract_range(*ranked, decoding) for decoding in decodings}


def worst_error(scores, ranges, decoding):
    """How far the scores lie outside what is right: infinite for a wrong zero or non-zero."""
    errors = [
        (0 if may_be_zero else np.inf) if score == -np.inf else max(least - score, score - most, 0)
        for score, (may_be_zero, least, most) in zip(
            scores, [r[decoding] for r in ranges], strict=True
        )
    ]
    return max(errors)
