"""Trains a small Flax model with Optax, and plots how much it has memorized against the steps.

python -m examples.watch_training memorization.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import jaxmem
from examples.own_model import CONTEXT, Transformer, licence_halves, new_network, train_step

LINES = {
    "calibrated_rate": "trained on: shown to be memorized (calibrated)",
    "greedy_rate": "trained on: extracted greedily",
    "rate": "trained on: extracted in 100 queries",
    "control_rate": "held out: extracted in 100 queries",
}


def train_and_watch(steps=36, every=3):
    tokenizer, seen, unseen = licence_halves()
    rows = np.array([tokenizer.encode(text).ids[:CONTEXT] for text in seen])
    network, optimizer = new_network()

    model = jaxmem.wrap(Transformer.__call__, network, tokenizer, context=CONTEXT)
    probe = jaxmem.Probe(model, seen, unseen, prefix=16, suffix=16, budget=100, alpha=0.05)

    history = {}
    for step in range(steps + 1):
        if step % every == 0:
            history[step] = probe(network)
        train_step(network, optimizer, rows)
    return history


def plot(history):
    figure = Figure((7, 4), dpi=150, layout="constrained")
    ax = figure.add_subplot(xlabel="step", ylabel="share of the passages")
    for key, label in LINES.items():
        ax.plot(list(history), [figures[key] for figures in history.values()], ".-", label=label)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(frameon=False, loc="outside lower center", ncols=2, fontsize=9)
    return figure


def main(file="memorization.png"):
    history = train_and_watch()
    for step, figures in list(history.items())[::4]:
        print(f"step {step}: {figures['rate']:.0%} extracted, AUC {figures['auc']:.2f}")
    plot(history).savefig(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
