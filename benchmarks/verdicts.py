"""The level and the power of every verdict, and the coverage of every interval, by simulation.

python -m benchmarks.verdicts [--trials 2000] [--parts blocks pool library unmatched intervals
    curves below]

The tests run the same simulations with fewer trials.
"""

import argparse
import functools

import numpy as np
from scipy import stats

from benchmarks.made_up import Books, census
from jaxmem.report.formatting import aligned
from jaxmem.stats import HeatMap, conformal_test, roc
from jaxmem.stats.betting import log_lower_end
from jaxmem.stats.blind import BlindClassifier
from jaxmem.stats.conformal import allowed_rank
from jaxmem.stats.intervals import Clusters
from jaxmem.stats.means import clustered_mean
from jaxmem.stats.paired import (
    auc_difference,
    calibrated_difference,
    coverage_difference,
    paired_difference,
)
from jaxmem.stats.rates import Rate

BLOCKS = 300  # of a book
# The first two have maxima like the book study's. In the others, τ's floor is of no help.
WORLDS = {
    "alike": Books(-31),
    "differing": Books(-31, spread=2.5),
    "alike, above the floor": Books(-21),
    "differing, above the floor": Books(-21, spread=2),
}


def share_found(censuses):
    return np.mean([reading.is_finding for each in censuses for reading in each.across()])


def block_test(rng, trials, books, ratio, memorized=0, rules="guarded"):
    """The share of books that get a verdict against one control, `ratio` times shorter."""

    def trial():
        book = books.memorized(rng, BLOCKS, memorized) if memorized else books.unseen(rng, BLOCKS)
        return census([book], [books.unseen(rng, round(BLOCKS / ratio))], rules=rules)

    return share_found(trial() for _ in range(trials))


def pool_test(rng, trials, books, ratio, memorized=0):
    """The same against the least pool that α = 1% allows. One serves for 20 books, each alone."""
    found = []
    for _ in range(max(trials // 20, 1)):
        pool = [books.unseen(rng, 60 // ratio) for _ in range(100 * ratio - 1)]
        tested = [
            books.memorized(rng, 60, memorized) if memorized else books.unseen(rng, 60)
            for _ in range(20)
        ]
        found += [each.significance.test.p_value <= 0.01 for each in census(tested, pool).across()]
    return np.mean(found)


def library(rng, books, memorized=0, rules="guarded"):
    """Of 500 books against one control: the unseen that get a verdict, and the memorized."""
    tested = [books.memorized(rng, BLOCKS, 0.1) for _ in range(memorized)]
    tested += [books.unseen(rng, BLOCKS) for _ in range(500 - memorized)]
    readings = census(tested, [books.unseen(rng, BLOCKS)], rules=rules).across()
    found = np.array([each.is_finding for each in readings])
    return found[memorized:].sum(), found[:memorized].sum()


def unmatched_test(rng, size, own_words, memorized=0.0, weighted=True):
    """70% of candidates and 15% of controls are on a topic that is easy to predict.

    Of a text's 60 tokens, `own_words` show its topic. Returns the test, and which are memorized.
    """
    groups, scores = [], []
    for easy_share in (0.7, 0.15):
        is_easy = rng.random(size) < easy_share
        tokens = rng.zipf(1.3, (size, 60)) % 5000
        tokens[:, :own_words] = 5000 + rng.integers(40, size=(size, own_words))
        tokens[:, :own_words] += 40 * is_easy[:, None]
        groups.append(list(tokens))
        scores.append(rng.normal(-50 + 4 * is_easy))
    is_memorized = rng.random(size) < memorized
    scores[0][is_memorized] = -1
    classifier, odds = BlindClassifier(*groups), None
    if weighted and classifier.baseline.distinguishable:
        odds = np.split(classifier.log_odds(groups[0] + groups[1], classifier.folds), 2)
    return conformal_test(*scores, alpha=0.05, log_odds=odds), is_memorized


def rate_of_copies(rng):
    copies = np.minimum(rng.zipf(2, 300), 60)
    sequence = np.repeat(np.arange(300), copies)
    clusters = Clusters.of(np.arange(len(sequence)), sequence)
    return Rate.of((rng.random(300) < 0.1)[sequence], clusters), 0.1


def rate_of_documents(rng, rare=False):
    """100 documents of 20 rows. With `rare`, one in a hundred is memorized nearly throughout."""
    chances = np.where(rng.random(100) < 0.01, 0.9, 0.02) if rare else rng.beta(0.3, 2.7, 100)
    documents = np.repeat(np.arange(100), 20)
    rate = Rate.of(rng.random(2000) < chances[documents], Clusters.of(documents))
    return rate, 0.0288 if rare else 0.1


def true_calibrated_rate(controls, alpha, shift, zeros=0.0):
    level = allowed_rank(alpha, controls) / (controls + 1)
    tau = stats.norm.isf(min(level / (1 - zeros), 1))
    return (1 - zeros) * (stats.norm.sf(tau - shift) - stats.norm.sf(tau))


def calibrated_rate_of_documents(rng):
    documents = np.repeat(np.arange(60), 10)
    groups = [
        shift - 50 + 0.8 * rng.normal(size=60)[documents] + 0.6 * rng.normal(size=600)
        for shift in (1, 0)
    ]
    test = conformal_test(*groups, 0.1, documents=(documents, documents))
    return test.calibrated_rate, true_calibrated_rate(600, 0.1, shift=1)


def difference_of_rates(rng, rows_each=1):
    documents = np.repeat(np.arange(200 // rows_each), rows_each)
    draws = rng.random(200)[documents]
    first, second = draws < 0.3, (draws > 0.02) & (draws < 0.38)
    return paired_difference(first, second, Clusters.of(documents)), 0.06


def difference_of_calibrated_rates(rng, alpha=0.05, zeros=0.0, same_controls=True):
    """Two models whose scores are correlated, and which have memorized to different degrees."""
    size, shifts = 300, (1.5, 2)
    common, is_zero = rng.normal(size=(3, size)), rng.random((3, size)) < zeros

    def scores(group, shift):
        own = shift - 50 + 0.8 * common[group] + 0.6 * rng.normal(size=size)
        return np.where(is_zero[group], -np.inf, own)

    first = conformal_test(scores(0, shifts[0]), scores(1, 0), alpha)
    second = conformal_test(scores(0, shifts[1]), scores(1 if same_controls else 2, 0), alpha)
    before, after = (true_calibrated_rate(size, alpha, shift, zeros) for shift in shifts)
    return calibrated_difference(first, second, same_controls=same_controls), after - before


def normal_roc(rng, sizes, shift, rows_each=1, zeros=0.0):
    """Unit normal scores, with the candidates' shifted.

    A document's rows have a correlation of 0.64. The lowest scores tie at zero: `zeros` of the
    controls', and fewer of the candidates'.
    """
    documents = [np.arange(size) // rows_each for size in sizes]
    groups = [
        mean + 0.8 * rng.normal(size=len(each))[each] + 0.6 * rng.normal(size=len(each))
        for mean, each in zip((shift, 0), documents, strict=True)
    ]
    groups = [np.where(each > stats.norm.ppf(zeros), each, -np.inf) for each in groups]
    return roc(*groups, documents=tuple(documents))


@functools.cache
def true_auc(shift, zeros=0.0):
    tied = stats.norm.cdf(stats.norm.ppf(zeros) - shift) * zeros / 2
    return tied + stats.norm(shift).expect(stats.norm.cdf, lb=stats.norm.ppf(zeros))


def auc_of_normals(rng, sizes=(300, 300), shift=1.0, rows_each=1, zeros=0.0):
    return normal_roc(rng, sizes, shift, rows_each, zeros).auc, true_auc(shift, zeros)


def tpr_of_normals(rng, rate, sizes=(300, 1000), shift=2.0, rows_each=1, zeros=0.0):
    found = normal_roc(rng, sizes, shift, rows_each, zeros).true_positive_rate(rate)
    return found, stats.norm.sf(stats.norm.ppf(max(1 - rate, zeros)) - shift)


def difference_of_aucs(rng, same_controls=True):
    common = rng.normal(size=(3, 300))

    def scores(group, shift):
        return shift + 0.8 * common[group] + 0.6 * rng.normal(size=300)

    first = roc(scores(0, 1.5), scores(1, 0))
    second = roc(scores(0, 2), scores(1 if same_controls else 2, 0))
    return auc_difference(first, second, same_controls=same_controls), true_auc(2) - true_auc(1.5)


def mean_of_documents(rng):
    documents = np.repeat(np.arange(30), rng.integers(1, 20, 30))
    values = 0.8 * rng.normal(size=30)[documents] + 0.6 * rng.normal(size=len(documents))
    return clustered_mean(values - 4, Clusters.of(documents)), -4


def share_below(rng, trials, sizes, auc=0.5, rows_each=1, scores=1):
    """How often candidates are said to score below controls, by any of some independent scores."""
    shift = np.sqrt(2) * stats.norm.ppf(auc)
    return np.mean(
        [
            any(normal_roc(rng, sizes, shift, rows_each).is_below(scores) for _ in range(scores))
            for _ in range(trials)
        ]
    )


def difference_of_coverages(rng, gained=0.05):
    """Passages of 1,500 characters in 60,000. The second model has some more, and some fewer."""
    start, draws = 1500 * np.arange(40), rng.random(40)
    first, second = (
        HeatMap.paint(start, start + 1500, np.where(chosen, -1, -np.inf), 60_000)
        for chosen in (draws < 0.2, (draws > 0.01) & (draws < 0.21 + gained))
    )
    return coverage_difference(first, second, -2), gained


def lower_end_of_unbiased(rng, spread=1.0):
    """Five log-normal replicates of mean 1. The upper end is a hard bound, and so always holds."""
    low = np.exp(log_lower_end(rng.normal(-(spread**2) / 2, spread, 5)))
    return argparse.Namespace(low=low, high=1), 1


INTERVALS = {
    "rate, with copies": (rate_of_copies, {}),
    "rate, 20 rows a document": (rate_of_documents, {}),
    "rate, a few documents memorized": (rate_of_documents, {"rare": True}),
    "calibrated rate, 10 rows a document": (calibrated_rate_of_documents, {}),
    "difference of rates": (difference_of_rates, {}),
    "difference of rates, 5 rows a document": (difference_of_rates, {"rows_each": 5}),
    "difference of calibrated rates": (difference_of_calibrated_rates, {}),
    "the same at α = 1%": (difference_of_calibrated_rates, {"alpha": 0.01}),
    "the same with 90% zeros": (difference_of_calibrated_rates, {"zeros": 0.9}),
    "the same with other controls": (difference_of_calibrated_rates, {"same_controls": False}),
    "difference of coverages": (difference_of_coverages, {"gained": 0.3}),
    "the same, of two passages": (difference_of_coverages, {}),
    "unbiased, light tails": (lower_end_of_unbiased, {"spread": 0.5}),
    "unbiased, heavy tails": (lower_end_of_unbiased, {"spread": 2}),
}


CURVE_INTERVALS = {
    "AUC 0.5": (auc_of_normals, {"shift": 0}),
    "AUC 0.76": (auc_of_normals, {}),
    "AUC 0.998": (auc_of_normals, {"shift": 4}),
    "AUC, 20 against 20": (auc_of_normals, {"sizes": (20, 20)}),
    "AUC, 2,000 against 100": (auc_of_normals, {"sizes": (2000, 100)}),
    "AUC, 95% zeros": (auc_of_normals, {"zeros": 0.95}),
    "AUC, 10 rows a document": (auc_of_normals, {"sizes": (600, 600), "rows_each": 10}),
    "TPR at 5%": (tpr_of_normals, {"rate": 0.05}),
    "TPR at 1%": (tpr_of_normals, {"rate": 0.01}),
    "TPR at 0.1%, 10,000 controls": (tpr_of_normals, {"rate": 0.001, "sizes": (300, 10_000)}),
    "TPR at 5%, like groups": (tpr_of_normals, {"rate": 0.05, "shift": 0}),
    "TPR at 5%, 99% zeros": (tpr_of_normals, {"rate": 0.05, "zeros": 0.99}),
    "TPR at 5%, 10 rows a document": (
        tpr_of_normals,
        {"rate": 0.05, "sizes": (600, 2000), "rows_each": 10},
    ),
    "difference of AUCs": (difference_of_aucs, {}),
    "difference of AUCs, other controls": (difference_of_aucs, {"same_controls": False}),
    "mean, 30 documents": (mean_of_documents, {}),
}


def interval_coverage(rng, trials, name):
    """How often the interval holds the truth, how often it excludes zero, and its mean width."""
    simulate, settings = (INTERVALS | CURVE_INTERVALS)[name]
    drawn = (simulate(rng, **settings) for _ in range(trials))
    low, high, truth = np.transpose([(each.low, each.high, truth) for each, truth in drawn])
    return np.mean((low <= truth) & (truth <= high)), np.mean(low > 0), np.mean(high - low)


def _blocks(rng, trials):
    shares = (0.02, 0.05, 0.25, 0.9)
    yield ["books", "lengths", "published", "guarded", *(f"power at {s:.0%}" for s in shares)]
    for name, books in WORLDS.items():
        for ratio in (1, 10, 100):
            levels = [block_test(rng, trials, books, ratio, 0, r) for r in ("published", "guarded")]
            powers = [block_test(rng, trials // 10, books, ratio, share) for share in shares]
            yield [name, f"{ratio} to 1", *(f"{each:.2%}" for each in levels + powers)]


def _pool(rng, trials):
    yield ["books", "lengths", "level", "power, one block in 60"]
    for name in list(WORLDS)[2:]:
        for ratio in (1, 3):
            level = pool_test(rng, 2 * trials, WORLDS[name], ratio)
            power = pool_test(rng, trials // 5, WORLDS[name], ratio, memorized=1 / 60)
            yield [name, f"{ratio} to 1", f"{level:.2%}", f"{power:.2%}"]


def _library(rng, trials):
    yield ["books", "published, of 500", "guarded", "beside 25 memorized", "of those 25"]
    for name, books in WORLDS.items():
        counts = [
            (
                library(rng, books, 0, "published")[0],
                library(rng, books)[0],
                *library(rng, books, 25),
            )
            for _ in range(max(trials // 100, 1))
        ]
        yield [name, *(f"{each:.1f}" for each in np.mean(counts, axis=0))]


def _unmatched(rng, trials):
    yield ["topic words", "rules", "flagged at α = 5%", "interval holds 0", "power", "finding"]
    for own_words in (1, 3, 12):
        for rules, weighted in (("published", False), ("guarded", True)):
            unseen, seen = (
                [unmatched_test(rng, 500, own_words, share, weighted) for _ in range(trials // 20)]
                for share in (0, 0.3)
            )
            figures = (
                [test.memorized.mean() for test, _ in unseen],
                [test.calibrated_rate.low <= 0 <= test.calibrated_rate.high for test, _ in unseen],
                [test.memorized[is_memorized].mean() for test, is_memorized in seen],
                [test.calibrated_rate.low > 0 for test, _ in seen],
            )
            yield [str(own_words), rules, *(f"{np.mean(each):.1%}" for each in figures)]


def _intervals(rng, trials, names=INTERVALS):
    yield ["95% interval", "covers", "excludes zero", "mean width"]
    for name in names:
        yield [name, *(f"{each:.1%}" for each in interval_coverage(rng, trials, name))]


def _curves(rng, trials):
    return _intervals(rng, trials, CURVE_INTERVALS)


def _below(rng, trials):
    aucs = (0.5, 0.4, 0.3, 0.117)
    yield ["each group", "rows a document", "scores", *(f"AUC {auc}" for auc in aucs)]
    for size, rows_each, scores in (
        (20, 1, 1),
        (100, 1, 1),
        (1000, 1, 1),
        (1000, 1, 6),
        (1000, 10, 1),
    ):
        shares = (share_below(rng, trials, (size, size), auc, rows_each, scores) for auc in aucs)
        yield [f"{size:,}", str(rows_each), str(scores), *(f"{each:.1%}" for each in shares)]


def main():
    listed = _blocks, _pool, _library, _unmatched, _intervals, _curves, _below
    parts = {each.__name__[1:]: each for each in listed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        rows = list(parts[name](np.random.default_rng(0), arguments.trials))
        print(f"{name}\n{aligned(rows)}\n", flush=True)


if __name__ == "__main__":
    main()
