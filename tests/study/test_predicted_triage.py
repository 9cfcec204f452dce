"""Triage by predicted score, and the early stop. `test_triage.py` has triage by rank."""

import itertools
import math
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import jaxmem
from jaxmem import Document, JaxmemError
from jaxmem.core.decoding import UNCHANGED, Decoding
from jaxmem.report.census.page import _comparison
from jaxmem.scoring.predictions import predict_tokens
from jaxmem.stats.audit import Audit, draw_audit, estimate_loss
from jaxmem.stats.tiers import log_margin, suffix_tiers, widen
from jaxmem.study import forecast, screening
from jaxmem.study.pending import NewDocument
from tests import oracle, tiny

EXACT = {"prefix": 10, "suffix": [10, 14], "decoding": "top_p=0.99", "stride": 7, "batch_size": 32}
TRIAGE = EXACT | {"triage": True, "triage_audit": 20}
NEAR = {"prefix": 4, "suffix": [3, 4], "epsilon": 2, "stride": 8, "beam_width": 2}
NEAR |= {"decoding": "top_k=40,temperature=0.5", "batch_size": 32}

SEEN, SEEN_EARLY = tiny.LICENCE[1000:2500], tiny.LICENCE[3000:4500]


def unseen(seed, characters):
    rng = np.random.default_rng(seed)
    return " ".join(rng.choice(tiny.LICENCE.split(), characters // 2))[:characters]


BOOK = Document("book", unseen(0, 900) + SEEN[:700] + unseen(1, 900) + SEEN[700:])
CONTROL = Document("control", unseen(2, 3000))


@pytest.fixture(scope="module")
def parrot():
    """It goes on from any five tokens of `SEEN`; and of `SEEN_EARLY`, in a short context only."""

    def contexts(tokens):
        padded = jnp.pad(tokens, ((0, 0), (4, 0)))
        shifted = (padded[:, lag : lag + tokens.shape[1]] * 7**lag * 131 for lag in range(5))
        return sum(each % 1_000_003 for each in shifted) % 1_000_003

    following = np.full((2, 1_000_003), -1, np.int32)
    for text, when in ((SEEN_EARLY, slice(1)), (SEEN, slice(2))):
        tokens = np.array(tiny.tokenizer()(text)["input_ids"])
        following[when, np.asarray(jax.jit(contexts)(tokens[None]))[0, :-1]] = tokens[1:]

    def logits(following, tokens):
        is_late = (jnp.arange(tokens.shape[1]) >= 24).astype(int)[None]
        known = jax.nn.one_hot(following[is_late, contexts(tokens)], tiny.VOCABULARY)
        return 18 * known - 0.02 * jnp.arange(tiny.VOCABULARY, dtype=jnp.float32)[None, None]

    return jaxmem.wrap(logits, following, tiny.tokenizer(), context=64, devices=jax.devices()[:1])


@pytest.fixture(scope="module")
def cached_parrot():
    """It recites `SEEN` from any context; and `SEEN_EARLY`, in a long context only."""
    known = np.full((2, 100_003), -1, np.int32)
    for text, when in ((SEEN_EARLY, slice(1, 2)), (SEEN, slice(2))):
        tokens = np.array(tiny.tokenizer()(text)["input_ids"])
        known[when, (tokens[:-3] * 401 + tokens[2:-1]) % 100_003] = tokens[3:]

    def logits(known, tokens, past):
        is_two_back = past.positions[..., None] - past.key_positions[:, None] == 2
        earlier = (past.extend(tokens[..., None]).mT * (is_two_back & past.mask)).sum(-1)
        following = known[(past.positions >= 24).astype(int), (earlier * 401 + tokens) % 100_003]
        ramp = 0.02 * jnp.arange(tiny.VOCABULARY, dtype=jnp.float32)[None, None]
        return 18 * jax.nn.one_hot(following, tiny.VOCABULARY) - ramp

    devices = jax.devices()[:1]
    return jaxmem.wrap(logits, known, tiny.tokenizer(), context=64, cached=True, devices=devices)


@pytest.fixture(scope="module")
def exact(parrot):
    return jaxmem.census(parrot, BOOK, CONTROL, **EXACT)


@pytest.fixture(scope="module")
def triaged(parrot):
    return jaxmem.census(parrot, BOOK, CONTROL, **TRIAGE)


@pytest.fixture
def no_pages():
    with mock.patch.object(jaxmem.Census, "page"):
        yield


def shown(result):
    return " ".join(repr(result).split())


def test_predictions_bound_every_decoding_of_transformers(saved):
    twin, folder = saved(vocab_size=401)
    forward = jaxmem.load(folder, devices=jax.devices(), model_shards=2).forward("float32")
    names = ["greedy", "top_k=3,temperature=0.3", "top_p=0.8", "temperature=1", "temperature=2"]
    decodings = tuple(map(Decoding.parse, names))
    rows = np.array(oracle.likely_rows(twin, np.random.default_rng(0), 6, 6, 6), np.int32)
    for index, bounds in predict_tokens(forward, rows, 6, decodings, np.arange(6), batch_size=4):
        row = rows[index]
        true = np.column_stack([oracle.token_log_probs(twin, row, 6, name) for name in names])
        assert np.isfinite(bounds).all() and (bounds >= true - 1e-4).all()
        # They are exact for a token that is kept, unless a low temperature sharpens the gaps.
        is_tight = np.isfinite(true) & [True, False, True, True, True]
        np.testing.assert_allclose(bounds[is_tight], true[is_tight], atol=1e-4)


def test_rough_predictions_leave_out_only_tokens_that_the_rows_lack(saved, monkeypatch):
    monkeypatch.setattr("jaxmem.scoring.predictions._LEAST_OTHERS", 40)
    twin, folder = saved(vocab_size=401)
    forward = jaxmem.load(folder, devices=jax.devices(), model_shards=2).forward("float32")
    rows = np.random.default_rng(0).integers(0, 401, (6, 12), np.int32)
    others = [token for token in range(401) if token not in rows]
    kept = sorted({*rows.ravel(), *others[: 128 - (401 - len(others))]})
    logits = twin(torch.as_tensor(rows[:, :-1])).logits[:, -6:].detach()
    chosen = logits.gather(-1, torch.as_tensor(rows[:, -6:, None]).long())[..., 0]
    found = dict(predict_tokens(forward, rows, 6, (UNCHANGED,), np.arange(6), rough=True))
    bounds = np.array([found[index][:, 0] for index in range(6)])
    np.testing.assert_allclose(bounds, chosen - logits[..., kept].logsumexp(-1), atol=1e-4)
    assert (bounds > (chosen - logits.logsumexp(-1)).numpy()).all()
    assert forward.readout.head.output.weight.shape[0] == 402  # the model's own is as it was


@pytest.mark.parametrize("epsilon", [0, 2, 9])
def test_a_tier_follows_the_best_choice_of_measure_and_edits(epsilon):
    bounds = -np.random.default_rng(0).exponential(7, (40, 2))
    floors, decodings = {3: -2.0, 5: -9.0}, [Decoding.parse("top_k=9"), Decoding.parse("greedy")]

    def shortfalls(start):
        for (suffix, floor), column in itertools.product(floors.items(), (0, 1)):
            tokens = bounds[start : start + suffix, column]
            for edits in (0, epsilon):
                best = max(map(sum, itertools.combinations(tokens, max(suffix - edits, 0))))
                yield ((0 if column else floor) - best) / log_margin(suffix, edits)

    expected = [max(math.ceil(2 * min(shortfalls(start))), 0) for start in range(35)]
    assert suffix_tiers(bounds, decodings, floors, epsilon, 35).tolist() == expected


def test_every_figure_above_the_floor_is_the_exact_one(exact, triaged):
    assert exact.coverage() > 0.3
    for ours, true in zip(triaged.table.to_pylist(), exact.table.to_pylist(), strict=True):
        if ours.pop("triage") == "skipped":
            assert ours["log_prob"] is None and true["log_prob"] < math.log(1e-6)
        else:
            del ours["triage_stratum"]
            assert ours == pytest.approx(true)
    for ours, true in zip(triaged.documents, exact.documents, strict=True):
        assert (ours.significance, ours.passages) == (true.significance, true.passages)

    for controls in (False, True):
        loss = triaged.triage_loss(controls=controls)
        assert loss.skipped > 150 and (loss.audited, loss.found) == (20, 0)
        assert f"skipped {loss.skipped} of {sum(loss[:3])} windows" in shown(triaged)
    assert triaged.stored()[1]["triage"][0]["controls"] == loss._asdict()
    assert "widened" not in shown(triaged)


def test_a_second_look_spares_searches_and_loses_none(cached_parrot, no_pages):
    book = Document("book", SEEN_EARLY[:700] + unseen(0, 300) + SEEN[:500])
    options = {"prefix": 10, "suffix": [12, 14], "epsilon": 1, "beam_width": 2, "stride": 9}
    true = jaxmem.census(cached_parrot, book, **options).table
    ours = jaxmem.census(cached_parrot, book, triage=True, triage_audit=4, **options).table
    is_above = true["log_prob"].to_numpy() > -4.8 * math.log(10)
    assert (true["log_verbatim"].to_numpy()[is_above] < -20).any()  # some need their edit
    assert ours["log_prob"].filter(is_above) == true["log_prob"].filter(is_above)

    def kept_early(table):
        is_kept = table["triage"].to_numpy() == "kept"
        return is_kept[table["end"].to_numpy() < 700].mean()

    with mock.patch.object(screening, "TIERS_IN_MARGIN", -1):  # none is looked at again
        first = jaxmem.census(cached_parrot, book, triage=True, triage_audit=4, **options).table
    assert kept_early(ours) < 0.2 < 0.6 < kept_early(first)


def test_an_estimate_is_not_replaced_by_its_lower_end(cached_parrot, no_pages):
    """The control's one window is an edit from what the model recites, so τ must be 1."""
    tokenizer = tiny.tokenizer()
    control = Document("control", tokenizer.decode(tokenizer(SEEN)["input_ids"][30:51]) + "~~")
    book = Document("book", SEEN[:300] + unseen(0, 900))
    options = {"prefix": 10, "suffix": 12, "epsilon": 1, "estimator": "sample", "samples": 1}
    options |= {"stride": 100}
    true = jaxmem.census(cached_parrot, book, control, **options)
    ours = jaxmem.census(cached_parrot, book, control, triage=True, triage_audit=1, **options)
    assert ours.triage_loss().skipped
    assert ours.log_threshold() == true.log_threshold() == 0
    assert ours.coverage() == true.coverage() == 0
    assert "though another decoding might" in shown(ours)


def test_a_finding_speaks_only_of_the_control_windows_that_were_scored(exact, triaged):
    ours, true = (jaxmem.reanalyse(each, alpha=0.05) for each in (triaged, exact))
    assert "than any scored passage of the controls" in shown(ours)
    assert "than any passage of the controls" in shown(true)
    assert "Its scored windows do not lift" in _comparison(ours.documents)
    assert "Its windows do not lift" in _comparison(true.documents)


def test_a_small_sample_always_has_a_whole_window(parrot, no_pages):
    book = Document("book", SEEN[:75])  # most of its starts are too near the end
    for seed in range(4):
        table = jaxmem.census(parrot, book, sample=1, seed=seed, **EXACT).table
        assert len(set(table["offset"].to_pylist())) == 1 and 14 in table["suffix"].to_pylist()


def test_a_loss_widens_the_margin_until_none_is_left(parrot):
    book = Document("book", unseen(0, 700) + SEEN_EARLY + unseen(1, 700))
    ours, true = (jaxmem.census(parrot, book, CONTROL, **each) for each in (TRIAGE, EXACT))
    assert ours.groups[0].scores.data["triage"]["margins"] > 1 and "widened" in shown(ours)
    assert ours.coverage() == true.coverage() > 0.4
    assert ours.groups[1].scores.data["triage"]["margins"] == 1


@pytest.mark.parametrize(
    "chances", [[0.2, 0.02], [0, 0, 0, 0.01, 0.01, 0.01], [0.004] * 9, [0] * 8 + [0.03]]
)
def test_the_interval_covers_what_is_lost_after_widening(chances):
    rng, covered, finds = np.random.default_rng(0), [], []
    tiers = np.repeat(np.arange(3, 13), [20, 40, 80, 160, 300, 500, 700, 700, 400, 100])
    is_above = rng.random(len(tiers)) < np.pad(chances, (0, 10))[tiers - 3]
    for _ in range(300):
        audited, strata = draw_audit(tiers, tiers > 2, 100, rng)
        assert audited.sum() == 100 and audited[:60].sum() == 25
        left = tiers > widen(tiers, audited, lambda chosen: chosen & is_above)

        def loss(left, audited=audited, strata=strata):
            masks = (left & audited, left & ~audited, left & audited & is_above)
            counts = (np.bincount(strata[each], minlength=3) for each in masks)
            return estimate_loss(map(Audit, [0] * 3, *counts))

        covered.append((left & ~audited & is_above).sum() <= loss(left).high)
        finds.append(sum(loss(tiers > 2)[3:5]))
    assert np.mean(covered) >= 0.95
    assert abs(np.mean(finds) - is_above.sum()) < 4 * np.std(finds) / math.sqrt(len(finds))


def test_published_rules_never_rest_on_a_triaged_control(parrot, exact, triaged):
    with pytest.raises(JaxmemError, match="control below τ's floor, but its run triaged it"):
        jaxmem.reanalyse(triaged, rules="published")
    with pytest.raises(JaxmemError, match="but its run triaged it"):
        jaxmem.census(parrot, BOOK, triaged, rules="published", **EXACT)
    assert jaxmem.census(None, exact, triaged).p_value() == exact.p_value()

    published = jaxmem.census(parrot, BOOK, CONTROL, rules="published", **TRIAGE)
    assert [group.triaged for group in published.groups] == [True, False]
    assert published.log_threshold() == jaxmem.reanalyse(exact, rules="published").log_threshold()
    assert "sought only the windows above 1e-7" in shown(published)


def test_a_pool_of_triaged_controls_gives_no_lower_p_value(parrot):
    books = [Document("seen", SEEN[:500]), Document("unseen", unseen(9, 500))]
    pool = [Document(str(seed), unseen(seed, 300)) for seed in range(10, 14)]
    options = {"alpha": 0.2, "suffix": 10}
    true = jaxmem.census(parrot, books, pool, **EXACT | options)
    ours = jaxmem.census(parrot, books, pool, **TRIAGE | options | {"triage_audit": 1})
    assert ours.p_value(document="seen") == true.p_value(document="seen") < 1
    assert ours.p_value(document="unseen") == 1


def test_a_run_resumes_without_screening_again(parrot, triaged, tmp_path, monkeypatch, no_pages):
    fed = []

    def interrupted(*arguments, **keywords):
        for entry in predict_tokens(*arguments, **keywords):
            fed.append(entry[0])
            yield entry
            if len(fed) == 10:
                raise KeyboardInterrupt

    def census():
        return jaxmem.census(parrot, BOOK, CONTROL, out=tmp_path, **TRIAGE)

    monkeypatch.setattr(screening, "predict_tokens", interrupted)
    with pytest.raises(KeyboardInterrupt):
        census()
    # The journal has one coarse tier for each suffix, and nothing about any one token.
    (part,) = map(pq.read_table, tmp_path.rglob("*.parquet"))
    assert (
        set(part["dtype"].to_pylist()) == {"|u1"} and max(b"".join(part["data"].to_pylist())) < 16
    )
    with mock.patch.object(jaxmem.Census, "write", side_effect=EOFError), pytest.raises(EOFError):
        census()
    assert fed[10] == 9  # the one chunk whose suffixes had not all ended
    monkeypatch.delattr(screening, "predict_tokens")
    assert census().table == triaged.table


def test_a_long_exact_census_says_what_triage_would_save(model, monkeypatch, capsys):
    def is_advised(**options):
        with pytest.raises(KeyboardInterrupt):
            jaxmem.census(model, BOOK, progress=True, stride=1, **options)
        return "With --triage it would take" in " ".join(capsys.readouterr().err.split())

    monkeypatch.setattr(NewDocument, "scores", mock.Mock(side_effect=KeyboardInterrupt))
    assert not is_advised()
    monkeypatch.setattr(forecast, "_CORE_FLOPS", 1e3)
    assert is_advised() and not is_advised(triage=True) and not is_advised(sample=100)


@pytest.fixture(scope="module")
def near(model):
    """A guarded census, and the same with every search run to its end."""
    texts = Document("book", SEEN), Document("control", SEEN_EARLY[:300])
    stopped = jaxmem.census(model, *texts, **NEAR)
    whole = jaxmem.census(model, *texts, rules="published", **NEAR)
    return stopped, jaxmem.reanalyse(whole, rules="guarded")


def test_an_early_stop_changes_nothing_above_the_floor(near):
    ours, true = (each.groups[0].scores for each in near)
    is_above = true.log_probs() > -1.6 * math.log(10)
    upper, true_upper = (each.log_probs(suffix=4, bound="upper") for each in (ours, true))
    assert is_above.any() and (upper > true_upper + 1e-3).any()
    np.testing.assert_allclose(ours.log_probs()[is_above], true.log_probs()[is_above], atol=1e-4)
    assert (upper >= true_upper - 1e-4).all()
    assert not ours.max_rate().resolved and true.max_rate().resolved
    assert "stopped once they could not reach 0.025" in shown(near[0])
    assert all(each.difference == 0 for each in jaxmem.reanalyse(*near).entries[8:])


def test_published_rules_never_rest_on_stopped_searches(near):
    stopped, whole = near
    with pytest.raises(JaxmemError, match="stopped its searches early"):
        jaxmem.reanalyse(stopped, rules="published")
    with pytest.raises(JaxmemError, match="stopped its searches early"):
        jaxmem.census(None, whole, stopped, rules="published")
    assert jaxmem.census(None, stopped, whole).p_value() == whole.p_value()
