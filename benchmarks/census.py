"""Times the parts of a census that are not the model.

python -m benchmarks.census DATA_FOLDER
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import jaxmem
from benchmarks import measure
from benchmarks.measure import timed
from jaxmem.core.layout import Layout
from jaxmem.core.options import CensusOptions
from jaxmem.results.groups import Group
from jaxmem.scoring.plan import VerbatimRequest
from jaxmem.scoring.verbatim import score_tokens
from jaxmem.text.windows import cut_windows


def enlarged(group, windows, best):
    """A group with made-up scores, a third of them above zero, for this many windows."""
    rng, rows = np.random.default_rng(0), 2 * windows
    table = group.scores.table.take(np.arange(rows) % 2)
    start = np.arange(rows) // 2 * 10
    drift = np.repeat(rng.exponential(25, rows // 200 + 1), 200)[:rows]
    log_q = np.where(rng.random(rows) < 1 / 3, best - drift - rng.exponential(3, rows), -np.inf)
    hashes = pa.array([rng.bytes(16).hex() for _ in range(windows)]).take(np.arange(rows) // 2)
    columns = {"start": start, "end": start + 200, "line": start // 70, "log_prob": log_q}
    for name, values in (columns | {"row": start // 10, "offset": start, "hash": hashes}).items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values))
    data = group.scores.data | {"characters": 10 * windows + 200}
    return Group(group.role, jaxmem.Scores(table, group.scores.provenance | {"data": data}))


def time_the_rest(model, books, characters):
    options = CensusOptions()
    for name in ("pride_and_prejudice.txt", "pep703_control.txt"):
        document = jaxmem.Document.read(books / name, Layout(), name)
        model.tokenizer.fingerprint  # noqa: B018 (loads the tokenizer)
        seconds, sequences = timed(cut_windows, document, model, options, None)
        print(f"windows of {name}: {sequences.data['considered'] / seconds:,.0f}/s")

    documents = [
        jaxmem.Document(name, (books / name).read_text()[:characters])
        for name in ("sotu_2016.txt", "sotu_2022_control.txt")
    ]
    spools = [cut_windows(each, model, options, None).store for each in documents]

    def bare():
        for store in spools:
            list(score_tokens(model.forward("auto"), VerbatimRequest(store, options.decodings)))

    bare()
    with tempfile.TemporaryDirectory() as folder:
        alone, _ = timed(bare)
        whole, census = timed(jaxmem.census, model, *documents, out=f"{folder}/real")
        count = sum(map(len, spools))
        print(f"census of {count} windows, with its report: {alone / whole:.0%} of the bare scorer")

        groups = [
            enlarged(g, 500_000, best) for g, best in zip(census.groups, (0, -50), strict=True)
        ]
        jaxmem.Census(tuple(groups), census.pairs).save(f"{folder}/large")
        seconds, _ = timed(jaxmem.reanalyse, f"{folder}/large", budget=1e6, out=f"{folder}/again")
        print(f"reading, analysing and reporting a million windows: {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds books/")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--characters", type=int, default=3000, help="of each scored document")
    arguments = parser.parse_args()
    model = jaxmem.load(arguments.model)
    print(f"{arguments.model} on {measure.describe_machine()}")
    time_the_rest(model, arguments.data / "books", arguments.characters)


if __name__ == "__main__":
    main()
