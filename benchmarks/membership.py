"""Every score's AUC and calibrated rate on a planted model, by repetitions and on held-out texts.

python -m benchmarks.membership PLANTED [--reference EleutherAI/pythia-70m]

PLANTED is the folder of `jaxmem plant`, as in docs/planting.md. The two runs are kept in it.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import jaxmem
from jaxmem.core.run_files import CONTROLS, FILES, HELD_OUT, MEMBERS, MODEL_FOLDER, SUMMARY
from jaxmem.report.formatting import aligned
from jaxmem.stats import conformal_test

METRICS = ["loss", "zlib", "min_k", "min_k_plus", "reference"]
DECODINGS = ["top_k=40", "temperature=1"]


def calibrations(planted, reference):
    """Of the members, and of the held-out texts against the same controls."""
    provenance = json.loads((planted / SUMMARY).read_text())["provenance"]
    options = {name: provenance["settings"][name] for name in ("prefix", "suffix")}
    options |= {"metric": METRICS, "decoding": DECODINGS, "progress": True}
    options["reference"] = reference or provenance["model"]["name"]
    members, controls, held_out = (planted / FILES[each] for each in (MEMBERS, CONTROLS, HELD_OUT))
    model, out = planted / MODEL_FOLDER, planted / "metrics"
    first = jaxmem.calibrate(model, members, controls, group_by="repeats", out=out, **options)
    return first, jaxmem.calibrate(model, held_out, first, out=f"{out}_check", **options)


def resplit(test, splits=2000):
    """The shares flagged when the non-members are split again at random into the same two sizes."""
    rng, scores = np.random.default_rng(0), np.append(test.candidates, test.controls)
    halves = (np.split(rng.permutation(scores), [len(test.candidates)]) for _ in range(splits))
    return np.array([conformal_test(*each, test.alpha).memorized.mean() for each in halves])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("planted", type=Path)
    parser.add_argument("--reference", help="by default, the model before it was planted")
    members, held_out = calibrations(**vars(parser.parse_args()))

    repeats = members.candidates.scores.labels
    scores = [{"metric": name} for name in METRICS] + [{"decoding": name} for name in DECODINGS]
    header = ["score", *(f"repeats {each}" for each in repeats), "held out"]
    aucs, rates = [header], [header]
    checks = [["score", "flagged", "mean over other splits", "splits that flag as many"]]
    for score in scores:
        name, check = next(iter(score.values())), held_out.test(**score)
        by_repeats = [score | {"group": each} for each in repeats]
        aucs.append(
            [name, *(repr(members.auc(**g)) for g in by_repeats), repr(held_out.auc(**score))]
        )
        found = [members.rate(**each) for each in by_repeats]
        rates.append([name, *map(repr, [*found, check.calibrated_rate])])
        shares = resplit(check)
        as_many = np.mean(shares >= check.raw_rate)
        checks.append([name, repr(check.raw_rate), f"{shares.mean():.2%}", f"{as_many:.0%}"])
    print(f"AUC\n{aligned(aucs)}\n\nCalibrated rate at α = {members.alpha:g}\n{aligned(rates)}")
    print(f"\nHeld-out texts\n{aligned(checks)}")


if __name__ == "__main__":
    main()
