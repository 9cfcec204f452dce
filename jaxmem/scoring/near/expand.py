"""Runs sequences and the branches of their trees through the model, over one cache."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmem.core import hosts
from jaxmem.core.decoding import Decoding
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import place_rows
from jaxmem.scoring.head import target_log_probs
from jaxmem.scoring.near.children import ChildLister
from jaxmem.scoring.near.groups import ranks
from jaxmem.scoring.near.layout import TokenRows
from jaxmem.scoring.near.randomness import draw
from jaxmem.scoring.near.steps import Launched, launch, portions
from jaxmem.scoring.near.tree import Expansion


class RowWork(NamedTuple):
    """Rows to run, and what the head needs to know of each of their tokens."""

    rows: TokenRows
    replicas: np.ndarray  # of the rows
    extras: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Expander:
    """Its methods start steps and do not wait. All hosts call them alike, with the joint demand."""

    forward: Forward
    cache: list[Any]
    lister: ChildLister
    scored: tuple[Decoding, ...]  # under which a sequence's own tokens are scored
    heights: tuple[int, ...]  # that a step may have in each replica, from the greatest
    draw_heights: tuple[int, ...]  # the same, for whole rows of log-probabilities

    def store(self, work: RowWork, keys: np.ndarray) -> None:
        self._launch(work, keys, None)

    def score(self, work: RowWork, keys: np.ndarray) -> Launched:
        def head(readout: Readout, features: jax.Array, targets: jax.Array) -> list[jax.Array]:
            settings = self.scored, self.lister.tiles, self.forward.mesh
            return [target_log_probs(readout, features, targets, *settings)]

        return self._launch(work, keys, head)

    def expand(self, work: RowWork, keys: np.ndarray) -> Launched:
        return self._launch(work, keys, self.lister.children)

    def _launch(self, work: RowWork, keys: np.ndarray, head: Any) -> Launched:
        steps = portions(work.replicas, len(keys), self.heights, self.forward)
        extras = [work.rows.by_row(each) for each in work.extras]
        return launch(self.forward, self.cache, work.rows.step, steps, keys, head, extras)

    def expansions(
        self, work: RowWork, launched: Launched, shares: list[np.ndarray]
    ) -> list[Expansion]:
        """Waits for `expand`, and gives an expansion for each share of its branches."""
        tokens, log_probs = (launched.read(output, work.rows.places) for output in (1, 2))

        def draw_others(own: np.ndarray, parents: np.ndarray, uniforms: np.ndarray) -> Any:
            return self._draw_others(work, launched, tokens, own[parents], uniforms)

        return [
            Expansion(
                tokens[own], log_probs[own].astype(float), functools.partial(draw_others, own)
            )
            for own in shares
        ]

    def _draw_others(
        self,
        work: RowWork,
        launched: Launched,
        listed: np.ndarray,
        parents: np.ndarray,
        uniforms: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Runs the head again, for the branches whose unlisted tokens get drawn."""
        forward, (tokens, log_probs) = self.forward, np.zeros((2, len(parents)))
        branches, of_draw = np.unique(parents, return_inverse=True)
        places = work.rows.places[branches]
        replicas = work.replicas[places // np.shape(work.rows.step.tokens)[1]]
        if not (count := max(hosts.gather(int(ranks(replicas).max(initial=-1)) + 1, "draws"))):
            return tokens, log_probs
        inputs = launched.read(0, places), work.extras[0][branches].astype(np.int32)
        for portion in portions(replicas, count, self.draw_heights, forward):
            placed = place_rows([portion.spread(each) for each in inputs], forward.mesh)
            rows = portion.collect(self.lister.full_rows(forward.readout, *placed))
            rows = rows[:, 0, : forward.vocabulary].astype(float)
            np.put_along_axis(rows, listed[branches[portion.rows], :-1], -np.inf, axis=1)
            here = np.isin(of_draw, portion.rows)
            row = np.searchsorted(portion.rows, of_draw[here])
            tokens[here] = drawn = draw(rows, row, uniforms[here])
            log_probs[here] = rows[row, drawn]
        return tokens, log_probs
