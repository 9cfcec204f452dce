import numpy as np
import pytest
from scipy import stats

from jaxmem.stats import conformal_test, q_values
from jaxmem.stats.blind import BlindClassifier
from jaxmem.stats.conformal import allowed_rank, controls_needed
from jaxmem.stats.verdicts import VERDICTS, verdict_codes


def scores(rng, size, zeros=0.0, shift=0.0):
    return np.where(rng.random(size) < zeros, -np.inf, rng.normal(shift - 50, 1, size))


def binary(hits, total):
    return np.where(np.arange(total) < hits, 0, -np.inf)


def test_the_rank_is_exact():
    assert allowed_rank(0.29, 99) == 29
    assert all(allowed_rank(k / 100, 99) == k for k in range(1, 100))
    assert (allowed_rank(0.01, 98), allowed_rank(0.01, 99), controls_needed(0.01)) == (0, 1, 99)


def test_worked_numbers_for_greedy():
    test = conformal_test(binary(377, 5000), binary(91, 5000), greedy=True)
    assert (test.raw_rate, round(test.attained_level, 4)) == (0.0754, 0.0184)
    assert round(test.attained_level / test.raw_rate, 2) == 0.24
    assert round(test.calibrated_rate, 4) == 0.0570
    assert not test.memorized.any()  # a p-value of 1.84% is above α
    test = conformal_test(binary(377, 5000), binary(1, 5000), greedy=True)
    assert (round(test.attained_level, 4), test.memorized.sum()) == (0.0004, 377)


def test_with_too_few_controls_nothing_is_claimed():
    test = conformal_test([0.0], [-9.0] * 98)
    assert not test.memorized.any()
    assert "needs 99 controls" in repr(test)


def test_the_definitions_hold_with_ties():
    rng = np.random.default_rng(0)
    for _ in range(200):
        candidates, controls = (
            scores(rng, rng.integers(10, 60), rng.random()).round() for _ in "ab"
        )
        test = conformal_test(candidates, controls, alpha=rng.choice([0.1, 0.25, 0.5]))
        p = [(1 + sum(controls >= s)) / (len(controls) + 1) for s in candidates]
        tau = sorted(controls)[-test.rank]
        assert list(test.p_values) == p
        assert list(test.memorized) == list(candidates > tau) == list(test.p_values <= test.alpha)
        assert test.attained_level == (1 + sum(controls > tau)) / (len(controls) + 1)
        assert test.calibrated_rate == np.mean(candidates > tau) - test.attained_level
        np.testing.assert_allclose(q_values(p), stats.false_discovery_control(p))


@pytest.mark.parametrize("zeros", [0, 0.9, 0.98])
def test_the_false_positive_rate(zeros):
    rng = np.random.default_rng(1)
    tests = [
        conformal_test(scores(rng, 50, zeros), scores(rng, 109, zeros), 0.05) for _ in range(3000)
    ]
    rates, level = [test.memorized.mean() for test in tests], tests[0].certified_level
    assert level == 5 / 110
    assert np.mean(rates) <= level + 3 * stats.sem(rates)
    if not zeros:
        assert np.mean(rates) >= level - 3 * stats.sem(rates)


@pytest.mark.parametrize(("candidates", "controls"), [(300, 300), (5000, 150), (100, 3000)])
@pytest.mark.parametrize(("zeros", "shift"), [(0, 0), (0.9, 0), (0.99, 0), (0, 1.5), (0.8, 3)])
def test_the_interval_covers_the_calibrated_rate(candidates, controls, zeros, shift):
    rng, level = np.random.default_rng(2), allowed_rank(0.05, controls) / (controls + 1)
    tau = stats.norm.isf(min(level / (1 - zeros), 1))
    truth = (1 - zeros) * (stats.norm.sf(tau - shift) - stats.norm.sf(tau))
    rates = [
        conformal_test(
            scores(rng, candidates, zeros, shift), scores(rng, controls, zeros), 0.05
        ).calibrated_rate
        for _ in range(400)
    ]
    covered = sum(rate.low <= truth <= rate.high for rate in rates)
    print(f"\ncovered {covered / 400:.1%}")
    assert stats.binomtest(covered, 400, 0.95, alternative="less").pvalue > 0.01
    # And it is not covering merely by being wide.
    assert np.mean([rate.high - rate.low for rate in rates]) < 8 * np.std(rates) + 8 / min(
        candidates, controls
    )


def test_several_sequences_of_a_document_widen_the_interval_and_certify_nothing():
    rng, documents = np.random.default_rng(3), np.repeat(np.arange(60), 20)
    covered = np.zeros(2)
    for _ in range(30):
        groups = [scores(rng, 60)[documents] + rng.normal(0, 0.05, 1200) for _ in "ab"]
        tests = [conformal_test(*groups, 0.1, documents=d) for d in ((documents, documents), None)]
        covered += [test.calibrated_rate.low <= 0 <= test.calibrated_rate.high for test in tests]
    assert tests[0].certified_level is None
    assert covered[0] >= 27 > covered[1]


def test_the_three_verdicts():
    log_q = np.log([3.0e-5, 2.9e-5, 0.9])
    found = [VERDICTS[code] for code in verdict_codes([True, True, False], log_q)]
    assert found == ["extractable", "memorized", "no claim"]


def test_the_blind_baseline_sees_groups_that_differ_only_in_their_years():
    rng = np.random.default_rng(4)

    def group(years):
        return [np.append(rng.zipf(1.3, 99) % 5000, rng.choice(years)) for _ in range(100)]

    old, new = np.arange(9000, 9008), np.arange(9010, 9013)
    unmatched = BlindClassifier(group(old), group(new)).baseline
    assert unmatched.distinguishable and unmatched.auc > 0.8
    matched = (BlindClassifier(group(old), group(old)).baseline for _ in range(30))
    assert sum(each.distinguishable for each in matched) <= 1
