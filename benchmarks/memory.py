"""Peak memory of the launcher: beyond the weights, and against the number of rows or documents.

python -m benchmarks.memory DATA_FOLDER
python -m benchmarks.memory DATA_FOLDER --census library document
"""

import argparse
import json
import os
import random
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


def write_document(file, words, characters):
    """Of a novel's words at random, so that no two windows are equal."""
    rng = random.Random(file.name)
    with file.open("w") as stream:
        while stream.tell() < characters:
            stream.write(" ".join(rng.choices(words, k=12)) + "\n")
    return file


def census_peaks(book, parts):
    """With a tiny model, under triage, and with the report."""
    words = book.split()
    with tempfile.TemporaryDirectory() as name:
        python("-c", SAVE_TINY, folder := Path(name))
        control = write_document(folder / "control.txt", words, 20_000)
        flags = f"--model={folder}", f"--controls={control}", "--triage", "--triage_audit=20"
        (library := folder / "library").mkdir()
        for count in (50, 500) if "library" in parts else ():
            for number in range(count):
                write_document(library / f"{number}.txt", words, 20_000)
            peak, seconds = launch("census", f"--data={library}", *flags)
            print(f"{count} documents of 20,000 characters: {peak / 1e9:.3f} GB, {seconds:.0f} s")
        for stride in (100, 10) if "document" in parts else ():
            peaks = []
            for characters in (1_000_000, 4_000_000):
                file = write_document(folder / "long.txt", words, characters)
                peaks.append(launch("census", f"--data={file}", f"--stride={stride}", *flags)[0])
            print(
                f"stride {stride}: {peaks[0] / 1e9:.3f} GB at 1M characters, {peaks[1] / 1e9:.3f} "
                f"GB at 4M: {(peaks[1] - peaks[0]) / 3e6:.0f} bytes a character"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy and books/")
    parser.add_argument(
        "--models", nargs="*", default=["EleutherAI/pythia-160m", "EleutherAI/pythia-1b"]
    )
    parser.add_argument("--sampled_models", nargs="*", default=["EleutherAI/pythia-70m"])
    parser.add_argument("--census", nargs="+", choices=["library", "document"], help="only these")
    arguments = parser.parse_args()
    book = (arguments.data / "books" / "pride_and_prejudice.txt").read_text()
    if arguments.census:
        census_peaks(book, arguments.census)
        return

    enron = arguments.data / "enron" / "tokens.npy"
    cases = [(name, "--sample=100") for name in arguments.models]
    cases += [(name, "--sample=1", *DRAWS) for name in arguments.sampled_models]
    for name, *flags in cases:
        weights = int(python("-c", WEIGHT_BYTES, name)[0])
        peak, _ = launch("score", f"--model={name}", f"--data={enron}", *flags)
        print(
            name, *flags, f": {weights / 1e9:.2f} GB of weights + {(peak - weights) / 1e9:.2f} GB"
        )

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
