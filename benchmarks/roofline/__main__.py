"""Modelled speed on an H100, from XLA's real GPU compiler. It needs no GPU, and measures nothing.

pip install '.[roofline]'
python -m benchmarks.roofline
python -m benchmarks.roofline --models Llama-3.1-70B --shards=4
python -m benchmarks.roofline --models Pythia-6.9B --gigabytes=24

The real scheduler scores rows that survive as Enron emails do, trial included. Each step is
compiled for the card, and each kernel is priced by its bytes or its arithmetic. Compilation and the
host's time are left out. A replica of several cards is set against a peer that loses nothing to
being split.
"""

import argparse

from benchmarks.roofline import peer
from benchmarks.roofline.simulation import FAILING_ERROR, Simulation, enron_like
from benchmarks.shapes import CONFIGS, architecture_of

_WORK = ("products", "attention", "memory", "head", "links")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_book(name, characters, gigabytes, cards):
    """A window at every tenth character, and a token for every four."""
    exact, triage = (Simulation(name, 0, gigabytes, cards) for _ in range(2))
    exact.score(enron_like(characters // 10))
    triage.triage(characters // 4)
    whole, screen = exact.card.seconds.total(), triage.card.seconds.total()
    print(f"{name}, {characters:,} characters: exact {whole:.0f} s; triage's pass {screen:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = ["Pythia-1.4B", "Llama-3.1-8B", "Pythia-12B"]
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=shapes)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--gigabytes", type=int, default=80, help="of one card; JAX takes 3/4")
    parser.add_argument("--book", type=int, help="also the census of so many characters")
    arguments = parser.parse_args()

    store, cards = enron_like(arguments.rows), arguments.shards
    print(f"Modelled, for {len(store):,} rows on {cards} × {arguments.gigabytes} GB\n")
    headings = ["model", "one pass", "sequences a second", "the peer's", "ratio"]
    headings += [*_WORK, "peak memory", "programs"]
    print_row(*headings)
    print_row(*["---"] * len(headings))
    cases = {"is accurate": ("auto", 0), "screens": ("auto", FAILING_ERROR), "unused": ("split", 0)}
    for name in arguments.models:
        theirs = cards / peer.seconds_per_row(architecture_of(name))
        for case, (precision, error) in cases.items():
            simulation = Simulation(name, error, arguments.gigabytes, cards)
            simulation.score(store, precision)
            seconds = simulation.card.seconds
            ours = len(store) / seconds.total()
            shares = (f"{seconds[work] / seconds.total():.0%}" for work in _WORK)
            memory = f"{simulation.card.peak / 1e9:.1f} of {simulation.limit / 1e9:.0f} GB"
            rates = f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x"
            print_row(name, case, *rates, *shares, memory, len(simulation.card.programs))
    for name in arguments.models if arguments.book else ():
        print_book(name, arguments.book, arguments.gigabytes, cards)


if __name__ == "__main__":
    main()
