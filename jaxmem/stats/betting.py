"""A lower confidence bound on a mean, from a few estimates whose tails may be of any weight."""

import numpy as np

_STAKES = np.array([0.25, 0.5, 0.75, 0.9, 1])
_SPAN = 50.0  # nats below the largest estimate, under which the bound is taken to be zero
_HALVINGS = 24


def log_lower_end(log_estimates: np.ndarray, error: float = 0.025) -> np.ndarray:
    """log of the μ at which the mean over λ of Π (1 - λ + λ X_i / μ) is 1 / `error`.

    The estimates X_i lie along the last axis. If they are independent, non-negative and unbiased,
    that mean has expectation 1 at the true μ, and Markov's inequality gives the bound.

    >>> round(float(np.exp(log_lower_end(np.log([1.0] * 5)))), 2)
    0.41
    """
    largest = log_estimates.max(-1)
    scale = np.where(largest > -np.inf, largest, 0)
    estimates = np.exp(log_estimates - scale[..., None])[..., None]

    def is_too_low(log_mean: np.ndarray) -> np.ndarray:
        factors = 1 - _STAKES + _STAKES * estimates * np.exp(-log_mean)[..., None, None]
        with np.errstate(divide="ignore"):
            log_wealth = np.logaddexp.reduce(np.log(factors).sum(-2), axis=-1)
        return log_wealth >= np.log(len(_STAKES) / error)

    low = np.full(largest.shape, -_SPAN)
    has_bound = is_too_low(low)
    for halving in range(1, _HALVINGS + 1):
        middle = low + _SPAN / 2**halving
        low = np.where(is_too_low(middle), middle, low)
    return np.where(has_bound, scale + low, -np.inf)
