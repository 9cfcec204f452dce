"""The plan and the scheduler alone, with a cache that holds each token's whole past."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from jaxmem.core.decoding import GREEDY
from jaxmem.models.cache import NOWHERE
from jaxmem.scoring import shapes
from jaxmem.scoring.pipelining import launch_ahead
from jaxmem.scoring.plan import StepPlan, VerbatimRequest
from jaxmem.scoring.rows import is_possible
from jaxmem.scoring.scheduler import Scheduler
from jaxmem.text.store import Split, TokenStore

IMPOSSIBLE = 0  # a token


def random_store(rng):
    headers = [rng.integers(1, 9, rng.choice([0, 20, 90])) for _ in range(3)]
    store, longest, hazard = TokenStore(), rng.choice([3, 60, 400]), rng.choice([0, 0.02, 0.3])
    for _ in range(rng.integers(1, 60)):
        own = rng.integers(1, 9, rng.integers(1, longest))
        prefix, count = np.append(headers[rng.integers(3)], own), rng.integers(1, 60)
        suffix = rng.integers(1, 9, count) * (rng.random(count) >= hazard)
        store.add(Split(np.append(prefix, suffix), len(prefix)))
    return store


def run_step(batch, replicas, caches):
    """A target's score is the sum of each token that it sees, times its position from 1."""
    step, targets = batch.lay_out(replicas, cached=caches.size > 0)
    keys = step.tokens * (step.positions + 1)
    replica = np.arange(len(keys))[:, None] // batch.shape.height
    if step.write is not None:
        rows, columns = np.nonzero(step.write != NOWHERE)
        caches[replica[rows, 0], step.write[rows, columns]] = keys[rows, columns]
    if step.read is not None:
        keys = caches[replica, step.read]
    seen = step.key_positions[:, None] <= step.positions[..., None]
    if step.ancestors is not None:
        seen &= step.ancestors
    sums = (seen[:, -targets.shape[1] :] * keys[:, None]).sum(-1)
    return np.where(targets == IMPOSSIBLE, -np.inf, sums).reshape(-1, batch.shape.keep, 1)


@pytest.mark.parametrize("seed", range(120))
def test_every_row_ends_once_having_seen_just_its_own_past(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    store, replicas = random_store(rng), int(rng.choice([1, 1, 3]))
    sizes = {"cache_bytes": rng.choice([1, 3000, 10**5]), "shape_flops": 10 ** rng.integers(4, 8)}
    capacity = dataclasses.replace(shapes._CPU, cache_byte_flops=100, **sizes)
    monkeypatch.setattr(shapes.Capacity, "of", lambda forward: capacity)
    monkeypatch.setattr("jaxmem.scoring.plan._LONGEST_START", 30 if seed % 2 else 2048)
    forward = SimpleNamespace(replicas=replicas, halvings=0, slot_bytes=1, token_flops=10**4)
    forward.fixed_bytes, forward.can_pack, forward.last_block_flops = None, True, 0
    request = VerbatimRequest(store, (GREEDY,), False, seed % 5 > 0, rng.choice([None, None, 1, 7]))
    plan = StepPlan(forward, request, np.arange(len(store)))

    scheduler = Scheduler(plan, np.arange(len(store)), 1, is_possible)
    caches, ended = np.zeros((replicas, plan.slots), int), []
    for batch, scores in launch_ahead(
        scheduler.next_batch, lambda b: run_step(b, replicas, caches)
    ):
        ended += scheduler.record(batch, scores)
    assert sorted(row.index for row in ended) == list(range(len(store)))
    for row in ended:
        tokens, prefix = store[row.index]
        expected = (tokens * np.arange(1, len(tokens) + 1)).cumsum()[prefix - 1 : -1]
        possible = np.cumprod(tokens[prefix:] != IMPOSSIBLE).sum()
        assert list(row.scores[:possible, 0]) == list(expected[:possible])
        assert possible == len(expected) or row.scores[possible, 0] == -np.inf
