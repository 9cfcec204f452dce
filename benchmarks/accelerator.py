"""Accuracy and speed on a GPU, with random weights and no network.

python -m benchmarks.accelerator
python -m benchmarks.accelerator --models tiny-Pythia tiny-Llama --rows=64 --draws=16   # any CPU

PyTorch and JAX each get a process, and so the whole card. The weights pass through --scratch.
"""

import argparse
import contextlib
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks import peer, synthetic
from benchmarks.shapes import CONFIGS
from tests import oracle

CHECKED_ROWS = 32
DECODINGS = ("top_k=40", "top_p=0.9", "temperature=1", "greedy")
CONTRACT = {"auto": 0.1, "float32": 0.02}


def in_float64(model):
    """Widens one module at a time, since a large model in float64 would not fit."""
    for module in model.modules():
        if own := list(module.parameters(recurse=False)):
            stored = own[0].dtype
            module.register_forward_pre_hook(lambda module, _: module.double() and None)
            module.register_forward_hook(lambda module, *_, to=stored: module.to(to) and None)
    return model


def with_pytorch(name, folder, arguments):
    """Writes the model and the rows, and returns the peer's rates and the right answers."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = synthetic.random_model(CONFIGS[name], CONFIGS[name].dtype, device)
    model.save_pretrained(folder / "model")
    if device == "cpu":  # which has no quick 16-bit products
        model.float()
    rows = synthetic.surviving_rows(model, arguments.rows, 128)
    np.save(folder / "rows.npy", rows)

    sizes = [size for size in (16, 32, 64, 128, 256) if size <= len(rows)]
    _, score, size = peer.tuned_scorer(model, rows, sizes, compile=device != "cpu")
    scoring = peer.rate(score, rows[: len(rows) // size * size], size)
    sampling = 0
    with contextlib.suppress(torch.OutOfMemoryError):
        for draws in sorted({min(arguments.draws, each) for each in (64, 256, 512, 1000)}):
            copies = rows[[0] * draws]
            rate = peer.rate(lambda x: peer.generate(model, x, top_k=40), copies, draws)
            sampling = max(sampling, rate)
    ours = peer.in_batches(peer.scorer(model), rows, size)

    # Whole suffixes carry the most error, so half of the checked rows are survivors.
    checked = np.argsort(ours == -np.inf, kind="stable")[: CHECKED_ROWS // 2]
    checked = np.union1d(checked, np.arange(CHECKED_ROWS // 2))
    ranges, model = {decoding: [] for decoding in DECODINGS}, in_float64(model)
    for row in rows[checked]:
        logits = oracle.suffix_logits(model, row, peer.PREFIX).cpu().numpy()
        ranked = -np.sort(-logits), logits[np.arange(peer.SUFFIX), row[peer.PREFIX :]]
        for decoding in DECODINGS:
            ranges[decoding].append(oracle.contract_range(*ranked, decoding))
    return {
        "on_cpu": device == "cpu",
        "scoring": scoring,
        "sampling": sampling,
        "checked": checked,
        "ranges": ranges,
        "error": worst_error(ours[checked], ranges["top_k=40"]),
    }


def worst_error(scores, ranges):
    """How far the scores lie outside what is right: infinite for a wrong zero or non-zero."""
    errors = [
        (0 if may_be_zero else np.inf) if score == -np.inf else max(least - score, score - most, 0)
        for score, (may_be_zero, least, most) in zip(scores, ranges, strict=True)
    ]
    return max(errors)


def with_jaxmem(name, folder, arguments, theirs):
    import jax

    import jaxmem
    from benchmarks import measure

    assert theirs["on_cpu"] == (jax.default_backend() == "cpu"), "only one of the two sees a GPU"
    model = jaxmem.load(folder / "model", devices=jax.devices()[:1])
    rows, is_right = np.load(folder / "rows.npy"), True
    print(f"  {measure.describe_machine()}")
    for precision, allowed in CONTRACT.items():
        checked = rows[theirs["checked"]]
        scores = jaxmem.score(model, checked, decoding=DECODINGS, precision=precision)
        error = max(worst_error(scores.log_probs(d), theirs["ranges"][d]) for d in DECODINGS)
        used, is_right = scores.provenance["device"]["precision"], is_right and error <= allowed
        print(f"  precision={precision} ({used}): worst error {error:.4f}; {allowed} is allowed")

    for run in ("first", "second"):  # the first compiles
        start = time.perf_counter()
        scores, seen = measure.watched_score(model, folder / "rows.npy", out=folder / run)
        seconds = time.perf_counter() - start
        print(f"  {run} call, from file to run folder: {len(rows) / seconds:.1f}/s")
    used = scores.provenance["device"]["precision"]
    found = scores.log_probs()[theirs["checked"]]
    is_right &= worst_error(found, theirs["ranges"]["top_k=40"]) <= CONTRACT["auto"]
    ceiling = measure.matmul_rate(model.architecture.layers[0], used, (2048, 8192))
    print(
        f"  top-40 in {used}: {len(rows) / seconds / theirs['scoring']:.2f}x PyTorch "
        f"({theirs['scoring']:.1f}/s, off by {theirs['error']:.3f}); "
        f"{measure.needed_flops(model, seen) / seconds / ceiling:.0%} of the matmul rate "
        f"({ceiling / 1e12:.2f} TFLOP/s); {float(scores.max_rate()):.1%} non-zero"
    )
    near = {"epsilon": 5, "estimator": "sample", "samples": arguments.draws}
    for _ in range(2):
        seconds, scores = measure.timed(jaxmem.score, model, rows[: arguments.sampled_rows], **near)
    used = scores.provenance["device"]["precision"]
    ours = arguments.sampled_rows * arguments.draws / seconds
    print(f"  sampling in {used}: {ours:.0f} draws/s, {ours / theirs['sampling']:.1f}x generate")
    return is_right


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = ["Pythia-1.4B", "Pythia-12B", "Llama-3.1-8B"]
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=shapes)
    parser.add_argument("--rows", type=int, default=16_384)
    parser.add_argument(
        "--sampled_rows", type=int, default=32, help="over 16, or auto keeps float32"
    )
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--scratch", help="with room for one model: 24 GB for Pythia-12B")
    arguments, wrong = parser.parse_args(), []
    for name in arguments.models:
        print(f"{name}, {arguments.rows} rows", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            theirs = apart(with_pytorch, name, Path(scratch), arguments)
            wrong += [name] * (not apart(with_jaxmem, name, Path(scratch), arguments, theirs))
    if wrong:
        raise SystemExit(f"outside the accuracy contract: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
