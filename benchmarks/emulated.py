"""The accuracy of `--precision=auto` on a GPU, with its arithmetic emulated on the CPU.

python -m benchmarks.emulated DATA_FOLDER --model=gpt2 --rows=1000

Weights are held as they are stored, and every rounding to 16 bits is a real one. Each row is also
scored in float32. transformers, in float64, judges the rows on which the two differ most.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import transformers as hf

import jaxmem
from benchmarks import measure, peer
from benchmarks.accelerator import in_float64
from jaxmem.models.precision import Precision
from jaxmem.scoring import shapes, steps
from tests import oracle
from tests.tiny import LICENCE

DECODINGS = ("top_k=40", "greedy")
# Every step converts the weights, so fewer steps are quicker.
_LARGE_STEPS = replace(shapes._CPU, prefix_tokens=1600, suffix_tokens=512, head_positions=800)


def real_rows(data, model, count):
    """Emails in the model's own tokens, and one in twenty from a licence that it knows well."""
    rows, pythia = measure.enron_rows(data, None), "EleutherAI/pythia-70m"
    if "pythia" not in model.name:
        texts = hf.AutoTokenizer.from_pretrained(pythia).batch_decode(rows)
        encoded = (each.ids for each in model.tokenizer.backend.encode_batch(texts))
        rows = np.array(list(dict.fromkeys(tuple(ids[:100]) for ids in encoded if len(ids) >= 100)))
    known = measure.text_rows(LICENCE, model, count // 20)
    return np.random.default_rng(0).permutation(np.vstack([rows[: count - len(known)], known]))


def as_on_a_gpu(model, rows):
    """The scores, and the shortfalls of the tokens that were run both in one pass and in two."""
    if model.weight_bytes == 2:
        stored = hf.AutoConfig.from_pretrained(model.name).dtype
        for weight in model.decoder.weights().values():
            weight.set_value(weight[...].astype(str(stored).removeprefix("torch.")))
    shortfalls, run = np.full((2, len(rows), peer.SUFFIX), -np.inf), steps.Steps.run

    def watched(self, *arguments):
        for index, scores in run(self, *arguments):
            if scores.shape[1] > len(DECODINGS):
                kind = shortfalls[0 if self.forward.precision.is_one_pass else 1]
                kind[index] = np.maximum(kind[index], scores[-peer.SUFFIX :, steps.SHORTFALL])
            yield index, scores

    with (
        mock.patch.object(Precision, "resolve", lambda *_: Precision.FLOAT16),
        mock.patch.object(steps.Steps, "run", watched),
        mock.patch.object(shapes, "_CPU", _LARGE_STEPS),
    ):
        return jaxmem.score(model, rows), shortfalls[:, np.isfinite(shortfalls).all(0)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--judged", type=int, default=4, help="and all that just one finds zero")
    arguments = parser.parse_args()

    model = jaxmem.load(arguments.model)
    rows = real_rows(arguments.data, model, arguments.rows)
    exact = jaxmem.score(model, rows, precision="float32")
    scores, (rough, true) = as_on_a_gpu(model, rows)
    del model

    found, expected = (np.array([x.log_probs(d) for d in DECODINGS]) for x in (scores, exact))
    with np.errstate(invalid="ignore"):
        apart = np.nan_to_num(abs(found - expected), nan=0, posinf=np.inf).max(0)
    judged = np.argsort(-apart)[: np.isinf(apart).sum() + arguments.judged]
    twin = in_float64(peer.load(arguments.model, tuned=False))
    ranges = [oracle.contract_ranges(twin, rows[row], peer.PREFIX, DECODINGS) for row in judged]
    errors = [
        oracle.worst_error([log_q[row]], [right], decoding)
        for row, right in zip(judged, ranges, strict=True)
        for log_q, decoding in zip(found, DECODINGS, strict=True)
    ]
    possible = np.isfinite(expected[0])
    print(f"{arguments.model}, {len(rows)} rows, {possible.sum()} above zero")
    print(f"  auto chose {scores.provenance['device']}")
    print(f"  {(true > 0).sum()} tokens missed the cut, by {true[true > 0].mean():.2f} on average")
    print(f"  one pass overstated a miss by at most {(rough - true).max():.4f}")
    print(f"  zero in only one of the two: {np.isinf(apart).sum()}")
    print(f"  wrongly zero, or wrongly not: {np.isinf(errors).sum()}")
    print(f"  worst error in log q: {max(errors):.4f}")
    if max(errors) > 0.1:
        raise SystemExit("outside the accuracy contract")


if __name__ == "__main__":
    main()
