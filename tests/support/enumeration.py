"""Every continuation on a tiny vocabulary, with its probability and its distance."""

import functools
import itertools

import jax
import numpy as np
import torch
from rapidfuzz.distance import Hamming, Levenshtein

import jaxmem
from tests import oracle

VOCABULARY, PREFIX, SUFFIX, EPSILON, END = 6, 3, 5, 3, 0
DISTANCES = {"levenshtein": Levenshtein.distance, "hamming": Hamming.distance}
EVERYTHING = np.array(list(itertools.product(range(VOCABULARY), repeat=SUFFIX)))
OPTIONS = {"prefix": PREFIX, "suffix": SUFFIX, "epsilon": EPSILON}


class World:
    def __init__(self, twin, folder):
        self.twin, self.folder = twin, folder
        self.model = jaxmem.load(folder, devices=jax.devices()[:1])
        rng = np.random.default_rng(0)
        self.rows = np.concatenate(
            [
                oracle.likely_rows(twin, rng, 4, PREFIX, SUFFIX),
                rng.integers(0, VOCABULARY, (2, PREFIX + SUFFIX)),
            ]
        )
        self.rows[-1, PREFIX + 1] = END
        self.every = functools.cache(self._every)
        self._logits = [self._every_logit(row[:PREFIX]) for row in self.rows]

    def _every_logit(self, prefix):
        """The last token is no input, so continuations that differ only there share a pass."""
        inputs = EVERYTHING[::VOCABULARY, :-1]
        tokens = torch.tensor(np.hstack([np.tile(prefix, (len(inputs), 1)), inputs]))
        return self.twin(tokens).logits[:, -SUFFIX:].repeat_interleave(VOCABULARY, dim=0)

    def _every(self, index, decoding, distance):
        """The probability and the distance of every continuation."""
        target = self.rows[index, PREFIX:]
        log_probs = oracle.warp(self._logits[index].reshape(-1, VOCABULARY), decoding).numpy()
        log_probs = log_probs[np.arange(EVERYTHING.size), EVERYTHING.ravel()].reshape(-1, SUFFIX)
        ended = ((EVERYTHING == END) & (target != END))[:, :-1].any(1)
        distances = [DISTANCES[distance](each, target.tolist()) for each in EVERYTHING.tolist()]
        return np.exp(log_probs.sum(1)) * ~ended, np.array(distances)

    def truth(self, decoding, distance="levenshtein"):
        """By row and ε."""
        each = (self.every(index, decoding, distance) for index in range(len(self.rows)))
        return np.array([[p[d <= e].sum() for e in range(EPSILON + 1)] for p, d in each])

    def score(self, model=None, **options):
        return jaxmem.score(model or self.model, self.rows, **OPTIONS | options)


def bounds(scores, decoding=None):
    """Score, lower and upper end, each by row and ε."""
    columns = [
        [scores.log_probs(decoding, epsilon=e, bound=b) for e in range(EPSILON + 1)]
        for b in (None, "lower", "upper")
    ]
    return np.exp(columns).swapaxes(1, 2)
