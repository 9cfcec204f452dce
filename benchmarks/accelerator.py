"""Accuracy and speed on a GPU, with random weights and no network.

python -m benchmarks.accelerator
python -m benchmarks.accelerator --models tiny-Pythia tiny-Llama --rows=64 --draws=16   # any CPU

PyTorch and JAX each get a process, and so the whole card. The weights pass through --scratch.
Each model is timed twice: as it is, and with its logits so magnified that one pass is too coarse.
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
from benchmarks.shapes import CONFIGS, architecture_of
from tests import oracle

CHECKED_ROWS = 32
DECODINGS = ("top_k=40", "top_p=0.9", "temperature=1", "greedy")
CONTRACT = {"auto": 0.1, "split": 0.1, "float32": 0.02}
MAGNIFIED = 32  # the errors of the logits grow alike, while their order stays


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
    model = in_float64(model)
    ranges = {
        scale: [
            oracle.contract_ranges(model, row, peer.PREFIX, decodings, scale)
            for row in rows[checked]
        ]
        for scale, decodings in ((1, DECODINGS), (MAGNIFIED, ["top_k=40"]))
    }
    return {
        "on_cpu": device == "cpu",
        "scoring": scoring,
        "sampling": sampling,
        "checked": checked,
        "ranges": ranges,
        "error": oracle.worst_error(ours[checked], ranges[1], "top_k=40"),
    }


def predicted_rates(name, rows):
    """Sequences a second on an H100, by `benchmarks.roofline`, as text."""
    from benchmarks.roofline import peer, simulation

    try:
        rates = {"peer": 1 / peer.seconds_per_row(architecture_of(name))}
    except (NotImplementedError, RuntimeError):
        return dict.fromkeys(("peer", 1, MAGNIFIED), "no model without the roofline extra")
    for scale, error in ((1, 0), (MAGNIFIED, simulation.FAILING_ERROR)):
        card = simulation.Simulation(name, error)
        card.score(simulation.enron_like(rows))
        rates[scale] = rows / card.card.seconds.total()
    return {key: f"modelled for an H100: {rate:.1f}/s" for key, rate in rates.items()}


def time_scoring(model, folder, theirs, scale, predicted):
    """Returns whether the scores are right."""
    from benchmarks import measure

    count = len(np.load(folder / "rows.npy"))
    for run in ("first", "second"):  # the first compiles
        start = time.perf_counter()
        scores, seen = measure.watched_score(
            model, folder / "rows.npy", out=folder / f"{run}{scale}"
        )
        seconds = time.perf_counter() - start
        print(f"  {run} call, from file to run folder: {count / seconds:.1f}/s")
    device, found = scores.provenance["device"], scores.log_probs()[theirs["checked"]]
    used = device["precision"] + (f", screened in {device['screen']}" if "screen" in device else "")
    error = oracle.worst_error(found, theirs["ranges"][scale], "top_k=40")
    dtype = "float32" if theirs["on_cpu"] else "float16"
    ceiling = measure.matmul_rate(model.architecture.layers[0], dtype, (2048, 8192))
    print(
        f"  top-40 in {used}: {count / seconds:.1f}/s ({predicted[scale]}), "
        f"{count / seconds / theirs['scoring']:.2f}x PyTorch; off by {error:.4f}; "
        f"{measure.needed_flops(model, seen) / seconds / ceiling:.0%} of the matmul rate "
        f"({ceiling / 1e12:.2f} TFLOP/s); {float(scores.max_rate()):.1%} non-zero"
    )
    return error <= CONTRACT["auto"]


def with_jaxmem(name, folder, arguments, theirs, predicted):
    import jax

    import jaxmem
    from benchmarks import measure

    assert theirs["on_cpu"] == (jax.default_backend() == "cpu"), "only one of the two sees a GPU"
    model = jaxmem.load(folder / "model", devices=jax.devices()[:1])
    rows, is_right = np.load(folder / "rows.npy"), True
    print(f"  {measure.describe_machine()}")
    for precision, allowed in CONTRACT.items():
        checked, ranges = rows[theirs["checked"]], theirs["ranges"][1]
        scores = jaxmem.score(model, checked, decoding=DECODINGS, precision=precision)
        error = max(oracle.worst_error(scores.log_probs(d), ranges, d) for d in DECODINGS)
        used, is_right = scores.provenance["device"]["precision"], is_right and error <= allowed
        print(f"  precision={precision} ({used}): worst error {error:.4f}; {allowed} is allowed")

    print(
        f"  PyTorch: {theirs['scoring']:.1f}/s ({predicted['peer']}); off by {theirs['error']:.3f}"
    )
    is_right &= time_scoring(model, folder, theirs, 1, predicted)
    near = {"epsilon": 5, "estimator": "sample", "samples": arguments.draws}
    for _ in range(2):
        seconds, scores = measure.timed(jaxmem.score, model, rows[: arguments.sampled_rows], **near)
    used = scores.provenance["device"]["precision"]
    ours = arguments.sampled_rows * arguments.draws / seconds
    print(f"  sampling in {used}: {ours:.0f} draws/s, {ours / theirs['sampling']:.1f}x generate")

    print(f"  with logits {MAGNIFIED} times as large:")
    for weight in (model.decoder.head.norm.weight, model.decoder.head.norm.bias):
        if weight is not None:
            weight.set_value(weight[...] * MAGNIFIED)
    return time_scoring(model, folder, theirs, MAGNIFIED, predicted) and is_right


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = ["Pythia-1.4B", "Pythia-12B", "Llama-3.1-8B"]
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=shapes)
    parser.add_argument("--rows", type=int, default=16_384)
    parser.add_argument(
        "--sampled_rows", type=int, default=64, help="over 32, or auto takes two passes"
    )
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--scratch", help="with room for one model: 24 GB for Pythia-12B")
    arguments, wrong = parser.parse_args(), []
    for name in arguments.models:
        print(f"{name}, {arguments.rows} rows", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            theirs = apart(with_pytorch, name, Path(scratch), arguments)
            predicted = apart(predicted_rates, name, arguments.rows)
            if not apart(with_jaxmem, name, Path(scratch), arguments, theirs, predicted):
                wrong.append(name)
    if wrong:
        raise SystemExit(f"outside the accuracy contract: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
