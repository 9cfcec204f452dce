"""Times the parts of a census that are not the model; or triage, with what it loses.

python -m benchmarks.census DATA_FOLDER
python -m benchmarks.census DATA_FOLDER --triage books/sotu_2016.txt --characters 25000
python -m benchmarks.census /usr/share/common-licenses --loss GPL-3 BSD --characters 40000
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxmem.scoring.ranks import rank_tokens

import jaxmem
from benchmarks import measure
from benchmarks.measure import timed
from jaxmem.core.layout import Layout
from jaxmem.core.options import CensusOptions
from jaxmem.results.groups import Group
from jaxmem.scoring.verbatim import score_tokens
from jaxmem.text.chunks import Chunks
from jaxmem.text.windows import cut_windows

RANKS = (40, 100, 200, 400)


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
            list(score_tokens(model.forward("auto"), store, options.decodings))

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


def time_triage(model, documents, stride):
    model.forward("auto")
    cold, _ = timed(jaxmem.census, model, documents[0], stride=stride, triage=True)
    print(f"triage of {documents[0].name} with nothing compiled: {cold:.1f} s")
    for document in documents:
        fast, triaged = timed(jaxmem.census, model, document, stride=stride, triage=True)
        slow, exact = timed(jaxmem.census, model, document, stride=stride)
        ours, true = (each.groups[0].scores.rows()["log_prob"] for each in (triaged, exact))
        skipped, nonzero = ours.is_null().to_numpy(), true.to_numpy() > -np.inf
        np.testing.assert_allclose(ours.drop_null(), true.filter(~skipped), atol=0.02)
        loss = triaged.triage_loss()
        print(
            f"{document.name}: {len(true):,} windows, {loss.kept / len(true):.1%} kept; "
            f"exact {slow:.1f} s, triage {fast:.1f} s: {slow / fast:.1f}x. "
            f"Lost {(skipped & nonzero).sum()} of {nonzero.sum()} above zero; "
            f"the audit said {loss.low} to {loss.high}"
        )


def measure_loss(model, documents, stride):
    """Scores every window once, and counts what each choice of the rank would keep and lose."""
    forward, options, every = model.forward("auto"), CensusOptions(stride=stride), []

    def show(name, worst, nonzero):
        choices = (
            f"R={rank} keeps {np.mean(worst <= rank):.0%}, loses {(nonzero & (worst > rank)).sum()}"
            for rank in RANKS
        )
        print(f"{name}: {nonzero.sum()} of {len(worst)} above zero", *choices, sep="; ", flush=True)

    for document in documents:
        windows = cut_windows(document, model, options, None)
        chunks = Chunks(document, model, options)
        indices = np.arange(len(chunks.rows))
        ranks = dict(rank_tokens(forward, chunks.rows, chunks.targets, indices))
        worst = chunks.worst(np.stack(list(ranks.values())), windows, min(options.suffix))
        scores = dict(score_tokens(forward, windows.store, options.decodings))
        every.append((worst, np.array([scores[i][:, 0].sum() > -np.inf for i in windows.indices])))
        show(document.name, *every[-1])
    show("all", *map(np.concatenate, zip(*every, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds books/")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--characters", type=int, default=3000, help="of each scored document")
    parser.add_argument("--triage", nargs="+", help="times triage on these files of the folder")
    parser.add_argument("--loss", nargs="+", help="finds what each rank would lose of these")
    parser.add_argument("--stride", type=int, default=10, help="for --triage and --loss")
    arguments = parser.parse_args()
    model = jaxmem.load(arguments.model)
    print(f"{arguments.model} on {measure.describe_machine()}")

    if names := arguments.triage or arguments.loss:
        texts = ((arguments.data / name).read_text()[: arguments.characters] for name in names)
        run = time_triage if arguments.triage else measure_loss
        run(model, list(map(jaxmem.Document, names, texts)), arguments.stride)
    else:
        time_the_rest(model, arguments.data / "books", arguments.characters)


if __name__ == "__main__":
    main()
