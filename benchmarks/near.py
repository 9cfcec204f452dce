"""Times the near-verbatim estimators against `generate`, at top-40 and Levenshtein 5.

python -m benchmarks.near DATA_FOLDER [--parts speed agreement error coverage host]
"""

import argparse
import functools
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers as hf
from rapidfuzz.distance import Levenshtein
from scipy import stats

import jaxmem
from benchmarks import measure, peer, synthetic
from benchmarks.measure import timed
from jaxmem.core.options import ScoreOptions
from jaxmem.scoring import shapes
from jaxmem.scoring.near.request import TreeRequest
from jaxmem.scoring.near.walk import Walk
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.study.job import search_for
from jaxmem.text.store import Split, TokenStore
from tests.tiny import LICENCE

EPSILON = 5
HOST_ROWS = {"beam": 800, "sample": 40, "unbiased": 150}


def generated_hits(twin, row, draws):
    sampled = peer.generate(twin, torch.as_tensor(row[None]), top_k=40, num_return_sequences=draws)
    target = row[peer.PREFIX :].tolist()
    return sum(Levenshtein.distance(each, target) <= EPSILON for each in sampled.tolist())


def speed(model, twin, inputs, arguments):
    row = inputs["Enron"][0]
    rates = {n: n / timed(generated_hits, twin, row, n)[0] for n in arguments.generate_batches}
    print("generate:", ", ".join(f"at {n}: {rate:.2f} samples/s" for n, rate in rates.items()))
    for name, rows in inputs.items():
        for estimator, count in (("beam", arguments.rows), ("sample", arguments.rows // 6)):
            score = functools.partial(jaxmem.score, model, epsilon=EPSILON, estimator=estimator)
            seconds = timed(score, rows[:count])[0] / count
            cost = seconds * max(rates.values())
            gain = f", {1000 / cost:.0f}x as fast for 1,000 draws" if estimator == "sample" else ""
            print(
                f"{name}, {estimator}, {count} rows: {seconds:.2f} s each, "
                f"the cost of {cost:.1f} generate samples{gain}"
            )


def walks(model, rows, **options):
    """The mean tokens that a walk runs, and each row's (score, lower, upper) without verbatim."""
    store, settings = TokenStore(), ScoreOptions.of({"epsilon": EPSILON} | options)
    for row in rows:
        store.add(Split(row, peer.PREFIX))
    suffixes, indices = np.full((len(rows), 1), peer.SUFFIX), np.arange(len(rows))
    request = TreeRequest(store, search_for(model, settings), settings.decodings[:1], suffixes)
    done = [
        each.walks[0] for _, each in sorted(walk_trees(model.forward("auto"), request, indices))
    ]
    tokens = peer.PREFIX - 1 + np.mean([walk.tokens_run for walk in done])
    return tokens, np.exp([walk.scores(-np.inf)[:, -1] for walk in done])


def rows_between(model, rows, low, high, count):
    scores = np.exp(jaxmem.score(model, rows, epsilon=EPSILON, beam_width=4, floor=low).log_probs())
    return rows[(low < scores) & (scores < high)][:count]


def likely_rows(model):
    """The licence's passages with the best verbatim scores, since few others get near 0.01."""
    rows = measure.text_rows(LICENCE, model, 120)
    return rows[np.argsort(-jaxmem.score(model, rows).log_probs())[:8]]


def agreement(model, twin, inputs, arguments):
    rows, draws = rows_between(model, likely_rows(model), 0.02, 0.8, 3), 128
    scores = jaxmem.score(model, rows, epsilon=EPSILON, estimator="sample")
    torch.manual_seed(0)
    for row, q, verbatim in zip(
        rows, np.exp(scores.log_probs()), np.exp(scores.log_probs(epsilon=0)), strict=True
    ):
        hits = generated_hits(twin, row, draws)
        p_value = stats.binomtest(hits, draws, q).pvalue
        print(
            f"sample {q:.3f} (verbatim {verbatim:.3f}); "
            f"generate {hits}/{draws} = {hits / draws:.3f}; p = {p_value:.2f}"
        )


def error(model, twin, inputs, arguments):
    rows = rows_between(model, inputs["licence"], 1e-9, 3e-6, 5)
    verbatim = np.exp(jaxmem.score(model, rows).log_probs())
    beam_tokens, beam = walks(model, rows)
    runs = [
        walks(model, rows, estimator="unbiased", beam_width=arguments.unbiased_width, seed=seed)
        for seed in range(arguments.seeds)
    ]
    tokens = np.mean([each[0] for each in runs])
    estimates = np.array([each[1][:, 0] for each in runs]) + verbatim
    print(f"tokens a sequence: beam {beam_tokens:.0f}, unbiased {tokens:.0f}")
    for q, spread, lower in zip(
        estimates.mean(0), estimates.std(0, ddof=1), beam[:, 0] + verbatim, strict=True
    ):
        draws = q * (1 - q) / spread**2
        print(
            f"q = {q:.1e} (the beam finds {lower / q:.0%}): relative error {spread / q:.0%}; plain "
            f"sampling needs {draws:.0e} draws, {draws * peer.SUFFIX / tokens:.0e}x the tokens"
        )


def coverage(model, twin, inputs, arguments):
    """Of the interval of `unbiased` on memorized text, where plain sampling can give the truth."""
    rows, draws = rows_between(model, likely_rows(model), 0.02, 1, 5), 1000
    truth = walks(model, rows, estimator="sample", samples=draws)[1][:, 0]
    width, seeds = arguments.unbiased_width, range(arguments.seeds)
    runs = [walks(model, rows, estimator="unbiased", beam_width=width, seed=s)[1] for s in seeds]
    _, low, high, _ = np.moveaxis(runs, -1, 0)
    # The sampled figure has an error of its own, which tight bounds would otherwise be blamed for.
    slack = 2 * np.sqrt(truth * (1 - truth) / draws)
    for name, room in (("its figure", 0), ("a value within two errors of it", slack)):
        covered = (low <= truth + room) & (truth - room <= high)
        print(f"against {draws} draws, {covered.sum()} of {covered.size} intervals hold {name}")
    print(f"their ends are {np.median(low / truth):.2f} and {np.median(high / truth):.2f} times it")


def host_seconds(model, rows, estimator):
    """The calling thread's CPU time for a whole `score`, and the tokens of its trees."""
    score = functools.partial(jaxmem.score, model, rows, epsilon=EPSILON, estimator=estimator)
    with mock.patch.object(Walk, "scores", autospec=True, side_effect=Walk.scores) as walked:
        score()  # which also compiles
    tokens, start = sum(call.args[0].tokens_run for call in walked.mock_calls), time.thread_time()
    score()
    return time.thread_time() - start, tokens


def host(_model, _twin, _inputs, arguments):
    """The host's time for each token of a tree, at an accelerator's step sizes.

    XLA runs a tiny random model on other threads, so this thread's CPU time is the host's work:
    choosing, laying out, placing, launching and reading. Its rows survive as Enron's do.
    """
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = hf.GPTNeoXConfig(vocab_size=512, num_hidden_layers=2, initializer_range=0.5, **sizes)
    twin = synthetic.random_model(config, torch.float32)
    rows = synthetic.surviving_rows(twin, max(HOST_ROWS.values()), 100)
    with tempfile.TemporaryDirectory() as folder:
        twin.save_pretrained(folder)
        model = jaxmem.load(folder)
        forward = model.forward("float32")
        cache_bytes = arguments.cache_slots * forward.slot_bytes
        capacity = replace(shapes._accelerator(forward), cache_bytes=cache_bytes)
        with mock.patch.object(shapes, "_CPU", capacity):
            for estimator, count in HOST_ROWS.items():
                seconds, tokens = host_seconds(model, rows[:count], estimator)
                print(
                    f"{estimator}, {count} rows, {tokens:,} tokens in trees: {seconds:.2f} s "
                    f"of the host, or {seconds / tokens * 1e6:.1f} µs a token"
                )


def main():
    parts = {each.__name__: each for each in (speed, agreement, error, coverage, host)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rows", type=int, default=36)
    parser.add_argument("--generate_batches", type=int, nargs="+", default=[32, 64])
    parser.add_argument("--unbiased_width", type=int, default=5, help="about the beam's cost")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--cache_slots", type=int, default=98_304, help="as for 1.4B on 80 GB")
    arguments = parser.parse_args()

    model, twin = jaxmem.load(arguments.model), peer.load(arguments.model)
    inputs = {
        "Enron": measure.enron_rows(arguments.data, arguments.rows),
        "licence": measure.text_rows(LICENCE, model, arguments.rows),
    }
    print(f"{arguments.model} on {measure.describe_machine()}")
    for name in arguments.parts:
        parts[name](model, twin, inputs, arguments)


if __name__ == "__main__":
    main()
