"""The simulations of `benchmarks.verdicts`, with few trials."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import verdicts
from benchmarks.made_up import census
from jaxmem import Census
from jaxmem.results.groups import Group


def is_at_least(share, trials, claimed):
    """Whether so few trials leave the claim standing."""
    return stats.binomtest(round(share * trials), trials, claimed, alternative="less").pvalue > 0.01


@pytest.mark.parametrize("world", ["differing", "alike, above the floor"])
@pytest.mark.parametrize(("ratio", "memorized"), [(1, 0.05), (10, 0.25), (100, 0.9)])
def test_the_block_test_has_its_level_and_power(world, ratio, memorized):
    rng, books = np.random.default_rng(0), verdicts.WORLDS[world]
    assert verdicts.block_test(rng, 70, books, ratio) <= 0.015
    assert verdicts.block_test(rng, 10, books, ratio, memorized) == 1
    assert verdicts.block_test(rng, 20, books, ratio, rules="published") >= 0.3


def test_exactly_one_in_a_hundred_passes_against_the_others():
    rng, books = np.random.default_rng(1), verdicts.WORLDS["differing, above the floor"]
    groups = census([books.unseen(rng, 20) for _ in range(100)], []).groups
    copies = tuple(Group("control", each.scores) for each in groups)
    pairs = tuple((i, *(100 + j for j in range(100) if j != i)) for i in range(100))
    rotated = Census(groups + copies, pairs)
    p_values = sorted(each.significance.test.p_value for each in rotated.across())
    assert p_values == pytest.approx(np.arange(1, 101) / 100)
    assert verdicts.pool_test(rng, 20, books, ratio=1, memorized=1 / 60) >= 0.9


def test_a_library_finds_its_memorized_books_and_no_others():
    rng, books = np.random.default_rng(2), verdicts.WORLDS["alike, above the floor"]
    assert verdicts.library(rng, books, memorized=25) == (0, 25)


def test_reweighting_takes_unmatched_controls_back_towards_the_level():
    rng = np.random.default_rng(3)
    plain, _ = verdicts.unmatched_test(rng, 500, own_words=12, weighted=False)
    assert plain.memorized.mean() > 0.15 and plain.calibrated_rate.low > 0
    tests = [verdicts.unmatched_test(rng, 500, 12, memorized=0.3) for _ in range(6)]
    assert np.mean([test.memorized[~seen].mean() for test, seen in tests]) < 0.075
    assert np.mean([test.memorized[seen].mean() for test, seen in tests]) > 0.85


@pytest.mark.parametrize("name", verdicts.INTERVALS)
def test_intervals_cover(name):
    is_resampled = "calibrated" in verdicts.INTERVALS[name][0].__name__
    trials = 25 if is_resampled else 300
    covered, _, width = verdicts.interval_coverage(np.random.default_rng(4), trials, name)
    assert is_at_least(covered, trials, 0.95)
    assert width < 0.45 or name.startswith("unbiased")  # and not merely by being wide


@pytest.mark.parametrize("name", verdicts.CURVE_INTERVALS)
def test_the_intervals_of_curves_cover(name):
    covered, _, width = verdicts.interval_coverage(np.random.default_rng(5), 100, name)
    assert is_at_least(covered, 100, 0.95)
    assert width < (0.8 if name.startswith("mean") else 0.4)


def test_candidates_are_said_to_score_below_controls_only_when_they_do():
    rng = np.random.default_rng(6)
    for settings in ({}, {"rows_each": 10}, {"scores": 3}):
        assert is_at_least(1 - verdicts.share_below(rng, 300, (200, 200), **settings), 300, 0.99)
    assert verdicts.share_below(rng, 50, (100, 100), auc=0.3) > 0.9
    assert verdicts.share_below(rng, 50, (100, 100), auc=0.7) == 0
