"""What triage lost, from a random sample of the windows that it would have skipped."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

TRIAGE = "triage"  # the column of each window's fate, and the entry that marks a triaged document
KEPT, AUDITED, SKIPPED = FATES = ("kept", "audited", "skipped")  # of a window under triage
STRATUM = "triage_stratum"  # the column that says with which others a rejected window was sampled

# Up to which share of the rejected windows each stratum reaches, nearest misses first, and the
# share of the audit that is spent by then.
_STRATA = ((0.02, 0.25), (0.2, 0.5), (1, 1))


class Audit(NamedTuple):
    """How many of a stratum's windows met each fate."""

    kept: int
    audited: int
    skipped: int
    found: int  # of the audited, those that were worth scoring after all


class Loss(NamedTuple):
    """The audits' totals, and how many skipped windows were worth scoring, with a 95% interval."""

    kept: int
    audited: int
    skipped: int
    found: int
    lost: float
    low: int
    high: int


def draw_audit(
    tiers: np.ndarray, rejected: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A stratified sample of the rejected windows, as a mask, and the stratum of each."""
    audited, strata = np.zeros(len(tiers), bool), np.zeros(len(tiers), np.int8)
    order = rng.permutation(np.flatnonzero(rejected))
    order = order[np.argsort(tiers[order], kind="stable")]
    start = drawn = 0
    for number, (reach, spent) in enumerate(_STRATA):
        if count := int(spent * size) - drawn:
            end = max(math.ceil(reach * len(order)), start + count)
            strata[order[start:end]] = number
            audited[rng.permutation(order[start:end])[:count]] = True
            start, drawn = end, drawn + count
    return audited, strata


def estimate_loss(audits: Iterable[Audit]) -> Loss:
    """Each audited window stands for its share of the rejected ones in its stratum.

    Shares differ between strata, so the interval is the gamma interval for a weighted sum of
    counts (Fay and Feuer). For one stratum that is the exact Poisson interval.

    >>> estimate_loss([Audit(kept=300, audited=200, skipped=2800, found=0)])[-3:]
    (0.0, 0, 55)
    """
    counts = np.array(list(audits), int).reshape(-1, len(Audit._fields))
    kept, audited, skipped, found = map(int, counts.sum(0))
    _, samples, rests, hits = counts[(counts[:, 1] > 0) & (counts[:, 2] > 0)].T
    unsampled = skipped - int(rests.sum())  # exclusions can remove a whole sample
    if not len(samples):
        return Loss(kept, audited, skipped, found, 0.0, 0, unsampled)

    weights = 1 + rests / samples
    total, variance, heaviest = weights @ hits, weights**2 @ hits, weights.max()
    low = _gamma_quantile(total, variance, 0.025) if total else 0
    high = _gamma_quantile(total + heaviest, variance + heaviest**2, 0.975)
    lost, low, high = np.clip(np.array([total, low, high]) - hits.sum(), 0, rests.sum()).tolist()
    return Loss(kept, audited, skipped, found, lost, math.floor(low), int(high) + unsampled)


def _gamma_quantile(mean: float, variance: float, p: float) -> float:
    return special.gammaincinv(mean**2 / variance, p) * variance / mean
