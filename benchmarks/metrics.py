"""Times the four single-model metrics against `loss` alone and against tuned PyTorch, in float32.

python -m benchmarks.metrics DATA_FOLDER --model=EleutherAI/pythia-70m --rows=128
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import torch
import transformers as hf

import jaxmem
from benchmarks import measure, peer
from tests import tiny

METRICS = ["loss", "min_k", "min_k_plus", "zlib"]
VOCABULARY, LENGTHS = 262_144, (256, 2048)  # for the test of memory
PEAK = """
import sys, numpy as np, jaxmem
rows = np.random.default_rng(0).integers(0, 400, (2, int(sys.argv[2])))
jaxmem.score(sys.argv[1], rows, prefix=1, suffix="all", metric=sys.argv[3:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def token_scores(logits, targets):
    """log p and its standardised form. It overwrites the logits, and takes one exponential."""
    logits -= logits.amax(-1, keepdim=True)
    mass, chosen = logits.exp(), logits.gather(-1, targets[..., None])[..., 0]
    whole = mass.sum(-1)
    mean = mass.mul_(logits).sum(-1) / whole
    variance = mass.mul_(logits).sum(-1) / whole - mean.square()
    return torch.stack([chosen - whole.log(), (chosen - mean) * variance.rsqrt()], -1)


def peer_scorer(model, tile):
    """Only the suffix's logits are computed. They are reduced `tile` positions at a time."""

    def score(tokens):
        logits = model(tokens[:, :-1], logits_to_keep=peer.SUFFIX, use_cache=False).logits
        pair = logits.flatten(0, 1), tokens[:, -peer.SUFFIX :].flatten()
        tiles = zip(*(each.split(tile) for each in pair), strict=True) if tile else [pair]
        scores = torch.cat([token_scores(*each) for each in tiles]).view(-1, peer.SUFFIX, 2)
        lowest = scores.topk(peer.SUFFIX // 5, dim=1, largest=False).values.mean(1)
        return torch.column_stack([scores[..., 0].mean(1), lowest])

    return score


def peer_metrics(function, size, tokenizer, rows):
    scores = peer.in_batches(function, rows, size)
    texts = tokenizer.batch_decode(rows[:, -peer.SUFFIX :], clean_up_tokenization_spaces=False)
    sizes = [len(zlib.compress(text.encode())) for text in texts]
    return np.column_stack([scores, scores[:, 0] / sizes])


def tuned_peer(model, rows, sizes, seconds):
    """At its best batch size, eager or compiled."""
    rates = {}

    def trial(size, compile=False):
        # Eager, four positions' logits stay in the processor's own cache.
        function = peer_scorer(model, tile=None if compile else 4)
        function = torch.compile(function, dynamic=False) if compile else function
        peer.in_batches(function, rows[:size], size)
        rate = max(sizes) / seconds(peer.in_batches, function, rows[: max(sizes)], size)
        print(f"  PyTorch, {'compiled' if compile else 'eager'}, at {size}: {rate:.2f}/s")
        rates[function, size] = rate

    for size in sizes:
        trial(size)
    with torch._inductor.config.patch(freezing=True):  # which packs the weights for MKL
        trial(max(rates, key=rates.get)[1], compile=True)
    return max(rates, key=rates.get)


def compare(arguments):
    def seconds(function, *given):
        clock = time.process_time if arguments.cpu_time else time.perf_counter
        start = clock()
        function(*given)
        return clock() - start

    name = arguments.model
    model, twin, tokenizer = (
        jaxmem.load(name),
        peer.load(name),
        hf.AutoTokenizer.from_pretrained(name),
    )
    rows = measure.enron_rows(arguments.data, arguments.rows)
    tuned = tuned_peer(twin, rows, arguments.peer_batches, seconds)
    score = functools.partial(jaxmem.score, model, rows, precision="float32")
    jobs = {
        "loss": functools.partial(score, metric="loss"),
        "all four": functools.partial(score, metric=METRICS),
        "PyTorch": functools.partial(peer_metrics, *tuned, tokenizer, rows),
    }
    _, ours, theirs = (job() for job in jobs.values())  # which compiles them
    errors = abs(np.column_stack([ours.metric(each) for each in METRICS]) / theirs - 1).max(0)
    print(
        "  worst relative difference:",
        *(f"{n} {e:.1e}" for n, e in zip(METRICS, errors, strict=True)),
    )
    assert errors.max() < 0.01

    turns = [[seconds(job) for job in jobs.values()] for _ in range(arguments.repeats)]
    loss, four, pytorch = best = np.min(turns, axis=0)
    print(" ", ", ".join(f"{n}: {len(rows) / s:.2f}/s" for n, s in zip(jobs, best, strict=True)))
    print(f"  all four take {four / loss:.2f}x the time of loss")
    print(f"  they are {pytorch / four:.2f}x as fast as PyTorch, and give q too")


def memory():
    """Of a fresh process, with a tiny model that has a large vocabulary."""
    with tempfile.TemporaryDirectory() as folder:
        tiny.save("gpt_neox", folder, vocab_size=VOCABULARY, max_position_embeddings=max(LENGTHS))
        for length in LENGTHS:
            command = [sys.executable, "-c", PEAK, folder, str(length), *METRICS]
            peak = 1024 * int(subprocess.run(command, capture_output=True, check=True).stdout)
            print(
                f"  {length:,} tokens, vocabulary {VOCABULARY:,}: a peak of {peak / 1e9:.2f} GB; "
                f"one row's logits would take {4 * length * VOCABULARY / 1e9:.2f} GB"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy")
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer_batches", type=int, nargs="+", default=[8, 4, 16, 32])
    parser.add_argument("--cpu_time", action="store_true", help="for a machine that is not idle")
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    print(f"{arguments.model} on {measure.describe_machine()}")
    if arguments.only != "memory":
        compare(arguments)
    if arguments.only != "speed":
        memory()


if __name__ == "__main__":
    main()
