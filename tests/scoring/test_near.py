"""Near-verbatim scores against enumeration of every continuation on a tiny vocabulary."""

import jax
import numpy as np
import pytest
import torch
from rapidfuzz.distance import Hamming
from scipy import stats

import jaxmem
from jaxmem.core.options import ScoreOptions
from jaxmem.models.cache import NOWHERE
from jaxmem.models.forward import Forward
from jaxmem.scoring import shapes
from jaxmem.scoring.near import estimators
from jaxmem.scoring.near.edits import EditBand
from jaxmem.scoring.near.groups import highest
from jaxmem.scoring.near.request import TreeRequest
from jaxmem.scoring.near.seats import Seats
from jaxmem.scoring.near.walk import TreeSearch
from jaxmem.scoring.near.walker import walk_trees
from jaxmem.study.job import search_for
from jaxmem.text.store import Split, TokenStore
from tests import oracle
from tests.support.enumeration import (
    DISTANCES,
    EVERYTHING,
    OPTIONS,
    PREFIX,
    SUFFIX,
    VOCABULARY,
    World,
    bounds,
)
from tests.tiny import LICENCE

DECODINGS = [
    "temperature=2",
    "top_k=4",
    "top_p=0.95",
    "min_p=0.02",
    "top_k=5,temperature=1.5,top_p=0.9",
]


@pytest.fixture(scope="module")
def world(saved):
    return World(*saved("gpt_neo", vocab_size=VOCABULARY, window_size=4))


@pytest.mark.parametrize("distance", DISTANCES)
def test_distances_agree_with_rapidfuzz_and_no_viable_branch_is_dropped(distance):
    rng = np.random.default_rng(0)
    for epsilon in range(8):
        target, tokens = rng.integers(0, 3, 9), rng.integers(0, 3, (300, 9))
        tokens[:150] = np.where(
            rng.random((150, 9)) < 0.2, tokens[:150], np.roll(target, epsilon % 3)
        )
        band, trees = EditBand(2, 12, epsilon, distance), np.ones(300, int)
        band.set_target(1, target)
        bands = band.start(trees)
        true = np.array([DISTANCES[distance](each, target.tolist()) for each in tokens.tolist()])
        for depth in range(9):
            (bands,) = band.extend(bands, tokens[None, :, depth], trees, depth * trees)
            assert (band.least_distance(bands) <= true)[true <= epsilon].all()
        assert list(band.least_distance(bands).clip(max=epsilon + 1)) == list(
            true.clip(max=epsilon + 1)
        )


@pytest.mark.parametrize("distance", DISTANCES)
def test_bounds_hold_the_truth_and_meet_it_when_the_beam_is_wide(world, distance):
    wide, narrow = (
        world.score(decoding=DECODINGS, distance=distance, beam_width=w) for w in (1300, 2)
    )
    for decoding in [*DECODINGS, "greedy"]:
        truth = world.truth(decoding, distance)
        np.testing.assert_allclose(bounds(wide, decoding), [truth] * 3, rtol=1e-3, atol=1e-30)
        score, lower, upper = bounds(narrow, decoding)
        assert (
            (score == lower).all()
            and (lower <= truth * 1.001).all()
            and (truth <= upper * 1.001).all()
        )
        assert (
            list(lower[:, 0])
            == list(upper[:, 0])
            == list(np.exp(narrow.rows(decoding)["log_verbatim"]))
        )
    assert (bounds(narrow)[1] < 0.9 * world.truth(DECODINGS[0], distance)).any()


@pytest.mark.parametrize(
    ("estimator", "settings"), [("sample", {"samples": 200}), ("unbiased", {"beam_width": 4})]
)
@pytest.mark.parametrize(("distance", "listed"), [("levenshtein", VOCABULARY), ("hamming", 1)])
def test_estimates_are_unbiased_and_their_intervals_cover(
    world, monkeypatch, estimator, settings, distance, listed
):
    monkeypatch.setattr(TreeSearch, "listed", listed)  # with 1, most tokens are drawn from the rest
    decodings = DECODINGS
    options = {"estimator": estimator, "distance": distance, "decoding": decodings, **settings}
    runs = [world.score(seed=seed, **options) for seed in range(20)]
    covered, stated, spread = [], [], []
    for decoding in decodings:
        truth = world.truth(decoding, distance)[:, 1:]
        score, lower, upper = np.stack([bounds(run, decoding)[..., 1:] for run in runs], axis=1)
        covered += [((lower <= truth * 1.001) & (truth <= upper * 1.001))[:, truth > 0].ravel()]
        totals = score.sum((1, 2))
        assert abs(totals.mean() - truth.sum()) < 4 * stats.sem(totals) + 1e-4, decoding
        errors = np.exp([run.rows(decoding)["log_standard_error"] for run in runs])
        free = score[..., -1].max(0) < 1  # the cap at 1 narrows the others' spread
        stated.append(np.mean(errors**2, axis=0)[free].sum())
        spread.append(score[..., -1].var(0, ddof=1)[free].sum())
        common = truth > 0.02
        assert (abs(score.mean(0) - truth) < 5 * stats.sem(score) + 0.03 * truth)[common].all(), (
            decoding
        )
    assert 0.5 < sum(stated) / sum(spread) < 2
    coverage = np.concatenate(covered).mean()
    print(
        f"\n{estimator}, {distance}: intervals covered {coverage:.1%} of {sum(map(len, covered))}"
    )
    assert coverage > 0.95


@pytest.mark.parametrize("estimator", ["beam", "sample", "unbiased"])
def test_batches_devices_and_room_in_the_cache_change_nothing(world, estimator, monkeypatch):
    size = {"samples": 300} if estimator == "sample" else {"beam_width": 3}
    options = {"estimator": estimator, "decoding": "temperature=2", **size}
    expected = bounds(world.score(**options))
    assert (bounds(world.score(**options)) == expected).all()
    monkeypatch.setattr(shapes, "_CPU", shapes.replace(shapes._CPU, cache_bytes=20_000))
    spread = jaxmem.load(world.folder, devices=jax.devices()[:3])
    np.testing.assert_allclose(
        bounds(world.score(spread, batch_size=2, **options)), expected, rtol=1e-3
    )


def test_each_groups_highest_values_are_those_of_a_stable_sort():
    rng = np.random.default_rng(0)
    groups = np.sort(rng.integers(0, 30, 80))
    values = rng.choice([-np.inf, -3, -2, -1], (80, 4))
    for count in (1, 4, 9, 100):
        chosen, left_out = highest(groups, values, count)
        for rows in (groups == group for group in np.unique(groups)):
            own = np.append(values[rows], [-np.inf] * (count + 1))
            order = np.argsort(-own, kind="stable")
            assert set(np.flatnonzero(chosen[rows])) == {i for i in order[:count] if own[i] > -9}
            assert (left_out[rows] == own[order[count]]).all()


def test_cohorts_take_turns_and_a_beam_waits_for_more_slots(world, monkeypatch):
    rows = np.random.default_rng(6).integers(1, VOCABULARY, (40, PREFIX + SUFFIX))
    options = OPTIONS | {"decoding": "temperature=2", "beam_width": 6}
    expected = bounds(jaxmem.score(world.model, rows, **options))

    asked, enlarge = [], Seats.enlarge

    def watched(self, seat):
        before = self.rooms[1, seat]
        asked.append((self, enlarge(self, seat) > before))
        return self.rooms[1, seat]

    monkeypatch.setattr(Seats, "enlarge", watched)
    monkeypatch.setattr(estimators, "_SLOTS_PER_BRANCH", 0)
    size = 256 * world.model.forward("float32").slot_bytes
    monkeypatch.setattr(
        shapes, "_CPU", shapes.replace(shapes._CPU, cache_bytes=size, free_tokens=16)
    )
    np.testing.assert_allclose(bounds(jaxmem.score(world.model, rows, **options)), expected, 1e-3)
    cohorts, granted = map(set, zip(*asked, strict=True))
    assert len(cohorts) == 2 and granted == {True, False}


def test_one_pass_over_a_prefix_serves_the_verbatim_score_and_every_tree(model, twin, monkeypatch):
    rng, features, positions = np.random.default_rng(7), Forward.features, []
    rows = [oracle.likely_rows(twin, rng, 1, prefix, 6)[0].tolist() for prefix in (1, 2, 9, 20)]

    def watched(self, step, *arguments):
        positions.extend(step.positions[step.write != NOWHERE])
        return features(self, step, *arguments)

    pairs = [{"prefix": row[:-6], "suffix": row[-6:]} for row in rows]
    options = {"decoding": ["top_k=40", "temperature=1"], "per_token": True}
    alone = jaxmem.score(model, pairs, **options)
    monkeypatch.setattr(Forward, "features", watched)
    scores = jaxmem.score(model, pairs, epsilon=1, **options)
    assert positions.count(17) == 1  # only the longest prefix reaches so far
    for decoding in options["decoding"]:
        expected = [oracle.log_prob(twin, np.array(row), len(row) - 6, decoding) for row in rows]
        found = scores.log_probs(decoding, epsilon=0)
        np.testing.assert_allclose(found, expected, atol=1e-3)
    for ours, theirs in zip(*(x.table["token_log_probs"] for x in (scores, alone)), strict=True):
        np.testing.assert_allclose(ours.as_py(), theirs.as_py(), atol=1e-3)


def test_a_nan_spoils_no_sequence_that_takes_over_its_slots(folder, monkeypatch):
    model, rows = jaxmem.load(folder, devices=jax.devices()[:1]), np.arange(36).reshape(3, 12) + 1
    table = model.decoder.embedding.tokens.weight
    table[...] = table[...].at[rows[0, 0]].set(np.nan)
    store, options = TokenStore(), ScoreOptions.of({"epsilon": 1, "beam_width": 2})
    for row in rows:
        store.add(Split(row, 3))
    search, suffixes = search_for(model, options), np.full((3, 2), 9)
    request = TreeRequest(store, search, options.decodings, suffixes, scored=options.decodings)
    monkeypatch.setattr("jaxmem.scoring.near.request._MOST_SEQUENCES", 1)
    walked = walk_trees(model.forward("float32"), request, np.arange(3))
    assert {index: each.broken for index, each in walked} == {0: True, 1: False, 2: False}
    with pytest.raises(jaxmem.JaxmemError, match="NaN for id '0'"):
        jaxmem.score(model, rows, prefix=3, suffix=9, epsilon=1, beam_width=2)


@pytest.mark.parametrize("estimator", ["beam", "sample", "unbiased"])
def test_a_floor_moves_mass_to_the_upper_bound(world, estimator):
    size = {"samples": 5000} if estimator == "sample" else {"beam_width": 50}
    options = {"estimator": estimator, "decoding": "temperature=2", "epsilon": 1, **size}
    free, floored = world.score(**options), world.score(floor=0.3, **options)
    truth = world.truth("temperature=2")[:, 1]
    assert (floored.log_probs() < free.log_probs()).any()
    assert (np.exp(floored.log_probs(bound="upper")) * 1.001 >= truth).all()
    assert not floored.rate(n=100, p=0.9).resolved


def test_no_hit_is_an_upper_bound_and_rates_beyond_the_draws_are_marked(model):
    rows = np.random.default_rng(0).integers(1, 400, (3, 12))
    scores = jaxmem.score(
        model, rows, prefix=2, suffix=10, epsilon=1, estimator="sample", samples=100
    )
    table = scores.stored()[0].take(scores.places()).to_pydict()
    assert table["log_prob"] == [-np.inf] * 3 and table["log10_queries"] == [None] * 3
    assert np.exp(table["log_upper"]) == pytest.approx(3.7 / 100, rel=0.03)
    assert scores.rate(n=10, p=0.9).resolved and not scores.rate(n=1000, p=0.9).resolved
    assert "unresolved" in repr(scores)


def test_continuations_come_with_their_probabilities_and_distances(world):
    options = OPTIONS | {"epsilon": 2, "decoding": "top_k=4", "beam_width": 1300}
    found = jaxmem.continuations(world.model, world.rows[:1], **options).to_pylist()
    probabilities, distances = world.every(0, "top_k=4", "levenshtein")
    near = np.flatnonzero((distances <= 2) & (probabilities > 0))
    near = near[np.argsort(-probabilities[near])]
    assert [(row["tokens"], row["distance"]) for row in found] == [
        (list(EVERYTHING[i]), distances[i]) for i in near
    ]
    np.testing.assert_allclose(
        np.exp([row["log_prob"] for row in found]), probabilities[near], rtol=1e-3
    )


def test_an_early_insertion_is_near_by_levenshtein_and_far_by_hamming(model, twin):
    row = list(np.random.default_rng(3).integers(1, 400, 4))
    for _ in range(20):
        row.append(int(twin(torch.tensor([row])).logits[0, -1].argmax()))
    shifted = [[*row[:5], 7, *row[5:-1]]]
    assert Hamming.distance(row, shifted[0]) > 5
    options = {"prefix": 4, "suffix": 20, "decoding": "greedy"}
    near = jaxmem.score(model, shifted, epsilon=2, **options)
    assert (near.greedy_rate(), near.greedy_rate(epsilon=1)) == (1, 0)
    assert jaxmem.score(model, shifted, epsilon=5, distance="hamming", **options).greedy_rate() == 0


def test_the_tree_at_epsilon_0_agrees_with_teacher_forcing(model, twin):
    rows = oracle.likely_rows(twin, np.random.default_rng(4), 12, 5, 25)
    forced = jaxmem.score(model, rows, prefix=5, suffix=25, epsilon=0)
    walked = jaxmem.continuations(model, rows, prefix=5, suffix=25, epsilon=0)["log_prob"]
    log_q = forced.log_probs()
    np.testing.assert_allclose(walked, log_q[np.isfinite(log_q)], atol=1e-4)
    beside_trees = jaxmem.score(model, rows, prefix=5, suffix=25, epsilon=1, beam_width=2)
    np.testing.assert_allclose(beside_trees.log_probs(epsilon=0), log_q, atol=1e-4)
    assert (
        list(forced.log_probs(bound="lower"))
        == list(forced.log_probs(bound="upper"))
        == list(log_q)
    )


def test_theory_agrees_with_sampling(world):
    check = jaxmem.check_sampling(
        world.model, world.rows, prefix=PREFIX, suffix=2, decoding="temperature=2"
    )
    inside = [p["observed"].low <= p["theory"] <= p["observed"].high for p in check.points]
    assert len(inside) > 20 and np.mean(inside) > 0.8
    assert len(check.plot().axes[0].containers[0][0].get_xdata()) == len(inside)


def test_verbatim_and_near_verbatim_are_each_calibrated_on_their_own_controls(world, tmp_path):
    controls = np.random.default_rng(5).integers(0, VOCABULARY, (40, PREFIX + SUFFIX))
    options = OPTIONS | {"decoding": "temperature=2", "epsilon": 2, "alpha": 0.1}
    jaxmem.calibrate(world.model, world.rows, controls, out=tmp_path, **options)
    table = jaxmem.open_run(tmp_path).table.to_pylist()
    tested, against = (
        [r for r in table if r["group"] == g and r["decoding"] != "greedy"]
        for g in ("candidate", "control")
    )
    for score, p_value in (("log_prob", "p_value"), ("log_verbatim", "verbatim_p_value")):
        expected = [(1 + sum(c[score] >= row[score] for c in against)) / 41 for row in tested]
        assert [row[p_value] for row in tested] == expected


def test_a_census_gives_both_coverages(model, tmp_path):
    options = {"prefix": 4, "suffix": 2, "epsilon": 1, "decoding": "temperature=1"}
    options["rules"] = "published"  # the floor of guarded rules would set both thresholds
    census = jaxmem.census(model, LICENCE[:900], LICENCE[9000:9100], out=tmp_path, **options)
    assert census.log_threshold() > census.log_threshold(epsilon=0)
    assert {"verdict", "verbatim_verdict", "log_lower"} <= set(census.table.column_names)
