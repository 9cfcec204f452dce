"""Verdicts on real text: writing that the model cannot have seen, and licences that it has.

python -m benchmarks.unseen DATA --out FOLDER [--licences /usr/share/common-licenses]

Each document that gets a verdict under guarded rules is listed with its best passage.
"""

import argparse
import gzip
import json
from importlib import resources
from pathlib import Path

import numpy as np

import jaxmem
from jaxmem import Census, Document
from jaxmem.report.census.findings import library_finding, stated_verdict
from jaxmem.report.formatting import aligned
from jaxmem.stats.rates import percent

EXCERPT, STRIDE, TESTED = 3000, 60, 30


def alone(census, controls=None):
    """Each document as if no other had been tested, against the first so many controls."""
    for book, *pool in census.pairs:
        groups = tuple(census.groups[index] for index in (book, *pool[:controls]))
        yield Census(groups, (tuple(range(len(groups))),))


def show(title, censuses, texts):
    rows, found = [["document", "published", "guarded", "above τ"]], []
    for census in censuses:
        guarded, published = (
            census.document(),
            jaxmem.reanalyse(census, rules="published").document(),
        )
        name, before = guarded.book.group.name, percent(published.coverage())
        rows.append([name, before, stated_verdict(guarded.headline), percent(guarded.coverage())])
        if guarded.is_finding:
            best = max(guarded.passages, key=lambda each: each["log_prob"])
            found.append(f"{name}: {texts[name][best['start'] : best['end']][:300]!r}")
    print(title, aligned(rows), *found, "", sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--licences", type=Path, default=Path("/usr/share/common-licenses"))
    arguments = parser.parse_args()

    with gzip.open(arguments.data / "peps" / "since_2022.jsonl.gz") as file:
        peps = {row["id"]: row["text"] for row in map(json.loads, file)}
    written = resources.files("jaxmem").joinpath("data/model-written-licence.txt")
    texts = {name: (arguments.licences / name).read_text() for name in ("Apache-2.0", "GPL-3")}
    texts["refrain"] = (arguments.data / "faults" / "refrain.txt").read_text("utf-8")
    texts["licence"] = written.read_text("utf-8")
    texts |= {name: text[:EXCERPT] for name, text in peps.items()}
    model = jaxmem.load(arguments.model)

    def run(name, data, controls, stride=STRIDE):
        def documents(names):
            return [Document(each, texts[each]) for each in names]

        controls = documents(controls) if isinstance(controls, list) else controls
        out = arguments.out / name
        return jaxmem.census(model, documents(data), controls, stride=stride, out=out)

    show("PEP 790 against PEP 719", [run("790", ["pep-0790"], ["pep-0719"], stride=10)], texts)
    licences = run("licences", ["Apache-2.0", "GPL-3", "refrain"], ["licence"])
    show("Against the model-written licence", alone(licences), texts)

    others = sorted(peps.keys() - {"pep-0790", "pep-0719"})
    tested = sorted(np.random.default_rng(0).choice(others, TESTED, replace=False).tolist())
    pool = run("peps", tested, sorted(peps.keys() - {*tested}))
    print(f"As one census: {library_finding(pool.across())}\n")
    show("Each alone, against the other PEPs", alone(pool), texts)
    show("Against 98 of them, and so by blocks", alone(pool, controls=98), texts)
    show("The refrain against them all", [run("refrain", ["refrain"], pool)], texts)


if __name__ == "__main__":
    main()
