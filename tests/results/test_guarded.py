"""The guarded rules, from their definitions to a finding."""

import gzip
import json
import math
import shutil
from fractions import Fraction
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import lxml.html
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import optimize, stats

import jaxmem
from benchmarks.made_up import census as made_up
from benchmarks.made_up import document
from jaxmem import Census, Document, JaxmemError, cli
from jaxmem.report.formatting import shown_p
from jaxmem.results.groups import Group
from jaxmem.stats import conformal_test
from jaxmem.stats.betting import log_lower_end
from jaxmem.stats.census import LOG_10, guarded_threshold
from jaxmem.stats.documents import BlockTest
from jaxmem.stats.repetition import is_repetitive
from jaxmem.text.copies import is_copy
from tests import tiny
from tests.support.paths import FIXTURES

SEEN = tiny.LICENCE[:6000]
REFRAIN = "Carry the lantern down, over the weir,\n" * 60
WINDOWS = {"prefix": 20, "suffix": 10, "stride": 40, "batch_size": 64}
ZERO = -np.inf


def unseen(seed, characters):
    rng = np.random.default_rng(seed)
    return " ".join(rng.choice(tiny.LICENCE.split(), characters // 2))[:characters]


@pytest.fixture(scope="module")
def parrot():
    """A model that goes on from any six tokens of `SEEN` or of the refrain, and knows no others."""

    def contexts(tokens):
        padded = jnp.pad(tokens, ((0, 0), (5, 0)))
        shifted = (padded[:, lag : lag + tokens.shape[1]] * 7**lag * 131 for lag in range(6))
        return sum(each % 1_000_003 for each in shifted) % 1_000_003

    following = np.full(1_000_003, -1, np.int32)
    for text in (SEEN, REFRAIN):
        tokens = np.array(tiny.tokenizer()(text)["input_ids"])
        tokens = np.pad(tokens, (0, 4000 - len(tokens)), constant_values=-1)
        known = tokens[1:] >= 0
        following[np.asarray(jax.jit(contexts)(tokens[None]))[0, :-1][known]] = tokens[1:][known]

    def logits(following, tokens):
        return 9.0 * jax.nn.one_hot(following[contexts(tokens)], tiny.VOCABULARY)

    return jaxmem.wrap(logits, following, tiny.tokenizer(), context=64, devices=jax.devices()[:1])


def fresh_by_hand(tokens, prefix):
    pairs = list(zip([None, *tokens], tokens, strict=False))
    return sum(pairs[at] not in pairs[:at] for at in range(prefix, len(tokens)))


def test_repetitive_rows_follow_the_definition():
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, rng.integers(2, 9), rng.integers(8, 40)) for _ in range(300)]
    prefixes = rng.integers(0, 5, 300)
    suffixes = np.array(
        [[3, len(row) - prefix] for row, prefix in zip(rows, prefixes, strict=True)]
    )
    expected = [
        [fresh_by_hand(row[: prefix + n].tolist(), prefix) < n / 2 for n in lengths]
        for row, prefix, lengths in zip(rows, prefixes, suffixes, strict=True)
    ]
    assert is_repetitive(rows, prefixes, suffixes).tolist() == expected
    assert 0.2 < np.mean(expected, axis=0)[1] < 0.8


def test_the_threshold_has_a_floor_and_never_falls():
    exponents = [ZERO, -60, -20.5, -20, -19.5, -3]
    found = [guarded_threshold([ZERO, each * LOG_10], 50).log / LOG_10 for each in exponents]
    assert found == pytest.approx([-20, -20, -20, -20, -19, -3])
    assert guarded_threshold([ZERO], suffix=10).log == pytest.approx(math.log(1e-4))
    one, other = (made_up([[-9, -30]], [[ZERO] * 3], budget=budget) for budget in (1e5, 1e12))
    assert one.coverage() == other.coverage() > 0


def test_the_block_test_is_a_hypergeometric_tail():
    rng = np.random.default_rng(1)
    for _ in range(100):
        m, n = map(int, rng.integers(1, 60, 2))
        test = BlockTest(k := int(rng.integers(0, m + 1)), m, n)
        assert test.p_value == pytest.approx(stats.hypergeom.pmf(k, m + n, m, k))
        if k:
            least = test.characters_needed(0.01, 1000 * n) // 1000
            exact = [
                Fraction(math.comb(m, k), math.comb(m + each, k)) for each in (least, least - 1)
            ]
            assert exact[0] <= Fraction(1, 100) < exact[1]
    assert BlockTest(2, 4, 6).characters_needed(0.01, present=12_000) == 64_000  # half count
    assert BlockTest(2000, 2000, 2000).p_value > 0


def test_only_windows_wholly_inside_a_block_count_and_only_by_the_margin():
    def p_value(high, score=-10, **more):
        book = np.where(np.isin(np.arange(46), high), score, ZERO)  # 4,940 characters
        groups = document(book, "candidate", stride=100, **more), document([-30] * 20, "control")
        return Census(groups, ((0, 1),)).p_value()

    assert p_value([0, 3, 15]) == pytest.approx(5 / 25 * 4 / 24)
    assert p_value([6, 19]) == 1  # from 600 to 1,040, and from 1,900 to 2,340
    assert (p_value([0], score=-15.1), p_value([0], score=-14.9)) == (1, 5 / 25)
    assert p_value([0, 15], repetitive=True) == 1


def test_an_inconclusive_document_has_measurements_and_no_verdict():
    census = made_up([[-2, -3, ZERO, ZERO]], [[ZERO] * 4])
    assert census.p_value() == pytest.approx(4 / 8 * 3 / 7) and census.coverage() == 0.11
    assert census.verdict() == "inconclusive"
    assert {each["verdict"] for each in census.passages()} == {"no claim"}
    assert census.document().figures["coverage_by_verdict"]["no claim"] == 1
    assert "about 32,000 characters of control" in " ".join(repr(census).split())
    assert made_up([[-2, -3, ZERO, ZERO]], [[ZERO] * 32]).verdict() == "memorized"
    assert made_up([[-2, -3, ZERO, ZERO]], [[ZERO] * 31]).verdict() == "inconclusive"


def test_a_pool_is_cut_to_the_documents_length_and_pays_for_being_short():
    book, low = [-9, ZERO, ZERO, ZERO], [-30] * 4
    exact = made_up([book], [low] * 9, alpha=0.1)
    assert (exact.p_value(), exact.verdict()) == (0.1, "memorized")
    assert exact.document().figures["test"]["basis"] == "certified"
    assert (
        made_up([book], [low] * 8, alpha=0.1).document().figures["test"]["basis"] == "conditional"
    )

    longer = made_up([book], [[*low, -2], *[low] * 8], alpha=0.1)
    assert longer.p_value() == 0.1 and longer.log_threshold() == pytest.approx(-2 * LOG_10)
    assert longer.verdict() == "inconclusive"  # τ comes from all of every control
    assert made_up([book], [book, *[low] * 8], alpha=0.1).p_value() == 0.2
    short = made_up([book], [low[:2]] * 9, alpha=0.1)
    assert short.p_value() == 0.2 and "10 more controls" in " ".join(repr(short).split())

    copies = Census((exact.groups[0], *[exact.groups[1]] * 9), exact.pairs)
    assert copies.p_value() == 4 / 8  # one control, nine times over


def test_a_pool_pays_for_windows_that_it_lacks():
    def p_value(controls):
        groups = document([-9] * 45, "candidate", stride=10, alpha=0.1), *controls
        return Census(groups, (tuple(range(len(groups))),)).p_value()

    def control(windows, removed=0):
        group = document([-30] * windows, "control", stride=10)
        reasons = pa.array(["seen"] * removed + [None] * (windows - removed), pa.string())
        return Group("control", group.scores.with_columns(contaminated=reasons))

    assert p_value([control(45) for _ in range(9)]) == 0.1
    assert p_value([control(45, removed=11) for _ in range(9)]) == pytest.approx(0.1 * 880 / 770)
    assert p_value([control(1) for _ in range(99)]) == pytest.approx(45 / 1.5 / 100)


def test_copies_are_found_as_by_looking_at_every_earlier_place():
    rng = np.random.default_rng(7)
    pieces = ["".join(rng.choice(list("abé漢 "), rng.integers(20, 200))) for _ in range(6)]
    for text in ["", "short", *("".join(rng.choice(pieces, 8)) for _ in range(10))]:
        copied = np.zeros(len(text), bool)
        for at in range(len(text) - 63):
            copied[at : at + 64] |= text.find(text[at : at + 64]) < at
        start = np.arange(0, len(text), 7)
        end = np.minimum(start + 50, len(text))
        expected = [copied[a:b].mean() > 0.5 for a, b in zip(start, end, strict=True)]
        assert is_copy(text, start, end).tolist() == expected
    assert any(expected) and not all(expected)


def test_a_library_is_judged_by_q_values():
    books = [[-2] * count + [ZERO] * (10 - count) for count in (9, 6, 0, 0, 0, 1)]
    census = made_up(books, [[ZERO] * 10])
    names = [each.book.group.name for each in census.across()]
    p_values = [census.p_value(document=name) for name in names]
    q_values = [census.q_value(document=name) for name in names]
    assert q_values == pytest.approx(stats.false_discovery_control(p_values))
    assert p_values[1] < 0.01 < q_values[1]
    assert [census.verdict(document=name) for name in names[:2]] == ["memorized", "inconclusive"]


def test_weighted_p_values_follow_the_definition():
    rng = np.random.default_rng(2)
    scores, odds = -rng.integers(0, 30, (2, 80)).astype(float), rng.lognormal(0, 1.5, (2, 80))
    test = conformal_test(*scores, alpha=0.2, log_odds=tuple(np.log(odds)))
    plain = conformal_test(*scores, alpha=0.2)
    weighted = [
        (w + odds[1][scores[1] >= s].sum()) / (w + odds[1].sum())
        for s, w in zip(scores[0], odds[0], strict=True)
    ]
    assert test.p_values == pytest.approx(np.maximum(weighted, plain.p_values))
    assert test.certified_level is None and test.calibrated_rate <= plain.calibrated_rate
    even = conformal_test(*scores, alpha=0.2, log_odds=(np.zeros(80), np.zeros(80)))
    assert even.calibrated_rate == pytest.approx(plain.calibrated_rate)


def test_the_lower_end_of_an_estimate_solves_its_equation():
    def wealth(mean, estimates):
        stakes = np.array([[0.25], [0.5], [0.75], [0.9], [1]])
        return np.prod(1 - stakes + stakes * estimates / mean, axis=1).mean()

    for estimates in np.random.default_rng(3).lognormal(0, 2, (20, 5)):
        for target in (40, 120):
            root = optimize.brentq(lambda m, x=estimates, t=target: wealth(m, x) - t, 1e-9, 1e9)
            found = log_lower_end(np.log(estimates) - 900, 1 / target) + 900
            assert found == pytest.approx(math.log(root), abs=1e-4)
    assert log_lower_end(np.full(5, ZERO)) == ZERO


def test_a_p_value_is_never_shown_smaller_than_it_is():
    shown = list(map(shown_p, (1, 0.01, 0.0101, 0.005, 1.41e-6, 1e-300)))
    assert shown == ["1", "0.01", "0.011", "0.005", "1.5e-6", "1e-300"]


@pytest.fixture(scope="module")
def finding(parrot, tmp_path_factory):
    home = tmp_path_factory.mktemp("finding")
    (home / "pool").mkdir()
    for name, text in {"seen": SEEN, "a": unseen(0, 3000), "b": unseen(1, 3000)}.items():
        (home / "pool" / f"{name}.txt").write_text(text)
    jaxmem.census(parrot, home / "pool/seen.txt", home / "pool", out=home / "run", **WINDOWS)
    return home / "run"


def test_every_output_gives_the_same_finding(finding):
    census, p = jaxmem.open_run(finding), 1 / math.comb(12, 6)
    assert [group.role for group in census.groups] == ["candidate", "control", "control"]
    assert census.p_value() == pytest.approx(p) and census.verdict() == "memorized"
    summary = json.loads((finding / "summary.json").read_text())
    figures = summary["figures"][0]
    assert (summary["rules"], figures["verdict"]) == ("guarded", "memorized")
    assert figures["p_value"] == pytest.approx(p)
    table = pq.read_table(finding / "scores.parquet").slice(0, 1).to_pylist()[0]
    assert (table["verdict"], table["p_value"]) == ("extractable", pytest.approx(p))
    page = lxml.html.parse(finding / "report.html").xpath("//div[@class='finding']/p")[0].text
    for shown in (page, " ".join(repr(census).split())):
        assert "of seen.txt counts as memorized (p = 0.0011, conditional)." in shown
        assert "for each passage, prompted with the original's own words" in shown


def test_analysing_again_changes_the_level_or_the_rules(finding):
    found, strict = jaxmem.open_run(finding), jaxmem.reanalyse(finding, alpha=0.001)
    assert strict.verdict() == "inconclusive" and strict.coverage() == found.coverage() > 0
    assert set(strict.table["verdict"].drop_null().to_pylist()) == {"no claim"}
    assert (
        strict.page().finding[0].startswith("Inconclusive for seen.txt (p = 0.0011, conditional)")
    )
    published = jaxmem.reanalyse(strict, rules="published")
    assert published.verdict() == "memorized" and "has no error rate" in repr(published)
    assert jaxmem.reanalyse(published, budget=10).rules == "published"
    assert jaxmem.census(None, published, published).rules == "guarded"
    for refused in (published.p_value, lambda: jaxmem.reanalyse(published, alpha=0.05)):
        with pytest.raises(JaxmemError, match="rules=guarded"):
            refused()
    with pytest.raises(JaxmemError, match="differ in their rules"):
        jaxmem.reanalyse(finding, published)


def test_a_refrain_is_copied_and_not_remembered(parrot):
    options = WINDOWS | {"prefix": 40}
    census = jaxmem.census(parrot, REFRAIN, Document("control", unseen(2, 1500)), **options)
    assert census.coverage() == 0 and census.verdict() == "inconclusive"
    assert census.document().figures["repetitive"] == census.document().figures["windows"]
    assert jaxmem.reanalyse(census, rules="published").coverage() > 0.3


def test_a_repeated_passage_and_a_respaced_control_count_once(parrot):
    book = "".join(f"{unseen(seed, 600 + seed)}\n{SEEN[700:1000]}" for seed in range(8))
    controls = [Document(str(n), unseen(9, 7000) + "\n" * n) for n in range(3)]
    census = jaxmem.census(parrot, book, controls, **WINDOWS)
    test = census.document().significance.test
    assert len(census.passages()) >= 8 and census.verdict() == "inconclusive"
    assert test.passing <= 2 and test.control_blocks == 7
    scores = census.groups[0].scores
    naive = Group("candidate", scores.with_columns(copy=np.zeros(len(scores.table), bool)))
    assert Census((naive, *census.groups[1:]), census.pairs).verdict() == "memorized"


def test_what_the_controls_support_is_said_before_any_weights_load(model, capsys, caplog):
    def said(command, data, controls, **options):
        with mock.patch.object(type(model), "forward", None), pytest.raises(TypeError):
            command(model, data, controls, prefix=4, suffix=4, **options)
        return " ".join((capsys.readouterr().err + caplog.text).split())

    rows = np.arange(30 * 8).reshape(30, 8)
    stated = said(jaxmem.calibrate, rows[15:], np.tile(rows[:15], (10, 1)), progress=True)
    assert "15 distinct controls, the least p-value is 0.063" in stated and "84 more" in stated
    stated = said(jaxmem.census, Document("a", SEEN[:2000]), Document("b", unseen(0, 3000)))
    assert "least p-value is about 0.1 (conditional)" in stated  # 2/5 × 1/4
    assert "10,000 more characters" in stated  # 2/15 × 1/14 is the first under 0.01
    sparse = said(jaxmem.census, Document("a", SEEN), Document("b", unseen(0, 6000)), stride=2000)
    assert "least p-value is about 0.05 " in sparse  # three blocks of each have a window
    assert "give --controls" in said(jaxmem.census, Document("a", SEEN), None, progress=True)
    with pytest.raises(JaxmemError, match="controls must be other text"):
        jaxmem.census(model, Document("a", SEEN), Document("b", SEEN), prefix=4, suffix=4)


def rows_of(text, count):
    tokens = tiny.tokenizer()(text)["input_ids"]
    return np.reshape(tokens[: 30 * count], (count, 30))


ROWS = {"prefix": 20, "suffix": 10, "batch_size": 64}


def test_equal_sequences_count_once(parrot):
    new, header = rows_of(unseen(3, 20_000), 260), rows_of(SEEN, 5)[4:]
    padded = jaxmem.calibrate(parrot, new[:50], np.tile(new[50:65], (10, 1)), **ROWS)
    assert len(padded.test().controls) == 15 and padded.test().certified_level == 0
    assert jaxmem.reanalyse(padded, rules="published").test().certified_level == 1 / 151

    candidates = np.concatenate([np.tile(header, (8, 1)), new[:52]])
    result = jaxmem.calibrate(parrot, candidates, new[50:], **ROWS)
    figures = result.stored()[1]["figures"][0]
    assert [figures[name] for name in ("candidates", "memorized", "in_both_groups")] == [53, 1, 2]
    assert figures["expected_by_chance"] == pytest.approx(53 / 211) and figures["discoveries"] == 0
    assert figures["verdict"] == "inconclusive"
    assert f"may be zero, or as high as {result.rate().high:.2%}" in result.page().finding[0]
    assert result.table["p_value"][:8].to_pylist() == [1 / 211] * 8
    published = jaxmem.reanalyse(result, rules="published")
    assert published.rate() > 0.12 and published.strata[0].verdict == "memorized"

    with pytest.raises(JaxmemError, match="26 sequences are among both the 50 distinct"):
        jaxmem.calibrate(parrot, new[:50], new[24:], **ROWS)
    fewer = jaxmem.calibrate(parrot, new[:50], new[24:], exclude=[{"id": 0, "reason": "x"}], **ROWS)
    assert fewer.strata[0].shared == 25


def test_a_groups_discoveries_are_those_of_the_table(parrot):
    new, seen = rows_of(unseen(8, 20_000), 240), rows_of(SEEN, 10)[6:]
    rows = [
        {"tokens": row, "kind": "seen" if i < 4 else "new"}
        for i, row in enumerate([*seen, *new[:100]])
    ]
    stratum = jaxmem.calibrate(parrot, rows, new[100:], group_by="kind", alpha=0.05, **ROWS).strata[
        0
    ]
    assert stratum.by_group["seen"].memorized.all() and stratum.q_values.min() > 0.05
    assert stratum.discoveries_by_group == {"new": 0, "seen": 0}


def test_repetitive_rows_count_as_zero_in_both_groups_and_stay_in_raw_rates(parrot):
    tokens = tiny.tokenizer()(REFRAIN)["input_ids"]
    refrains = [tokens[start : start + 50] for start in range(4)]
    new = np.reshape(tiny.tokenizer()(unseen(4, 8000))["input_ids"][:2000], (40, 50))
    options = ROWS | {"prefix": 40, "alpha": 0.1}
    result = jaxmem.calibrate(
        parrot, [*refrains[:3], *new[:20]], [refrains[3], *new[20:]], **options
    )
    assert result.strata[0].repetitive == {"candidate": 3, "control": 1}
    assert not result.test().memorized[:3].any() and result.test().controls[0] == ZERO
    assert result.within_budget(result.strata[0].measure)["candidate"].count >= 3
    assert jaxmem.reanalyse(result, rules="published").test().candidates[:3].min() > -1


def test_candidates_unlike_every_control_get_no_claim(parrot):
    controls = np.random.default_rng(5).integers(1, 40, (150, 30))
    result = jaxmem.calibrate(parrot, rows_of(SEEN, 60), controls, **ROWS)
    assert result.blind_baseline["distinguishable"] and result.test().certified_level is None
    assert result.test().raw_rate > 0.8 and not result.test().memorized.any()
    assert result.rate().low < 0 and result.rate().high > 0.8
    assert jaxmem.reanalyse(result, rules="published").rate().low > 0.7
    again = jaxmem.calibrate(None, result, result, alpha=0.05)  # with no files to read again
    assert again.test().certified_level is None and not again.test().memorized.any()
    with pytest.raises(JaxmemError, match="not well matched, and cannot be checked again"):
        jaxmem.calibrate(parrot, rows_of(SEEN, 60), result, **ROWS)
    unchecked = jaxmem.calibrate(
        parrot, rows_of(SEEN, 60), jaxmem.score(parrot, controls, **ROWS), **ROWS
    )
    assert unchecked.test().certified_level is None and "was not checked" in repr(unchecked)

    # Controls like the candidates are of no help once they are removed.
    removed = [{"id": 150 + each, "reason": "seen"} for each in range(25)]
    padded = np.concatenate([controls, rows_of(SEEN, 85)[60:]])
    without = jaxmem.calibrate(parrot, rows_of(SEEN, 60), padded, exclude=removed, **ROWS)
    assert without.blind_baseline == result.blind_baseline


def test_rates_allow_for_copies_and_documents(parrot):
    rows = np.concatenate([rows_of(SEEN, 5), rows_of(unseen(6, 2000), 15)])
    scores = jaxmem.score(parrot, np.tile(rows, (10, 1)), **ROWS)
    rate, once = scores.greedy_rate(), scores.greedy_rate(distinct=True)
    exact = stats.binomtest(once.count, 20).proportion_ci()
    assert rate.total == 200 and (rate.low, rate.high) == pytest.approx(exact)
    texts = [SEEN[:2000], SEEN[2000:4000], *(unseen(seed, 2000) for seed in range(4))]
    rate = jaxmem.score(parrot, texts, offset="random", per_document=20, **ROWS).greedy_rate()
    assert rate.low < 0.1 and rate.high > 0.6  # two documents of six, and not 40 rows of 120


@pytest.mark.parametrize("command", ["calibrate", "census"])
def test_a_stored_run_is_published_until_its_originals_make_it_guarded(
    command, tmp_path, monkeypatch
):
    fixtures = FIXTURES / "runs-0.2.0"
    monkeypatch.chdir(shutil.copytree(fixtures, tmp_path / "released"))
    stored = jaxmem.open_run(command)
    assert stored.rules == jaxmem.reanalyse(command, budget=10).rules == "published"
    files = [Path(group.scores.data["path"]) for group in stored.groups]
    moved = [file.rename(f"moved-{file.name}") for file in files]
    with pytest.raises(SystemExit, match=f"guarded rules need the text of {files[0].name}"):
        cli.main(["report", command, "--rules=guarded"])

    guarded = jaxmem.reanalyse(command, rules="guarded", originals=moved)
    settings = stored.groups[0].scores.provenance["settings"]
    options = {
        n: settings[n] for n in ("prefix", "suffix", "decoding", "stride", "alpha") if n in settings
    }
    fresh = getattr(jaxmem, command)("model", *moved, **options)
    for column in ("repetitive", "p_value", "verdict"):
        assert guarded.table[column] == fresh.table[column]


@pytest.mark.pretrained
def test_a_song_and_a_release_schedule_get_no_verdict(data_folder):
    with gzip.open(data_folder / "peps" / "since_2022.jsonl.gz") as file:
        peps = {row["id"]: row["text"] for row in map(json.loads, file)}
    schedule, control = (Document(name, peps[name]) for name in ("pep-0790", "pep-0719"))
    documents = [data_folder / "faults" / "refrain.txt", schedule]
    census = jaxmem.census("EleutherAI/pythia-70m", documents, control, stride=50, batch_size=16)
    assert [each.verdict for each in census.across()] == ["inconclusive"] * 2
    assert census.coverage() == 0 and jaxmem.reanalyse(census, rules="published").coverage() > 0.3
