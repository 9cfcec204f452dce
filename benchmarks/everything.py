"""Times each command as a whole process, beside its Python twin and a whole PyTorch job.

python -m benchmarks.everything DATA_FOLDER
python -m benchmarks.everything DATA_FOLDER --only ten top-p

Each case changes one thing from 200 texts of 50 + 50 tokens, rarely memorized, at top-40. Start-up,
loading and compilation all count, and only jaxmem writes a report. Scores must agree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import transformers as hf

import jaxmem
from benchmarks import synthetic
from tests.tiny import LICENCE

TWIN = """
import json, sys, jaxmem.cli
jaxmem.cli.import_transformers_without_torch()  # as in a default install, which has none
getattr(jaxmem, sys.argv[1])(**json.loads(sys.argv[2]))
"""
OTHER_BENCHMARKS = ("prompts", "gradients")  # with `plant`; these have peers of their own


@dataclass
class Case:
    data: str = "prose.jsonl"
    options: dict = field(default_factory=dict)
    command: str = "score"
    controls: str | None = None
    vocabulary: int | None = None  # of a random model in place of the real one
    warm: bool = False  # whether compiled programs are cached


CASES = {
    "base": Case(),
    "ten": Case("ten.jsonl"),
    "ten, warm": Case("ten.jsonl", warm=True),
    "thousands": Case("enron.npy"),
    "memorized": Case("licence.jsonl"),
    "long": Case("long.jsonl", {"prefix": 500}),
    "mixed": Case("mixed.jsonl"),
    "greedy": Case(options={"decoding": "greedy"}),
    "top-p": Case(options={"decoding": "top_p=0.9"}),
    "min-p": Case(options={"decoding": "min_p=0.05"}),
    "untruncated": Case(options={"decoding": "temperature=1"}),
    "small vocabulary": Case("2048.npy", vocabulary=2048),
    "large vocabulary": Case("262144.npy", vocabulary=262_144),
    **{
        name: Case("four.jsonl", {"epsilon": 5, "estimator": name, **more})
        for name, more in {"beam": {}, "sample": {"samples": 100}, "unbiased": {}}.items()
    },
    "calibrate": Case("hundred.jsonl", command="calibrate", controls="controls.jsonl"),
    "census": Case("licence.txt", {"stride": 10}, "census", "prose.txt"),
    "sweep": Case(command="sweep"),
}


def write_inputs(folder, data, model, thousands):
    novel = (data / "books" / "pride_and_prejudice.txt").read_text()[20_000:]

    def write(name, rows):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def texts(text, count, size=900):
        starts = np.linspace(0, len(text) - size, count, dtype=int)
        return [{"text": text[start : start + size]} for start in starts]

    for name, count in {"prose": 200, "hundred": 100, "ten": 10}.items():
        write(f"{name}.jsonl", texts(novel, count))
    write("controls.jsonl", texts(novel[1000:], 100))
    write("long.jsonl", texts(novel, 50, 4000))
    write("licence.jsonl", texts(LICENCE, 200))
    write("four.jsonl", texts(LICENCE[1000:9000], 2) + texts(novel, 2))
    (folder / "licence.txt").write_text(LICENCE[4000:5500])
    (folder / "prose.txt").write_text(novel[:1500])
    ids, rng = hf.AutoTokenizer.from_pretrained(model)(novel).input_ids, np.random.default_rng(0)
    cuts = zip(rng.integers(500, len(ids) - 50, 100), rng.integers(5, 500, 100), strict=True)
    write("mixed.jsonl", [{"prefix": ids[i - n : i], "suffix": ids[i : i + 50]} for i, n in cuts])
    emails = np.unique(np.load(data / "enron" / "tokens.npy"), axis=0)
    np.save(folder / "enron.npy", rng.permutation(emails)[:thousands])


def random_twin(folder, model, vocabulary):
    config = hf.AutoConfig.from_pretrained(model, vocab_size=vocabulary)
    twin = synthetic.random_model(config, torch.float32)
    twin.save_pretrained(folder / str(vocabulary))
    np.save(folder / f"{vocabulary}.npy", synthetic.surviving_rows(twin, 100, 100))
    return str(folder / str(vocabulary))


def seconds_of(*arguments, cache=None):
    caching = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    environment = os.environ | {name: str(value) for name, value in caching.items() if cache}
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return time.perf_counter() - start


def time_case(case, model, inputs, out):
    """The seconds of the launcher, the Python twin and PyTorch."""
    model = random_twin(inputs, model, case.vocabulary) if case.vocabulary else model
    files = {k: str(inputs / v) for k in ("data", "controls") if (v := getattr(case, k))}
    keywords, cell = {"model": model, **files, **case.options}, ""
    if case.command == "sweep":
        config = {"models": [model], "data": {"prose": files["data"]}}
        (out / "config.py").write_text(f"def get_config():\n    return {config!r}\n")
        keywords, cell = {"config": str(out / "config.py")}, "*/**/"

    def launcher(name, cache):
        flags = (f"--{key}={value}" for key, value in keywords.items())
        return seconds_of("-m", "jaxmem", case.command, *flags, f"--out={out / name}", cache=cache)

    if case.warm:
        launcher("warming", out / "xla")
    ours = launcher("run", out / "xla")
    twin = json.dumps(
        keywords | {"out": str(out / "twin")} if case.command == "sweep" else keywords
    )
    api = seconds_of("-c", TWIN, case.command, twin, cache=case.warm and out / "xla")
    job = [model, out / "peer.npy", json.dumps(case.options), *files.values()]
    theirs = seconds_of("-m", "benchmarks.peer_job", *job)

    if "estimator" not in case.options:
        run = jaxmem.open_run(next((out / "run").glob(f"{cell}summary.json")).parent)
        groups = [run] if isinstance(run, jaxmem.Scores) else [g.scores for g in run.groups]
        found = np.concatenate([scores.log_probs() for scores in groups])
        check_agreement(found, np.load(out / "peer.npy"))
    return ours, api, theirs


def check_agreement(found, expected):
    """All but one in a hundred, since a token at the cut may fall either way."""
    assert np.isclose(found, expected, rtol=0, atol=0.02).mean() >= 0.99


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds enron/tokens.npy, books/ and peps/")
    parser.add_argument("--model", default="EleutherAI/pythia-70m", help="one of the Pythias")
    parser.add_argument("--thousands", type=int, default=2000)
    names = [*CASES, "report", *OTHER_BENCHMARKS]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    print(
        "| case | launcher | Python | PyTorch | launcher's ratio | Python's |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(inputs := Path(scratch), arguments.data, arguments.model, arguments.thousands)
        for name in (name for name in CASES if name in arguments.only):
            (inputs / name).mkdir()
            *ours, theirs = time_case(CASES[name], arguments.model, inputs, inputs / name)
            times = (f"{each:.1f} s" for each in (*ours, theirs))
            ratios = (f"{theirs / each:.2f}x" for each in ours)
            print("|", " | ".join([name, *times, *ratios]), "|", flush=True)
        if {"report", "calibrate"} <= set(arguments.only):
            run = inputs / "calibrate" / "run"
            again = "import sys, jaxmem; print(jaxmem.reanalyse(sys.argv[1], alpha=0.05))"
            ours = seconds_of("-m", "jaxmem", "report", run), seconds_of("-c", again, run)
            print("| report | {:.1f} s | {:.1f} s | | | |".format(*ours), flush=True)
    for name in (name for name in OTHER_BENCHMARKS if name in arguments.only):
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", arguments.data], check=True)


if __name__ == "__main__":
    main()
