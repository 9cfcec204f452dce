"""jaxmem's own scorer on a `Card`. A row's tokens say what the head is to answer."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import numpy as np

from benchmarks import survival
from benchmarks.roofline.card import Card
from benchmarks.shapes import architecture_of, stored_type
from jaxmem.core.decoding import GREEDY, Decoding
from jaxmem.models import sizing
from jaxmem.models.forward import apply_block, apply_last_block, cast_matrices, embed
from jaxmem.models.outline import DecoderOutline, bytes_on_one
from jaxmem.models.precision import Precision
from jaxmem.scoring import predictions, steps
from jaxmem.scoring.one_pass import vet_precision
from jaxmem.scoring.plan import VerbatimRequest
from jaxmem.scoring.verbatim import score_tokens
from jaxmem.text.store import Split, TokenStore

DECODINGS = (Decoding.parse("top_k=40"), GREEDY)
FAILING_ERROR = 0.1  # in a token's log-probability: about the worst of Pythia-410m and 1.4B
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


@dataclass(frozen=True)
class _Priced(DecoderOutline):
    card: Card = None

    def lower(self, program, *arguments):
        lowered = super().lower(program, *arguments)
        is_head = program not in (embed, apply_block, apply_last_block, cast_matrices)
        self.card.run(lowered, "head" if is_head else None, is_kept=program is cast_matrices)
        return lowered

    def new_cache(self, slots):
        cache = super().new_cache(slots)
        self.card.make_cache(bytes_on_one(cache), from_host=bytes_on_one(cache[0][0]))
        return cache


class Simulation:
    """A model of which one pass gets each token's log-probability wrong by `error`."""

    def __init__(self, name, error=0.0, gigabytes=80, shards=1):
        self.card, self._name, self._error = Card(shards), name, error
        self.limit = int(0.75 * gigabytes * 1e9)  # what JAX takes of a card

    def score(self, store, precision="auto"):
        """As a run does, trial and all."""
        request = VerbatimRequest(store, DECODINGS)
        with self.forward(precision) as forward:
            if precision == "auto":
                forward = vet_precision(forward, request)
            assert len(list(score_tokens(forward, request))) == len(store)

    def triage(self, tokens):
        """The one pass that predicts the scores of a document's windows."""
        size, targets = 513, 414  # of a chunk, for windows of 50 + 50 tokens
        rows = np.zeros((-(-tokens // targets), size), np.int32)
        with (
            self.forward("auto") as forward,
            mock.patch.object(predictions, "for_hosts", lambda x: np.zeros(x.shape)),
        ):
            list(
                predictions.predict_tokens(forward, rows, targets, DECODINGS, np.arange(len(rows)))
            )

    @contextlib.contextmanager
    def forward(self, precision):
        precision, launch = Precision.resolve(precision, "gpu"), steps.Steps._launch
        sizes = architecture_of(self._name), stored_type(self._name)
        outline = DecoderOutline.of(*sizes, self.card.mesh, precision)

        def answer(scorer, batch, cache):
            columns = launch(scorer, batch, cache).shape[1]
            targets = batch.lay_out(1, cached=False)[1].ravel()
            plain = np.full(len(targets), self._error * scorer.forward.precision.is_one_pass)
            scores = [np.where(targets > 0, -np.inf, 0)] * len(DECODINGS)
            return np.column_stack([*scores, plain, targets / _IDS_PER_LOGIT])[:, :columns]

        with (
            mock.patch.object(sizing, "_free_on", lambda _: self.limit),
            mock.patch.object(steps.Steps, "_launch", answer),
            mock.patch.object(steps, "for_hosts", np.asarray),
        ):
            forward = _Priced(**vars(outline), card=self.card).prepared()
            self.card.weights = forward.weight_bytes
            yield forward
