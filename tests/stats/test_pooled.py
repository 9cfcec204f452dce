"""One calibrated rate for several strata."""

import numpy as np
import pytest
from scipy import stats

from jaxmem.stats import conformal_test
from jaxmem.stats.pooled import PooledTest, weighted_sum
from jaxmem.stats.rates import Estimate


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_interval_covers_the_true_rate_at_the_thresholds_found(share):
    """Members score 2 higher, and longer suffixes lower."""
    rng, sizes = np.random.default_rng(0), np.array([(30, 19), (10, 39), (40, 59), (20, 19)])
    shifts, misses = -5 * np.arange(4), []
    for _ in range(200):
        tests = [
            conformal_test(rng.normal(s + 2 * (rng.random(m) < share)), rng.normal(s, size=n), 0.05)
            for s, (m, n) in zip(shifts, sizes, strict=True)
        ]
        cuts = [each.log_threshold for each in tests] - shifts
        truth = share * sizes[:, 0] / 100 @ (stats.norm.sf(cuts - 2) - stats.norm.sf(cuts))
        rate = PooledTest(tests, by_document=False).calibrated_rate
        misses.append([rate.low > truth, rate.high < truth])
    assert np.mean(misses, axis=0).max() <= 0.025


def test_many_small_strata_do_not_hide_what_greedy_decoding_generated():
    """No control is ever generated, yet each level attained is a quarter."""
    candidates = np.where(np.arange(50) < 10, 0, -np.inf)
    tests = [conformal_test(candidates, [-np.inf] * 3, greedy=True)] * 25
    pooled = PooledTest(tests, by_document=False)
    assert pooled.calibrated_rate == pytest.approx(0.2 - 0.25)
    assert pooled.calibrated_rate.high > 0.2 and not pooled.is_finding


@pytest.mark.parametrize(("dependent", "error"), [(False, 0.05), (True, 0.07)])
def test_dependent_errors_add_in_full(dependent, error):
    parts = [Estimate(0.2, 0.14, 0.26), Estimate(0.4, 0.32, 0.48)]
    total = weighted_sum(parts, np.array([0.5, 0.5]), dependent=dependent)
    assert (total.low, total, total.high) == pytest.approx((0.3 - error, 0.3, 0.3 + error))
