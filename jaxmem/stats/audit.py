"""What triage lost, from a random sample of the windows that it would have skipped."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

TRIAGE = "triage"  # the column of each window's fate, and the entry that marks a triaged document
KEPT, AUDITED, SKIPPED = FATES = ("kept", "audited", "skipped")  # of a window under triage


class Audit(NamedTuple):
    """How many of a document's windows met each fate."""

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


def estimate_loss(audits: Iterable[Audit]) -> Loss:
    """Each audited window stands for its share of those that its document's triage rejected.

    Shares differ between documents, so the interval is the gamma interval for a weighted sum of
    counts (Fay and Feuer). For one document that is the exact Poisson interval.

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
