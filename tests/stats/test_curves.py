"""AUC, true-positive rates and means, against SciPy and against their definitions."""

import pickle

import numpy as np
import pytest
from scipy import stats

from jaxmem import JaxmemError
from jaxmem.stats import conformal_test, roc
from jaxmem.stats.intervals import Clusters
from jaxmem.stats.means import clustered_mean


def groups(kind):
    rng = np.random.default_rng(0)
    drawn = rng.normal(1, 1, 230), rng.normal(0, 1, 1100)
    if kind == "ties":
        return [each.round() for each in drawn]
    if kind == "zeros":
        return [np.where(each > 2, each - 50, -np.inf) for each in drawn]
    return drawn


@pytest.mark.parametrize("kind", ["plain", "ties", "zeros"])
def test_auc_is_mann_and_whitneys_statistic(kind):
    candidates, controls = groups(kind)
    expected = stats.mannwhitneyu(candidates, controls).statistic / (230 * 1100)
    assert roc(candidates, controls).auc == pytest.approx(expected, abs=1e-12)
    assert roc(controls, candidates).auc == pytest.approx(1 - expected, abs=1e-12)


def test_its_interval_is_close_to_that_of_a_bootstrap():
    def auc(candidates, controls, axis):
        return stats.mannwhitneyu(candidates, controls, axis=axis).statistic / (230 * 1100)

    expected = stats.bootstrap(
        groups("plain"), auc, n_resamples=1000, method="percentile", random_state=0
    ).confidence_interval
    found = roc(*groups("plain")).auc
    assert (found.low, found.high) == pytest.approx(expected, abs=0.005)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@pytest.mark.parametrize("kind", ["plain", "ties", "zeros"])
@pytest.mark.parametrize("rate", [0.001, 0.01, 0.05, 0.29])
def test_a_true_positive_rate_is_the_best_of_any_threshold(kind, rate):
    candidates, controls = groups(kind)
    allowed = [t for t in np.append(candidates, controls) if np.mean(controls > t) <= rate]
    found = roc(candidates, controls).true_positive_rate(rate)
    assert found == max(np.mean(candidates > each) for each in allowed)
    assert 0 <= found.low <= found <= found.high <= 1


def test_a_rate_needs_enough_controls_and_more_for_a_lower_end():
    members = np.full(500, 1e4)
    with pytest.raises(JaxmemError, match=r"of 0\.1% needs 1,000 controls, and there are 999$"):
        roc(members, np.arange(999)).true_positive_rate(0.001)
    # The true threshold lies above all N controls with a chance of 0.99^N, which is 2.5% at 367.
    assert roc(members, np.arange(367)).true_positive_rate(0.01).low == 0
    assert roc(members, np.arange(368)).true_positive_rate(0.01).low > 0.99


@pytest.mark.parametrize("kind", ["plain", "ties", "zeros"])
def test_the_area_under_the_drawn_curve_is_the_auc(kind):
    curve = roc(*groups(kind))
    false, true = curve.curve
    assert np.sum(np.diff(false) * (true[1:] + true[:-1]) / 2) == pytest.approx(curve.auc, abs=2e-3)


def test_copies_of_a_document_do_not_narrow_the_intervals():
    scores = [each[:200] for each in groups("plain")]
    documents = np.repeat(np.arange(200), 5)
    once = roc(*scores)
    copied = roc(*(each[documents] for each in scores), documents=(documents, documents))
    assert copied.auc.to_dict() == pytest.approx(once.auc.to_dict())
    before, after = (each.true_positive_rate(0.05) for each in (once, copied))
    assert after.to_dict() == pytest.approx(before.to_dict(), abs=0.02)


@pytest.mark.parametrize("value", [0.0, -np.inf])
@pytest.mark.parametrize("size", [1, 30])
def test_equal_scores_show_nothing(value, size):
    curve = roc([value] * size, [value] * size)
    assert curve.auc.low < curve.auc == 0.5 < curve.auc.high and not curve.is_below()


def test_the_conformal_test_takes_positive_scores():
    candidates, controls = groups("ties")
    test = conformal_test(candidates + 100, controls + 100)
    expected = np.array([(1 + np.sum(controls >= each)) / 1101 for each in candidates])
    np.testing.assert_allclose(test.p_values, expected)
    np.testing.assert_allclose(test.exposures, -np.log2(expected))
    assert test.calibrated_rate == conformal_test(candidates - 100, controls - 100).calibrated_rate


@pytest.mark.parametrize("function", [conformal_test, roc])
def test_bad_scores_are_named(function):
    with pytest.raises(JaxmemError, match=r"^candidates\[1\] is nan; a score must be finite"):
        function([1, np.nan], [0, 1])
    with pytest.raises(JaxmemError, match=r"^controls\[2\] is inf;"):
        function([1], [-np.inf, 1, np.inf])
    with pytest.raises(JaxmemError, match="the 2 controls need a document each"):
        function([1], [0, 1], documents=(["a"], ["b"]))


def test_a_mean_has_students_interval():
    values = groups("plain")[0] - 9
    found = clustered_mean(values, Clusters.independent(230))
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
