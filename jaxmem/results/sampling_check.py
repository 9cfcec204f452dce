"""The result of `jaxmem.check_sampling`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmem.results.result import Shown
from jaxmem.stats import extraction
from jaxmem.stats.rates import Rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_TRIALS = 20


@dataclass(frozen=True, repr=False, eq=False)
class SamplingCheck(Shown):
    """Each sequence's score, and how many of `samples` draws were its suffix."""

    kind = "sampling"
    ids: list[str]
    log_probs: np.ndarray
    hits: np.ndarray
    samples: int
    seed: int

    @property
    def points(self) -> list[dict[str, Any]]:
        """For several n: the chance p that theory gives, and the share of trials that saw a hit.

        Draws are exchangeable, so dealing them into trials of n at random is as good as drawing
        each trial on its own.
        """
        rng, points = np.random.default_rng(self.seed), []
        for name, log_q, hits in zip(self.ids, self.log_probs, self.hits, strict=True):
            needed = np.array([extraction.log10_queries(log_q, p) for p in np.arange(0.1, 1, 0.1)])
            affordable = needed[needed <= np.log10(self.samples / _LEAST_TRIALS)]
            for n in np.unique(np.ceil(10**affordable)).astype(int).tolist():
                trials = (rng.permutation(self.samples) < hits)[: self.samples // n * n]
                theory = float(extraction.extraction_probability(log_q, n))
                observed = Rate.of(trials.reshape(-1, n).any(1))
                points.append({"id": name, "n": n, "theory": theory, "observed": observed})
        return points

    def plot(self) -> "Figure":
        """Theory against sampling."""
        return self._report("plots").theory_against_sampling(self.points)
