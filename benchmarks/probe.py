"""A probe's call, against one jitted forward pass that gives the logits of the same rows.

python -m benchmarks.probe [--model=NAME] [--rows=256] [--length=32] [--repeats=2]

With controls, they are half of the rows. The tokens are random, since a probe's cost does not
depend on what is memorized.
"""

import argparse
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxmem
from benchmarks.measure import describe_machine
from jaxmem.models.cache import Step
from jaxmem.models.precision import Precision

BATCHES = (8, 32)  # the forward pass takes the quicker


def features(decoder, tokens):
    positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
    step = Step(tokens, positions, positions)
    x = decoder.embedding(step)
    for block in decoder.blocks:
        x, _ = block(x, None, step, tokens.shape[1], Precision.FLOAT32)
    return x


def head(decoder, x):
    return decoder.head(x, Precision.FLOAT32)


def logits(decoder, tokens):
    return head(decoder, features(decoder, tokens))


def seconds(function, *arguments):
    """On the clock, and of this process's CPU time, which a busy machine changes less."""
    start = time.perf_counter(), time.process_time()
    function(*arguments)
    return np.subtract((time.perf_counter(), time.process_time()), start)


def forward_passes(decoder, rows):
    """A function for each batch size, compiled already."""
    forward = jax.jit(logits)

    def run(rows, batch):
        for start in range(0, len(rows), batch):
            forward(decoder, rows[start : start + batch, :-1]).block_until_ready()

    for batch in BATCHES:
        run(rows[:batch], batch)
    return {batch: functools.partial(run, rows, batch) for batch in BATCHES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--rows", type=int, default=256, help="a multiple of 32")
    parser.add_argument("--length", type=int, default=32, help="half is the prefix")
    parser.add_argument("--repeats", type=int, default=2, help="the best counts")
    flags = parser.parse_args()

    devices = jax.devices()[:1]
    loaded = jaxmem.load(flags.model, devices=devices)
    decoder, known = loaded.decoder, {"context": loaded.context, "devices": devices}
    wrapped = jaxmem.wrap(logits, decoder, **known)
    with_head = jaxmem.wrap(features, decoder, head=head, **known)
    rows = np.random.default_rng(0).integers(0, loaded.vocabulary, (flags.rows, flags.length))
    cut = {"prefix": flags.length // 2, "suffix": flags.length // 2}
    halves, tested = np.split(rows, 2), cut | {"metric": "loss", "alpha": 0.1}
    probes = {
        "loaded": jaxmem.Probe(loaded, rows, **cut),
        "loaded, controls and loss": jaxmem.Probe(loaded, *halves, **tested),
        "wrapped": jaxmem.Probe(wrapped, rows, **cut),
        "wrapped, controls and loss": jaxmem.Probe(wrapped, *halves, **tested),
        "wrapped with a head": jaxmem.Probe(with_head, rows, **cut),
    }

    print(f"{describe_machine()}\n{flags.model}, {flags.rows} rows of {flags.length} tokens")
    calls = {name: functools.partial(probe, decoder) for name, probe in probes.items()}
    firsts = {name: seconds(call)[0] for name, call in calls.items()}
    calls |= forward_passes(decoder, rows)
    # In turns, so that a slow spell of the machine falls on all alike.
    turns = [{name: seconds(call) for name, call in calls.items()} for _ in range(flags.repeats)]
    best = {name: np.min([turn[name] for turn in turns], axis=0) for name in calls}
    one_pass = np.min([best[batch] for batch in BATCHES], axis=0)
    print(f"{'one forward pass':28}{one_pass[0]:6.2f} s")
    for name, first in firsts.items():
        wall, cpu = best[name] / one_pass
        ratios = f"{wall:.2f}x ({cpu:.2f}x in CPU time)"
        print(f"{name:28}{best[name][0]:6.2f} s, {ratios}; first call {first:.1f} s")


if __name__ == "__main__":
    main()
