"""Finished censuses from made-up scores, which go through the analysis that real ones do."""

import uuid
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jaxmem import Census, Scores
from jaxmem.results.groups import Group
from jaxmem.stats.census import LOG_10

WINDOW = 440  # characters, of which the second half are the suffix


def document(log10_q, role, *, stride=1000, repetitive=False, **settings):
    """A window at every `stride` characters, with these scores."""
    count, name = len(log10_q), uuid.uuid4().hex
    offset = stride * np.arange(count)
    columns = {
        "id": pa.repeat(name, count),
        "row": np.arange(count),
        "offset": offset,
        "start": offset + WINDOW // 2,
        "end": offset + WINDOW,
        "line": np.arange(count),
        "hash": pa.array(offset).cast(pa.string()),
        "decoding": pa.repeat("top_k=40", count),
        "suffix": np.full(count, 50),
        "repetitive": np.broadcast_to(repetitive, count),
        "copy": np.zeros(count, bool),
        "log_prob": np.multiply(log10_q, LOG_10),
    }
    characters = stride * (count - 1) + max(stride, WINDOW)
    data = {"name": name, "fingerprint": name, "unit": "window", "characters": characters}
    data |= {"dropped": [], "chapters": [], "sampled": False, "considered": count}
    provenance = {"data": data, "settings": {"rules": "guarded", "stride": stride} | settings}
    return Group(role, Scores(pa.table(columns), provenance))


def census(books, controls, **settings):
    """Every book against all the controls. Each is an array of log10 scores."""
    groups = [document(each, "candidate", **settings) for each in books]
    groups += [document(each, "control", **settings) for each in controls]
    pool = range(len(books), len(groups))
    return Census(tuple(groups), tuple((book, *pool) for book in range(len(books))))


@dataclass(frozen=True)
class Books:
    """The best score of each block: zero, or else Gumbel-distributed about its book's level."""

    level: float  # log10
    spread: float = 0  # the standard deviation of that level, between books

    def unseen(self, rng, blocks):
        scores = rng.normal(self.level, self.spread) + rng.gumbel(0, 1.3, blocks)
        return np.where(rng.random(blocks) < 0.3, scores.clip(max=0), -np.inf)

    def memorized(self, rng, blocks, share):
        scores, count = self.unseen(rng, blocks), max(round(share * blocks), 1)
        scores[rng.choice(blocks, count, replace=False)] = rng.uniform(-8, 0, count)
        return scores
