"""Times triage on a whole novel; or counts the windows above τ's floor that it would lose.

python -m benchmarks.triage DATA_FOLDER [--baseline CHECKOUT]
python -m benchmarks.triage DATA_FOLDER --loss CACHE_FOLDER [--cases NAME ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np

import jaxmem
from benchmarks import measure
from jaxmem.core.options import CensusOptions
from jaxmem.runs.journal import Journal
from jaxmem.stats.audit import draw_audit
from jaxmem.stats.tiers import TIERS_IN_MARGIN, widen
from jaxmem.study.screening import Screening
from jaxmem.text.windows import cut_windows

# Run in a checkout, so that an earlier version can be the baseline. The first census compiles.
TIME_EXACT = """
import json, sys, time, jaxmem
model, text = jaxmem.load(sys.argv[1]), open(sys.argv[2]).read()[60_000:90_000]
for _ in range(2):
    start = time.perf_counter(), time.process_time()
    jaxmem.census(model, jaxmem.Document("excerpt", text), **json.loads(sys.argv[3]))
print(time.perf_counter() - start[0], time.process_time() - start[1])
"""

LICENCES, PLANTED = "/usr/share/common-licenses/", "planted"
SEVERAL = {"decoding": ["top_k=40", "top_k=5", "top_k=40,temperature=0.5"]}
NEAR = {"epsilon": 5, "floor": 1e-21}
SHORT = {
    "prefix": 8,
    "suffix": [4, 16],
    "decoding": ["top_k=40", "temperature=1", "top_p=0.9", "temperature=1.5"],
}
CASES = {  # the Pythia, the text, its first characters, the stride, and other options
    "160m-gpl2": ("160m", LICENCES + "GPL-2", None, 19, SEVERAL),
    "160m-gpl1": ("160m", LICENCES + "GPL-1", None, 23, SEVERAL),
    "410m-mpl": ("410m", LICENCES + "MPL-2.0", 4000, 59, SEVERAL),
    "160m-zlib": ("160m", "/usr/include/zlib.h", 16_000, 37, SEVERAL),
    "70m-elf": ("70m", "/usr/include/elf.h", 12_000, 17, SEVERAL),
    "planted": (PLANTED, PLANTED, None, 19, SEVERAL),
    "planted-cuts": (PLANTED, PLANTED, None, 23, {"decoding": ["top_p=0.9", "min_p=0.02"]}),
    "planted-short": (PLANTED, PLANTED, None, 13, SHORT),
    "160m-lgpl-near": ("160m", LICENCES + "LGPL-2.1", 16_000, 211, NEAR),
    "160m-rewrapped-near": ("160m", LICENCES + "GPL-2", 12_000, 113, NEAR),
    "70m-elf-near": ("70m", "/usr/include/elf.h", 16_000, 127, NEAR),
    "planted-near": (PLANTED, PLANTED, None, 59, NEAR),
    "410m-mpl-near": ("410m", LICENCES + "MPL-2.0", 4000, 149, NEAR),
}


def time_novel(name, books, baseline, epsilons):
    """The triaged runs are whole, with their compilation and their reports."""
    model, novel = jaxmem.load(name), jaxmem.Document.read(books / "alice.txt")
    other = (books / "pride_and_prejudice.txt").read_text()
    control = jaxmem.Document("control", other[: len(novel.text)])
    model.forward("auto")
    for epsilon in epsilons:
        options, sample = ({"epsilon": epsilon}, 64) if epsilon else ({}, 400)
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter(), time.process_time()
            census = jaxmem.census(model, novel, control, triage=True, out=out, **options)
            fast = np.subtract((time.perf_counter(), time.process_time()), start)
        fates = np.sum([census.triage_loss(controls=each)[:3] for each in (False, True)], axis=0)

        # Under published rules, no search stops early.
        exact = json.dumps(options | {"sample": sample, "rules": "published"})
        command = [sys.executable, "-c", TIME_EXACT, name, (books / "alice.txt").resolve(), exact]
        output = subprocess.check_output(command, cwd=baseline, stderr=subprocess.DEVNULL)
        slow = np.array(output.split(), float) * fates.sum() / sample
        print(
            f"ε = {epsilon}: {fates.sum():,} windows, {fates[0]:,} kept, {fates[1]:,} audited. "
            f"Triage {fast[0]:.0f} s; exact {slow[0]:,.0f} s, scaled from {sample} windows of an "
            f"excerpt: {slow[0] / fast[0]:.1f}x, or {slow[1] / fast[1]:.1f}x in CPU time",
            flush=True,
        )


def planted(books, cache):
    """A model that has seen the parts of a text 0, 2, 4, 8 or 16 times, each part on its own."""
    words = (books / "pride_and_prejudice.txt").read_text()[100_000:].split()
    parts = [" ".join(words[at : at + 130]) for at in range(0, 130 * 28, 130)]
    shares = {"repeats": (2, 4, 8, 16), "member_share": 0.86, "control_share": 0.07}
    training = {"train_tokens": 192, "batch_size": 4, "learning_rate": 2e-4}
    jaxmem.plant("EleutherAI/pythia-70m", parts, out=cache / "plant", **shares, **training)
    return jaxmem.load(cache / "plant" / "model"), " ".join(parts)


def count_losses(books, cache, names):
    """The exact runs stay in the cache, and stand in for the scores that triage would ask for."""
    print("windows, kept, above the floor, near-verbatim; lost at first, without an audit, with it")
    total = np.zeros(7, int)
    for name in names:
        size, file, characters, stride, others = CASES[name]
        if file == PLANTED:
            model, text = planted(books, cache)
        else:
            model, text = jaxmem.load(f"EleutherAI/pythia-{size}"), Path(file).read_text()
        if "rewrapped" in name:  # another edition, which only edits bring within the model's reach
            text = "\n\n".join(textwrap.fill(each, 110) for each in text.split("\n\n"))
        document, settings = jaxmem.Document(name, text[:characters]), others | {"stride": stride}
        exact = jaxmem.census(model, document, out=cache / "runs" / name, **settings).groups[0]

        options = CensusOptions(**settings)
        windows = cut_windows(document, model, options, None)
        tiers = Screening(model, document, options, Journal(), progress=False).tiers(windows)
        above = np.zeros(len(tiers), bool)
        for each in exact.scores.measures:
            rows = exact.select(each)  # in which repetitive windows count as zero
            above |= np.isin(
                windows.offsets, rows["offset"][rows.log_q > -0.4 * each.suffix * np.log(10)]
            )
        kept, near = tiers <= TIERS_IN_MARGIN, above.sum() if options.epsilon else 0
        audited, _ = draw_audit(tiers, ~kept, options.triage_audit, np.random.default_rng(0))
        counts = [len(tiers), kept.sum(), above.sum(), near, (above & ~kept).sum()]
        for sample in (np.zeros_like(audited), audited):
            counts.append((above & (tiers > widen(tiers, sample, above.__and__))).sum())
        total += counts
        print(f"{name}:", *counts, flush=True)
    print("all:", *total)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds books/")
    parser.add_argument("--model", default="EleutherAI/pythia-160m", help="that is timed")
    parser.add_argument("--epsilons", type=int, nargs="+", default=[0, 5], help="that are timed")
    parser.add_argument("--baseline", type=Path, help="a checkout, in which the exact runs run")
    parser.add_argument("--loss", type=Path, help="a folder for the exact runs")
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    arguments = parser.parse_args()
    print(measure.describe_machine())
    if arguments.loss:
        count_losses(arguments.data / "books", arguments.loss, arguments.cases)
    else:
        books = arguments.data / "books"
        time_novel(arguments.model, books, arguments.baseline, arguments.epsilons)


if __name__ == "__main__":
    main()
