"""jaxmem's own scorer on a `Card`. A row's tokens say what the head is to answer."""

import contextlib
import functools
from unittest import mock

import jax
import numpy as np
from jax.sharding import NamedSharding

from benchmarks import survival
from benchmarks.roofline.card import Card, bytes_on_one
from benchmarks.shapes import architecture_of, stored_type
from jaxmem.core.decoding import GREEDY, Decoding
from jaxmem.models import forward as programs
from jaxmem.models import sizing
from jaxmem.models.decoder import Decoder
from jaxmem.models.mesh import held, rows_and_shards
from jaxmem.models.precision import Precision
from jaxmem.scoring import steps
from jaxmem.scoring.one_pass import vet_precision
from jaxmem.scoring.plan import Request
from jaxmem.scoring.verbatim import score_tokens
from jaxmem.text.store import Split, TokenStore

DECODINGS = (Decoding.parse("top_k=40"), GREEDY)
FAILING_ERROR = 0.1  # in a token's log-probability: ten times what the trial allows
_MEAN_SHORTFALL = 1.5  # in logits, of a token outside the top 40
_IDS_PER_LOGIT = 100  # a suffix token's id is its shortfall, in these units


def enron_like(count):
    """Rows of 50 + 50 tokens. After a miss, a row lives on as if it had just begun."""
    rng, store = np.random.default_rng(0), TokenStore()
    misses = survival.lengths(rng, (count, 50)).cumsum(1) + np.arange(50)
    rows = np.hstack([rng.integers(0, 2000, (count, 50)), np.zeros((count, 50), int)])
    for row, places in zip(rows, misses, strict=True):
        places = places[places < 50]
        row[50 + places] = np.ceil(_IDS_PER_LOGIT * rng.exponential(_MEAN_SHORTFALL, len(places)))
        store.add(Split(row, 50))
    return store


class Simulation:
    """A model of which one pass gets each token's log-probability wrong by `error`."""

    def __init__(self, name, error=0.0, gigabytes=80, shards=1):
        self.card, self._error = Card(shards), error
        self.limit = int(0.75 * gigabytes * 1e9)  # what JAX takes of a card
        self._decoder = decoder = Decoder(architecture_of(name))
        for weight in decoder.weights().values():
            weight.set_value(held(weight, stored_type(name), self.card.mesh))
        self._weights, self._cache = bytes_on_one(decoder.arrays()), 0

    @property
    def peak(self):
        return self._weights + self._cache + self.card.passing

    def forward(self, precision="auto"):
        resolved, vocabulary = Precision.resolve(precision, "gpu"), self._decoder.head.vocabulary
        forward = programs.DecoderForward(self.card.mesh, resolved, vocabulary, self._decoder)
        return forward.prepared()

    def score(self, store, precision="auto"):
        """As a run does, trial and all. Returns the arithmetic that it chose."""
        with self.running():
            forward = self.forward(precision)
            if precision == "auto":
                forward = vet_precision(forward, Request(store, DECODINGS), store.lengths)
            assert len(list(score_tokens(forward, store, DECODINGS))) == len(store)
        return forward

    @contextlib.contextmanager
    def running(self):
        run = self.card.run
        in_forward = {
            "embed": functools.partial(run, programs.embed),
            "apply_block": functools.partial(run, programs.apply_block),
            "apply_last_block": functools.partial(run, programs.apply_last_block),
            "cast_matrices": functools.partial(self._cast, programs.cast_matrices),
            "new_pools": self._new_pools,
            "place_rows": lambda rows, mesh: rows,
        }
        in_steps = {
            "target_log_probs": functools.partial(self._head, steps.target_log_probs),
            "place_rows": lambda rows, mesh: rows,
            "for_hosts": lambda array: array,
        }
        with (
            mock.patch.multiple(programs, **in_forward),
            mock.patch.multiple(steps, **in_steps),
            mock.patch.object(sizing, "_free_on", lambda _: self.limit - self._weights),
        ):
            yield

    def _cast(self, cast, decoder, dtype):
        passing, converted = self.card.passing, self.card.run(cast, decoder, dtype)
        self._weights, self.card.passing = self._weights + bytes_on_one(converted), passing
        return converted

    def _new_pools(self, slots, slot, mesh):
        sharding = NamedSharding(mesh, rows_and_shards(mesh))
        pools = [jax.ShapeDtypeStruct((slots, *x.shape), x.dtype, sharding=sharding) for x in slot]
        self._cache = max(self._cache, 2 * bytes_on_one(pools))  # keys, and values
        return pools

    def _head(self, head, readout, features, targets, decodings, tiles, mesh, gauged):
        arguments = readout, features, targets, decodings, tiles, mesh, gauged
        self.card.run(head, *arguments, heading="head")
        columns = [np.where(targets > 0, -np.inf, -1.0)] * len(decodings)
        if gauged:
            error = self._error * readout.precision.is_one_pass
            columns += [np.full(len(targets), error - 1), targets / _IDS_PER_LOGIT]
        return np.column_stack(columns)
