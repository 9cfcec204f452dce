"""Times `jaxmem.score` against tuned PyTorch and `generate`, in float32, on 50 + 50 tokens.

python -m benchmarks.verbatim DATA_FOLDER --model=EleutherAI/pythia-160m --rows=256
"""

import argparse
import functools
import inspect
import tarfile
from pathlib import Path

import numpy as np

import jaxmem
from benchmarks import measure, peer
from benchmarks.measure import timed

EIGHT = [f"top_k={k}" for k in (5, 10, 40, 100)] + [f"top_p={p}" for p in (0.5, 0.8, 0.9, 0.95)]
# These let the most tokens through. If another were slower alone, the ratio would only be lower.
SLOWEST = ["top_k=100", "top_p=0.95"]


def compare(model, rows, tuned, generate_rate, ceiling, peer_rows):
    score = functools.partial(jaxmem.score, model, precision="float32")
    first, (scores, seen) = timed(measure.watched_score, model, rows, precision="float32")
    theirs = functools.partial(peer.in_batches, tuned[1], rows[:peer_rows], tuned[2])
    # In turns, so that a slow spell of the machine falls on both alike.
    turns = [(timed(score, rows), timed(theirs)) for _ in range(2)]
    again, peer_seconds = np.mean([(ours[0], peers[0]) for ours, peers in turns], axis=0)
    expected = turns[0][1][1]
    np.testing.assert_allclose(scores.log_probs()[:peer_rows], expected, atol=0.02)
    share = measure.needed_flops(model, seen) / again / ceiling
    ours, theirs = len(rows) / again, peer_rows / peer_seconds
    print(
        f"  top-40: {ours:.2f}/s (first call {len(rows) / first:.2f}), PyTorch {theirs:.2f}/s:"
        f" {ours / theirs:.2f}x; {share:.0%} of the matmul"
        f" rate; {float(scores.max_rate()):.1%} non-zero"
    )
    score(rows[:16], decoding="greedy")
    ours = len(rows) / timed(score, rows, decoding="greedy")[0]
    print(f"  greedy: {ours:.2f}/s, generate {generate_rate:.2f}/s: {ours / generate_rate:.2f}x")

    some = rows[: len(rows) // 4]
    *alone, together = (
        min(timed(score, some, decoding=each)[0] for _ in range(2)) for each in [*SLOWEST, EIGHT]
    )
    print(f"  eight decodings: {together / max(alone):.2f}x the slowest alone")


def shared_start(model, rows, start):
    """The same rows, bare and after a start that all share."""
    long = np.hstack([np.tile(start, (len(rows), 1)), rows])
    bare, shared = (
        min(timed(jaxmem.score, model, each, prefix=each.shape[1] - 50)[0] for _ in range(2))
        for each in (rows, long)
    )
    print(f"  after a shared start of {len(start)} tokens: {shared / bare:.2f}x the time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy and books/")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--peer_batches", type=int, nargs="+", default=[4, 8, 16, 32])
    parser.add_argument("--generate_batches", type=int, nargs="+", default=[32, 64, 128])
    arguments = parser.parse_args()

    model, twin = jaxmem.load(arguments.model), peer.load(arguments.model)
    rates = measure.matmul_rates(model.architecture.layers[0])
    print(f"{arguments.model} on {measure.describe_machine()}")
    print(
        "  matmul:", ", ".join(f"{name} {rate / 1e9:.0f} GFLOP/s" for name, rate in rates.items())
    )
    book = (arguments.data / "books" / "pride_and_prejudice.txt").read_text()
    inputs = {
        "Enron": measure.enron_rows(arguments.data, arguments.rows),
        "book": measure.text_rows(book, model, arguments.rows),
        "code": measure.text_rows(inspect.getsource(tarfile), model, arguments.rows),
    }
    tuned = peer.tuned_scorer(twin, inputs["Enron"], arguments.peer_batches)
    # generate does the same work on any text.
    generate = functools.partial(peer.generate, twin)
    generate_rates = {
        n: peer.rate(generate, inputs["Enron"][:n], n) for n in arguments.generate_batches
    }
    print("  generate:", ", ".join(f"at {n}: {rate:.2f}/s" for n, rate in generate_rates.items()))
    for name, rows in inputs.items():
        print(f"{name}, {len(rows)} rows")
        peer_rows = 2 * max(arguments.peer_batches)
        compare(model, rows, tuned, max(generate_rates.values()), rates["jax"], peer_rows)
        if name == "book":
            shared_start(model, rows, model.tokenizer.backend.encode(book[5000:8000]).ids[:400])


if __name__ == "__main__":
    main()
