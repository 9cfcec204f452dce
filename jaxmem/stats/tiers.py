"""How far a suffix's predicted score falls short of mattering, in a few coarse tiers.

Tier 0 is predicted to reach the floor. Each further tier falls short by half a margin more.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxmem.core.decoding import Decoding
from jaxmem.stats.census import LOG_10

TIERS_IN_MARGIN = 2
_LAST_TIER = 15


def log_margin(suffix: int, edits: int) -> float:
    """How far a score may exceed its prediction: ten powers of ten for 50 tokens, verbatim.

    With edits it is half that, since the prediction already takes them to cost nothing.
    """
    return (2.5 + 0.15 * suffix) * LOG_10 / (2 if edits else 1)


def suffix_tiers(
    bounds: np.ndarray,
    decodings: Sequence[Decoding],
    log_floors: dict[int, float],
    epsilon: int,
    count: int,
) -> np.ndarray:
    """The tier of a suffix at each of the first `count` tokens, by its most promising measure.

    Args:
        bounds: on the tokens' log-probabilities, with a column for each decoding.
        log_floors: by suffix length, the score above which a window must not be lost.

    >>> bounds, decodings = np.array([[-1.0], [-1], [-20], [-1]]), [Decoding.parse("top_k=40")]
    >>> suffix_tiers(bounds, decodings, {2: -3.0}, epsilon=0, count=3).tolist()
    [0, 6, 6]
    """
    least = np.full(count, math.inf)
    padded = np.pad(bounds, ((0, max(log_floors)), (0, 0)))
    for suffix, log_floor in log_floors.items():
        tokens = np.sort(sliding_window_view(padded, suffix, axis=0)[:count])
        # A greedy score is 1 or 0, so its floor says nothing.
        needed = np.array([0 if each.greedy else log_floor for each in decodings])
        for edits in {0, epsilon}:
            shortfall = (needed - tokens[..., edits:].sum(-1)).min(1)
            least = np.minimum(least, shortfall / log_margin(suffix, edits))
    return np.ceil(least * TIERS_IN_MARGIN).clip(0, _LAST_TIER).astype(np.uint8)


def widen(tiers: np.ndarray, audited: np.ndarray, score: Callable[[np.ndarray], np.ndarray]) -> int:
    """Scores windows until a whole tier beyond the furthest find is clear, and returns that tier.

    `score` takes a mask of windows, and gives a mask of those that are above the floor. The audit
    is drawn only once, so that its interval holds for whichever tiers are left.
    """
    last, scored = TIERS_IN_MARGIN, np.zeros(len(tiers), bool)
    while (chosen := (audited | (tiers <= last)) & ~scored).any():
        last = max(last, int(tiers[score(chosen)].max(initial=0)) + 1)
        scored |= chosen
    return last
