"""Times planting and the search against plain PyTorch, in float32, on the same work.

python -m benchmarks.gradients DATA_FOLDER --model=EleutherAI/pythia-70m
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import torch
from torch.nn.functional import cross_entropy

import jaxmem
from benchmarks import measure, peer
from benchmarks.measure import timed
from jaxmem.search.descent import descend
from jaxmem.search.prompts import ordinary_tokens
from jaxmem.search.target import CHOICES, DeviceObjective
from jaxmem.text.store import Split
from jaxmem.training.update import State, Updater

RATE = 1e-5


def compare_updates(model, twin, batches):
    """The first update compiles or allocates, so it is timed apart. The others alternate."""
    _, size, length = batches.shape
    update, state = (
        Updater(model.architecture, model.mesh, size),
        State.of(model.decoder, model.mesh),
    )
    optimizer = torch.optim.Adam(twin.requires_grad_().parameters(), RATE, fused=True)

    def ours(batch):
        nonlocal state
        state, loss = update(state, [Split(row, 1) for row in batch], length - 1, RATE)
        jax.block_until_ready(state)
        return float(loss)

    def theirs(batch):
        tokens = torch.as_tensor(batch)
        logits = twin(tokens[:, :-1], use_cache=False).logits
        loss = cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    seconds, losses = np.transpose([[timed(f, batch) for f in (ours, theirs)] for batch in batches])
    targets = size * (length - 1)
    rates = targets / np.median(seconds[:, 1:], axis=1)
    layers = sum(x.size for x in jax.tree.leaves(model.decoder.blocks) if x.ndim == 2)
    flops = 6 * (layers + model.decoder.head.output.weight.size) * rates[0]
    print(
        f"  updates of {size} × {length} tokens: {rates[0]:.0f} tokens/s, PyTorch {rates[1]:.0f}: "
        f"{rates[0] / rates[1]:.2f}x; {flops / 1e9:.0f} GFLOP/s; the first took "
        f"{seconds[0, 0]:.1f} s; losses differ by at most {np.ptp(losses, axis=0).max():.4f}"
    )
    np.testing.assert_allclose(*losses, atol=0.02)


class TorchTarget:
    """The objective of `jaxmem.search.target`, with logits for the suffix alone."""

    def __init__(self, twin, suffix, allowed, batch):
        self.twin, self.batch = twin, batch
        self.suffix, self.allowed = torch.as_tensor(suffix), torch.as_tensor(allowed).long()
        self.table = twin.get_input_embeddings().weight

    def _losses(self, prompts):
        suffixes = self.suffix.expand(len(prompts), -1)
        inputs = torch.cat([prompts, self.table[suffixes[:, :-1]]], 1)
        features = self.twin.base_model(inputs_embeds=inputs, use_cache=False).last_hidden_state
        # Flat, because logits_to_keep would give a frozen head one small product for each row.
        logits = self.twin.get_output_embeddings()(features[:, -len(self.suffix) :].flatten(0, 1))
        losses = cross_entropy(logits, suffixes.flatten(), reduction="none")
        return losses.view_as(suffixes), logits.unflatten(0, suffixes.shape)

    @torch.no_grad()
    def evaluate(self, prompts):
        sums, successes = [], []
        for some in torch.as_tensor(prompts).split(self.batch):
            losses, logits = self._losses(self.table[some])
            chosen = logits[:, torch.arange(len(self.suffix)), self.suffix]
            sums.append(losses.sum(-1))
            successes.append((chosen >= logits.amax(-1)).all(-1))
        return np.concatenate(sums), np.concatenate(successes)

    def substitutes(self, prompt):
        embedded = self.table[torch.as_tensor(prompt)].requires_grad_()
        (gradient,) = torch.autograd.grad(self._losses(embedded[None])[0].sum(), embedded)
        best = (gradient @ self.table.T)[:, self.allowed].topk(CHOICES, largest=False).indices
        return self.allowed[best].sort().values.numpy()


def compare_searches(model, twin, suffix, length, width, steps, peer_batches):
    """Both take the same descent from the same seed."""
    allowed, no_lead = ordinary_tokens(model), np.zeros(0, np.int32)
    ours = DeviceObjective(
        model.forward("float32"), no_lead, suffix, allowed, length, len(suffix), width
    )

    def search(objective, steps):
        rng = np.random.default_rng(0)
        return timed(list, descend(objective, allowed, range(1, length + 1), steps, width, rng))[0]

    peers = [TorchTarget(twin.requires_grad_(False), suffix, allowed, n) for n in peer_batches]
    first, _ = search(ours, 1), search(peers[0], 1)
    theirs = min(peers, key=lambda each: search(each, 1))
    prompts = np.random.default_rng(1).choice(allowed, (4, length))
    np.testing.assert_allclose(ours.evaluate(prompts)[0], theirs.evaluate(prompts)[0], atol=0.05)
    seconds = np.min([[search(each, steps) for each in (ours, theirs)] for _ in range(2)], axis=0)
    print(
        f"  search, {width} prompts of {length} for {len(suffix)} tokens: "
        f"{seconds[0] / steps:.2f} s a step, PyTorch {seconds[1] / steps:.2f} at batch "
        f"{theirs.batch}: {seconds[1] / seconds[0]:.2f}x; the first took {first:.1f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds books/pride_and_prejudice.txt")
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--steps", type=int, default=3, help="of the search")
    parser.add_argument("--updates", type=int, default=7)
    parser.add_argument("--peer_batches", type=int, nargs="+", default=[12, 32, 128])
    arguments = parser.parse_args()

    torch.set_flush_denormal(True)  # as XLA does
    model, twin = jaxmem.load(arguments.model), peer.load(arguments.model, tuned=False)
    rates = measure.matmul_rates(model.architecture.layers[0])
    print(f"{arguments.model} on {measure.describe_machine()}")
    print(
        "  matmul:", ", ".join(f"{name} {rate / 1e9:.0f} GFLOP/s" for name, rate in rates.items())
    )
    book = (arguments.data / "books" / "pride_and_prejudice.txt").read_text("utf-8")
    rows = measure.text_rows(book[:50_000], model, 8 * (arguments.updates + 1))
    compare_searches(model, twin, rows[0, :12], 10, 128, arguments.steps, arguments.peer_batches)
    compare_updates(model, twin, rows.reshape(-1, 8, 100))  # last, since it changes the peer


if __name__ == "__main__":
    main()
