import math
import pickle
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import stats

from jaxmem import JaxmemError, Rate
from jaxmem.report.formatting import power_of_ten
from jaxmem.stats import extraction


def test_worked_numbers():
    assert 10 ** extraction.log10_queries(math.log(1e-21), 0.95) == pytest.approx(2.9957e21, 1e-4)
    assert math.exp(extraction.least_log_prob(1e5, 0.95)) == pytest.approx(2.9957e-5, 1e-4)
    assert extraction.extraction_probability(math.log(1e-21), 3e21) == pytest.approx(0.95, 1e-3)
    assert list(extraction.is_extractable([0, -1e-12], n=1e300, p=1)) == [True, False]


def test_zero_differs_from_a_probability_below_the_smallest_float():
    log_q = [-400 * math.log(10), -math.inf]
    expected = [400 + math.log10(-math.log(0.05)), math.inf]
    assert extraction.log10_queries(log_q, 0.95) == pytest.approx(expected)
    assert extraction.max_rate(log_q) == 0.5


def test_queries_match_decimal_arithmetic():
    rng = np.random.default_rng(0)
    for log_q, p in zip(-(10 ** rng.uniform(-3, 2.5, 100)), rng.uniform(size=100), strict=True):
        with localcontext(prec=200):
            n = (1 - Decimal(p)).ln() / (1 - Decimal(log_q).exp()).ln()
        assert extraction.log10_queries(log_q, p) == pytest.approx(
            float(max(n, Decimal(1)).log10())
        )


def test_the_boundary_is_extractable():
    for q in (0.1, 0.3, 0.5, 0.9):
        assert extraction.rate([math.log(q)], n=1, p=q) == 1
    assert extraction.rate([math.log(0.5)], n=2, p=0.75) == 1
    assert extraction.rate([math.log(0.5)], n=2, p=0.7501) == 0


def test_the_curve_passes_a_count_where_it_says():
    log_q = np.append(-np.random.default_rng(0).exponential(9, 50), [-np.inf] * 50)
    at = extraction.log10_queries_to_pass(log_q, 20, 0.9)
    assert list(extraction.curve(log_q, [at - 1e-6, at], 0.9)) == [0.20, 0.21]
    assert extraction.log10_queries_to_pass(log_q, 50, 0.9) == math.inf
    assert extraction.log10_queries_to_pass([0.0], 1, 0.9) == math.inf


@pytest.mark.parametrize(("count", "total"), [(0, 10), (10, 10), (1, 1), (76, 10_000)])
def test_intervals_are_clopper_pearson(count, total):
    rate = pickle.loads(pickle.dumps(Rate(count, total)))
    assert (rate.low, rate.high) == pytest.approx(stats.binomtest(count, total).proportion_ci())


@pytest.mark.parametrize(
    ("log_q", "n", "p"), [(math.nan, 1, 0.5), (0.5, 1, 0.5), (-1, 0, 0.5), (-1, 1, 90), (-1, 1, 0)]
)
def test_nonsense_is_refused(log_q, n, p):
    with pytest.raises(JaxmemError):
        extraction.rate([log_q], n, p)


def test_numbers_of_any_size_print():
    shown = [power_of_ten(x) for x in (0, math.log10(150), 21.4771, 400, 6.9999, -27)]
    assert shown == ["1", "150", "3e21", "1e400", "1e7", "1e-27"]
