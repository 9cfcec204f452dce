"""When one 16-bit pass will do, and how it screens rows for two passes where it will not.

Most rows miss the cut by far more than one pass's error, and are zero however they are computed.
Only the others need confirming. The margin follows the worst error seen on any confirmed row.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from jaxmem.core.decoding import STANDARDISED
from jaxmem.models.forward import Forward, Screen
from jaxmem.models.precision import Precision
from jaxmem.scoring.plan import VerbatimRequest
from jaxmem.scoring.steps import PLAIN, SHORTFALL, Scored, Steps

AnyForward = TypeVar("AnyForward", bound=Forward)

_TRIAL_ROWS = 32
_TOKEN_ERROR, _SUFFIX_ERROR = 0.01, 0.03  # half and a third of what the accuracy contract allows
_SAFETY = 2  # the margin, in multiples of the worst error
_MOST_CONFIRMED = 0.25  # of the rows; with more, two passes with early exit are quicker
_ROUND = 2048  # rows of each replica whose zeros are held back until the margin has been checked


def before_trial(forward: AnyForward, request: VerbatimRequest) -> AnyForward:
    """A run no larger than its trial would be takes two passes at once."""
    if forward.precision.is_one_pass and len(request.store) <= _TRIAL_ROWS:
        return replace(forward, precision=Precision.SPLIT)
    return forward


def trial_steps(forward: Forward, request: VerbatimRequest) -> tuple[Steps, Steps]:
    """One pass and two, with the programs that the run itself will use."""
    split, everything = replace(forward, precision=Precision.SPLIT), np.arange(len(request.store))
    return Steps(forward, request, everything), _confirming(split, request, everything)


def vet_precision(forward: Forward, request: VerbatimRequest) -> Forward:
    """Tries one pass against two, on a spread of the run's own rows, and keeps what is accurate."""
    one_pass, two_passes = trial_steps(forward, request)
    rows = np.linspace(0, len(request.store) - 1, _TRIAL_ROWS, dtype=int)
    rough, exact = dict(one_pass.run(rows, lambda _: True)), dict(two_passes.run(rows))

    # A row that overflows has no errors to count, since it is scored again.
    errors = [_errors(rough[row], exact[row]) for row in rows]
    worst = max(abs(each).max(initial=0) for each in errors)
    drift = max(abs(each[-50:].sum()) for each in errors)
    overflowed = np.mean([np.isnan(rough[row]).any() for row in rows])
    standardised = max(_standardised_error(rough[row], exact[row], request) for row in rows)
    is_accurate = max(worst, standardised) <= _TOKEN_ERROR and drift <= _SUFFIX_ERROR
    if is_accurate and overflowed <= _MOST_CONFIRMED:
        return forward
    screen = Screen(forward.precision, _SAFETY * float(worst))
    doubtful = np.mean(_shortfalls(rough, request) <= screen.margin)
    pays = request.can_exit and doubtful <= _MOST_CONFIRMED
    return replace(forward, precision=Precision.SPLIT, screen=screen if pays else None)


def score_screened(
    forward: Forward, screen: Screen, request: VerbatimRequest, indices: np.ndarray
) -> Iterator[Scored]:
    """Every non-zero score is from `forward`. It may stop early, if the screen no longer pays."""
    confirming, decodings = _confirming(forward, request, indices), len(request.decodings)
    screening = Steps(replace(forward, precision=screen.precision), request, indices)
    screened = screening.run(indices, lambda scores: _shortfall(scores) <= screen.margin)

    while held := dict(itertools.islice(screened, _ROUND * forward.replicas)):
        rows = np.array(list(held))
        shortfalls = _shortfalls(held, request)
        # The nearest misses are confirmed too, so that the margin is checked in every round.
        doubtful = shortfalls <= max(screen.margin, np.sort(shortfalls)[:_TRIAL_ROWS][-1])
        confirmed = np.zeros(len(rows), bool)
        while (wanted := doubtful & ~confirmed).any():
            for index, exact in confirming.run(rows[wanted]):
                rough = held.pop(index)
                error = float(abs(_errors(rough, exact)).max(initial=0))
                screen.margin = max(screen.margin, _SAFETY * error)
                yield index, exact[-len(rough) :, :decodings]
            confirmed, doubtful = confirmed | wanted, shortfalls <= screen.margin
        yield from ((index, rough[:, :decodings]) for index, rough in held.items())
        if doubtful.mean() > _MOST_CONFIRMED:
            return


def _confirming(forward: Forward, request: VerbatimRequest, indices: np.ndarray) -> Steps:
    """Whole rows, which need no cache and one shape, in steps that fit beside the screen's."""
    smaller = replace(forward, halvings=forward.halvings + 1)
    return Steps(smaller, replace(request, every_token=True), indices, gauged=True)


def _errors(rough: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """In the log-probability of each token that one pass reached."""
    reached = np.isfinite(rough[:, PLAIN])
    return np.nan_to_num(rough[reached, PLAIN] - exact[-len(rough) :][reached, PLAIN])


def _standardised_error(rough: np.ndarray, exact: np.ndarray, request: VerbatimRequest) -> float:
    """Division by a small σ enlarges an error. It counts in proportion, for a score beyond ±1."""
    if STANDARDISED not in request.decodings:
        return 0
    column = request.decodings.index(STANDARDISED)
    found, wanted = rough[:, column], exact[-len(rough) :, column]
    both = np.isfinite(found) & np.isfinite(wanted)
    return float((abs(found[both] - wanted[both]) / abs(wanted[both]).clip(min=1)).max(initial=0))


def _shortfalls(scored: dict[int, np.ndarray], request: VerbatimRequest) -> np.ndarray:
    shortest = request.store.lengths if request.shortest is None else request.shortest
    return np.array([_shortfall(scores, shortest[row]) for row, scores in scored.items()])


def _shortfall(scores: np.ndarray, tokens: int | None = None) -> float:
    """By how much the first tokens miss the cut, at least. After an overflow, nothing is known."""
    return 0 if np.isnan(scores).any() else float(scores[:tokens, SHORTFALL].max())
