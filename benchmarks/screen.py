"""Whether a quick pass in bfloat16, with float32 only for the rows that it cannot rule out, pays.

python -m benchmarks.screen DATA_FOLDER

The margin is measured with bfloat16 operands in jaxmem's own decoder. The estimates count only the
products, so they flatter the screen. PyTorch in bfloat16 is timed too, with its error.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

import jaxmem
from benchmarks import measure, peer
from jaxmem.models.cache import Step


class Bfloat16:
    """Stands in for a `Precision`."""

    def project(self, x, weight):
        operands = x.astype(jnp.bfloat16), weight.astype(jnp.bfloat16)
        return jnp.einsum("...i,oi->...o", *operands, preferred_element_type=jnp.float32)


@jax.jit
def _gaps(readout, features, targets):
    logits = readout.logits(features)
    cut = jax.lax.optimization_barrier(jax.lax.top_k(logits, 40)[0])[:, -1]
    return jnp.take_along_axis(logits, targets[:, None], -1)[:, 0] - cut


def gaps(forward, rows):
    """Each target's logit less the 40th largest."""
    found = []
    for batch in rows.astype(np.int32).reshape(-1, 4, 100):
        positions = np.tile(np.arange(99, dtype=np.int32), (4, 1))
        features = forward.features(Step(batch[:, :-1], positions, positions), None, peer.SUFFIX)
        found.append(_gaps(forward.readout, features, batch[:, peer.PREFIX :].ravel()))
    return np.reshape(found, (-1, peer.SUFFIX))


def tokens_run(alive):
    return peer.PREFIX + np.minimum(alive.cumprod(1).sum(1), peer.SUFFIX - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--rows", type=int, default=128, help="a multiple of four")
    arguments = parser.parse_args()
    model = jaxmem.load(arguments.model, devices=jax.devices()[:1])
    rows, exact = measure.enron_rows(arguments.data, arguments.rows), model.forward("float32")
    print(f"{arguments.model} on {measure.describe_machine()}")
    layer, kinds = model.architecture.layers[0], ("float32", "bfloat16", "float16", "int8")
    rates = {kind: measure.matmul_rate(layer, kind) for kind in kinds}
    print("  products:", ", ".join(f"{kind} {rate / 1e9:.0f} G/s" for kind, rate in rates.items()))

    true, rough = gaps(exact, rows), gaps(replace(exact, precision=Bfloat16()), rows)
    error = abs(true - rough)[abs(true) < 2].max()
    passed = rough >= -4 * error
    confirmed = tokens_run(true >= 0)[passed.all(1)].sum() / tokens_run(true >= 0).sum()
    screened = tokens_run(passed).sum() / tokens_run(true >= 0).sum()
    print(f"  worst error near the cut: {error:.2f}; a margin of four times that confirms")
    print(
        f"  {passed.all(1).mean():.0%} of rows, where {(true >= 0).all(1).mean():.0%} are non-zero"
    )
    for name, gain in {
        "here": rates["bfloat16"] / rates["float32"],
        "at 2x": 2,
        "at 4x": 4,
    }.items():
        print(f"  estimated speed-up {name}: {1 / (screened / gain + confirmed):.2f}x")

    scores = jaxmem.score(model, rows).log_probs()
    possible = np.argsort(-scores, kind="stable")[:8]
    score = peer.scorer(peer.load(arguments.model, torch.bfloat16))
    seconds, theirs = measure.timed(peer.in_batches, score, rows[possible], 8)
    both = np.isfinite(theirs) & np.isfinite(scores[possible])
    errors = abs(theirs[both] - scores[possible][both]).round(2)
    wrong = np.sum(np.isfinite(theirs) != np.isfinite(scores[possible]))
    print(f"  PyTorch in bfloat16: {8 / seconds:.2f}/s; {wrong} of 8 wrong about zero; {errors=}")


if __name__ == "__main__":
    main()
