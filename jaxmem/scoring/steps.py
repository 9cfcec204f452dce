"""Runs a plan's steps on the devices."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxmem.models.forward import Forward
from jaxmem.models.mesh import for_hosts
from jaxmem.scoring.head import target_log_probs
from jaxmem.scoring.pipelining import launch_ahead
from jaxmem.scoring.plan import StepPlan, VerbatimRequest
from jaxmem.scoring.rows import Batch, is_possible
from jaxmem.scoring.scheduler import Scheduler

Scored = tuple[int, np.ndarray]  # a store index, and scores of shape (suffix, columns)

PLAIN, SHORTFALL = -2, -1  # the columns that `gauged` adds


class Steps:
    """Teacher forcing of any of `indices`, always with the same programs.

    Scores have a column for each decoding. In one pass, or if they are `gauged`, two more follow:
    the plain log-probability, by which errors are measured, and `Ranked.shortfall`.
    """

    def __init__(
        self,
        forward: Forward,
        request: VerbatimRequest,
        indices: np.ndarray,
        *,
        gauged: bool = False,
    ):
        self._plan = StepPlan(forward, request, indices)
        self.forward, self._decodings = replace(forward, trims=self._plan.trims), request.decodings
        self._gauged = gauged or forward.precision.is_one_pass
        self._can_exit = request.can_exit

    def run(
        self, indices: np.ndarray, goes_on: Callable[[np.ndarray], bool] | None = None
    ) -> Iterator[Scored]:
        """Yields each row as it ends: by default, at its last token or by early exit."""
        plan, columns = self._plan, len(self._decodings) + 2 * self._gauged
        scheduler = Scheduler(plan, indices, columns, goes_on or self._goes_on)
        cache = self._new_cache()

        def launch(batch: Batch) -> jax.Array:
            return for_hosts(self._launch(batch, cache))

        for batch, scores in launch_ahead(scheduler.next_batch, launch):
            for row in scheduler.record(batch, scores.reshape(-1, batch.shape.keep, columns)):
                yield row.index, row.scores

    def rehearse(self) -> None:
        """Launches an empty step of each usual shape, to give a `DecoderOutline` its programs."""
        cache = self._new_cache()
        for shape in self._plan.usual_shapes():
            self._launch(Batch({}, shape), cache)

    def _new_cache(self) -> list[Any] | None:
        return self.forward.new_cache(self._plan.slots) if self._plan.slots else None

    def _launch(self, batch: Batch, cache: list[Any] | None) -> jax.Array:
        forward, capacity = self.forward, self._plan.capacity
        step, targets = batch.lay_out(forward.replicas, cached=cache is not None)
        features = forward.features(step, cache, batch.shape.seats * batch.shape.keep)
        arrays = forward.readout, features, forward.place(targets.ravel())
        tiles = capacity.head_positions, capacity.cut_positions
        settings = self._decodings, tiles, forward.mesh, self._gauged
        return forward.call(target_log_probs, *arrays, *settings)

    def _goes_on(self, scores: np.ndarray) -> bool:
        return not self._can_exit or is_possible(scores[:, : len(self._decodings)])
