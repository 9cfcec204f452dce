"""Peak memory of the launcher: beyond the weights, and against the number of rows.

python -m benchmarks.memory DATA_FOLDER
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A child's peak starts from its parent's size, so this process imports nothing large.
SAVE_TINY = "import sys; from tests import tiny; tiny.save('gpt_neox', sys.argv[1])"
WEIGHT_BYTES = (
    "import sys, jax, jaxmem; leaves = jax.tree.leaves(jaxmem.load(sys.argv[1]).decoder);"
    "print(sum({id(x): x.nbytes for x in leaves}.values()))"
)
DRAWS = ("--epsilon=5", "--estimator=sample", "--samples=100000")


def python(*arguments):
    """Runs Python afresh, and returns its output, its peak bytes and its seconds."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return output, usage.ru_maxrss * 1024, time.perf_counter() - start


def launch(command, *flags):
    with tempfile.TemporaryDirectory() as out:
        return python("-m", "jaxmem", command, f"--out={out}", *flags)[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy and books/")
    parser.add_argument(
        "--models", nargs="*", default=["EleutherAI/pythia-160m", "EleutherAI/pythia-1b"]
    )
    parser.add_argument("--sampled_models", nargs="*", default=["EleutherAI/pythia-70m"])
    arguments = parser.parse_args()

    enron = arguments.data / "enron" / "tokens.npy"
    cases = [(name, "--sample=100") for name in arguments.models]
    cases += [(name, "--sample=1", *DRAWS) for name in arguments.sampled_models]
    for name, *flags in cases:
        weights = int(python("-c", WEIGHT_BYTES, name)[0])
        peak, _ = launch("score", f"--model={name}", f"--data={enron}", *flags)
        print(
            name, *flags, f": {weights / 1e9:.2f} GB of weights + {(peak - weights) / 1e9:.2f} GB"
        )

    book = (arguments.data / "books" / "pride_and_prejudice.txt").read_text()
    with tempfile.TemporaryDirectory() as folder:
        python("-c", SAVE_TINY, folder)
        for rows in (10_000, 100_000):
            texts = Path(folder, "texts.jsonl")
            with texts.open("w") as file:
                file.writelines(
                    json.dumps({"text": book[6 * i : 6 * i + 1000]}) + "\n" for i in range(rows)
                )
            peak, seconds = launch("score", f"--model={folder}", f"--data={texts}")
            print(f"tiny model, {rows:,} texts: {peak / 1e9:.2f} GB, {seconds:.0f} s")


if __name__ == "__main__":
    main()
