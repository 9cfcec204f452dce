"""Calibrations, comparisons and sweeps with metrics, whose values are taken as given."""

import csv
import json
from dataclasses import replace
from unittest import mock

import lxml.html
import numpy as np
import pytest
from scipy import stats

import jaxmem
from jaxmem import JaxmemError
from jaxmem.report.support import calibration_support
from tests import oracle, tiny

OPTIONS = {"prefix": 4, "suffix": 6, "decoding": "top_k=300", "metric": ["min_k", "loss"]}
PUBLISHED = {"alpha": 0.05, "rules": "published"}  # the two groups are not matched


def auc(candidates, controls):
    return stats.mannwhitneyu(candidates, controls).statistic / len(candidates) / len(controls)


def p_values(candidates, controls):
    return np.array([(1 + np.sum(controls >= each)) / (len(controls) + 1) for each in candidates])


def values(result, metric, **which):
    return result.candidates.scores.metric(metric, **which), result.controls.scores.metric(metric)


def words(text):
    return " ".join(str(text).split())


def page_of(folder):
    return words(lxml.html.parse(folder / "report.html").getroot().text_content())


@pytest.fixture(scope="module")
def tables(twin):
    rng = np.random.default_rng(0)
    noise = rng.integers(0, tiny.VOCABULARY, (150, 10))
    noise[[29, 149]] = [7, 8] * 5, [9, 8] * 5  # repetitive
    rows = np.concatenate([oracle.likely_rows(twin, rng, 30, 4, 6), noise[:30]]).tolist()
    kinds = ["likely"] * 30 + ["<b>noise"] * 30
    return [{"tokens": r, "kind": k} for r, k in zip(rows, kinds, strict=True)], noise[30:]


@pytest.fixture(scope="module")
def result(model, tables):
    return jaxmem.calibrate(model, *tables, group_by="kind", **OPTIONS, **PUBLISHED)


def test_the_first_metric_gives_the_verdicts(result):
    expected = p_values(*values(result, "min_k"))
    assert result.metrics == ("min_k", "loss", "extraction")
    assert list(expected) != list(p_values(*values(result, "loss")))
    for decoding in ("top_k=300", "greedy"):
        rows = [r for r in result.table.to_pylist() if r["decoding"] == decoding][:60]
        assert [row["p_value"] for row in rows] == list(expected)
        assert [row["exposure"] for row in rows] == pytest.approx(-np.log2(expected))
        verdicts = np.where(expected <= 0.05, "memorized", "no claim")
        assert [row["verdict"] for row in rows] == list(verdicts) and len(set(verdicts)) == 2
    assert result.rate() == pytest.approx(np.mean(expected <= 0.05) - 6 / 121)

    summary = result.stored()[1]
    listed = [(each["metric"], each["decoding"], each["verdict"]) for each in summary["figures"]]
    assert summary["verdicts_by"] == "min_k" and listed == [
        ("min_k", None, "memorized"),
        ("loss", None, None),
        ("extraction", "top_k=300", None),
        ("extraction", "greedy", None),
    ]
    assert "The verdicts are by min_k, which was named first" in words(result)


@pytest.mark.parametrize("metric", ["loss", "min_k", "extraction"])
def test_the_methods_take_a_metric(result, metric):
    candidates, controls = values(result, metric)
    assert result.auc(metric=metric) == pytest.approx(auc(candidates, controls))
    assert result.auc(metric=metric, group="likely") == pytest.approx(
        auc(candidates[:30], controls)
    )
    assert result.true_positive_rate(0.05, metric=metric) == np.mean(
        candidates > np.sort(controls)[-7]
    )
    assert result.exposure(metric=metric) == pytest.approx(-np.log2(p_values(candidates, controls)))
    assert list(result.test(metric=metric).candidates) == list(candidates)


def test_a_decoding_means_q_and_other_choices_are_refused(result):
    assert result.test("greedy").greedy and not result.test("greedy", metric="loss").greedy
    with pytest.raises(JaxmemError, match=r"no metric 'zlib'; it has min_k, loss, extraction$"):
        result.auc(metric="zlib")
    with pytest.raises(JaxmemError, match=r"0\.1% needs 1,000 controls, and there are 120"):
        result.true_positive_rate(0.001)


def test_guarded_rules_apply_to_a_metric_and_leave_its_auc(result):
    guarded = jaxmem.reanalyse(result, rules="guarded")
    test = guarded.test()
    for group, tested in zip(guarded.groups, (test.candidates, test.controls), strict=True):
        repetitive = group.scores.rows()["repetitive"].to_numpy()
        assert repetitive[-1] and list(tested) == list(
            np.where(repetitive, -np.inf, group.scores.metric("min_k"))
        )
    odds = [np.linspace(-3, 3, len(group.scores.table)) for group in guarded.groups]
    weighted = replace(
        guarded,
        **{
            name: replace(group, scores=group.scores.with_columns(log_odds=each))
            for name, group, each in zip(
                ("candidates", "controls"), guarded.groups, odds, strict=True
            )
        },
    )
    ours, theirs = (np.exp(each[::2]) for each in odds)
    as_high = (test.controls >= test.candidates[:, None]) @ theirs
    plain = p_values(test.candidates, test.controls)
    expected = np.maximum(plain, (ours + as_high) / (ours + theirs.sum()))
    assert weighted.test().p_values == pytest.approx(expected) and (expected > plain).any()
    assert weighted.auc() == result.auc()
    assert guarded.metrics == result.metrics and guarded.auc() == result.auc()


def test_finished_runs_change_their_metric_only_when_told(model, tables, result, tmp_path):
    assert jaxmem.calibrate(None, result, result, **PUBLISHED).metrics == result.metrics
    by_q = jaxmem.calibrate(None, result, result, metric=["extraction", "loss"], **PUBLISHED)
    assert by_q.table["p_value"].to_pylist()[:120:2] == list(
        p_values(*values(result, "extraction"))
    )
    assert by_q.auc(metric="loss") == result.auc(metric="loss")
    options = {name: value for name, value in OPTIONS.items() if name != "metric"}
    with pytest.raises(
        JaxmemError, match="verdicts by min_k, and here they would be by extraction"
    ):
        jaxmem.calibrate(model, tables[0], result, **options, **PUBLISHED)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_named(result, bad):
    scores = result.controls.scores
    column = scores.table["metric_min_k"].to_numpy().copy()
    column[6:8] = bad
    broken = scores.with_columns(metric_min_k=column)
    with pytest.raises(JaxmemError, match=f"the row with id '3' scores {bad} under min_k"):
        jaxmem.calibrate(None, result, broken, **PUBLISHED).rate()


def test_one_curve_pools_the_strata_of_pairs(model, tables):
    rows = [each["tokens"] for each in tables[0]], tables[1].tolist()
    pairs = [[(row[:4], row[4 : 7 + n % 3]) for n, row in enumerate(each)] for each in rows]
    result = jaxmem.calibrate(model, *pairs, metric="loss", **PUBLISHED)
    candidates, controls = values(result, "loss")
    assert result.auc() == pytest.approx(auc(candidates, controls))
    assert result.auc(suffix=4) == pytest.approx(auc(candidates[1::3], controls[1::3]))
    assert result.exposure()[2::3] == pytest.approx(
        -np.log2(p_values(candidates[2::3], controls[2::3]))
    )
    with pytest.raises(JaxmemError, match="choose one stratum"):
        result.test()
    first = result.summary().headlines[0]
    assert (first.label, first.auc, first.sequences) == ("loss, whole suffix", result.auc(), 60)


def whole_texts(tables):
    """Suffixes of 3, 4 and 5 tokens in turn."""
    rows = [each["tokens"] for each in tables[0]], tables[1].tolist()
    ours, theirs = ([row[: 7 + n % 3] for n, row in enumerate(each)] for each in rows)
    kinds = [each["kind"] for each in tables[0]]
    labelled = [{"tokens": row, "kind": kind} for row, kind in zip(ours, kinds, strict=True)]
    return labelled, theirs


def test_whole_texts_get_one_rate_and_one_verdict(model, tables, tmp_path):
    ours, theirs = whole_texts(tables)
    theirs = [row for n, row in enumerate(theirs) if len(row) < 9 or n < 9]
    options = {"prefix": 4, "suffix": "all", "metric": ["loss", "min_k"], "group_by": "kind"}
    result = jaxmem.calibrate(model, ours, theirs, out=tmp_path, **options, **PUBLISHED)
    candidates, controls = values(result, "loss")
    lengths = np.array([len(row) - 4 for row in theirs])
    gains = np.zeros(60)  # the longest have 3 controls, and add nothing
    for n in (0, 1):
        gains[n::3] = (p_values(candidates[n::3], controls[lengths == 3 + n]) <= 0.05) - 2 / 41
    assert result.rate() == pytest.approx(gains.mean()) and result.rate().low > 0
    assert result.rate().high > gains.mean() + 20 / 60
    assert result.rate(group="likely") == pytest.approx(gains[:30].mean())
    assert result.rate(suffix=4) == pytest.approx(gains[1::3].mean())
    assert (result.rate(suffix="all"), result.auc(suffix="all")) == (result.rate(), result.auc())
    assert list(result.candidates.scores.metric("loss", suffix="all")) == list(candidates)

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert not any(each["verdict"] for each in summary["figures"])
    pooled = summary["all_lengths"][0]
    assert (pooled["verdict"], pooled["untested"]) == ("memorized", 20)
    assert pooled["calibrated_rate"]["rate"] == pytest.approx(gains.mean())
    assert [each.verdict for each in result.summary().headlines if each.verdict] == ["memorized"]
    for shown in (words(result), page_of(tmp_path)):
        assert "For 20 of the candidates there are too few controls" in shown
        assert shown.count("Cut at the model's context") == 1
    assert "in 2 of 3 strata of length, which hold 40 of" in calibration_support(result).statement

    after = jaxmem.calibrate(None, unlearned(result.candidates.scores), result, **PUBLISHED)
    change = next(e for e in jaxmem.reanalyse(result, after).entries if e.run == "run 2")
    assert change.difference == pytest.approx(after.rate() - result.rate())
    assert change.difference.high < 0

    strict = jaxmem.reanalyse(result, alpha=0.01)
    assert "The most in any of the 3 strata of length are 40" in words(strict)
    with pytest.raises(JaxmemError, match="needs 99 controls in a stratum"):
        strict.rate()


def test_a_verdict_by_the_reference_says_what_else_gives_it(model, tables, result, tmp_path):
    options = {"prefix": 4, "suffix": 6, "reference": model, "out": tmp_path}
    found = jaxmem.calibrate(model, tables[0][:4], tables[1][:4], **options, **PUBLISHED)
    limit = "one that was trained on the controls"
    assert limit in words(found) and limit in page_of(tmp_path) and limit not in words(result)


def test_a_classifier_that_could_never_pass_does_not_vouch_for_the_controls(model, tables):
    found = jaxmem.calibrate(model, tables[0][:8], tables[1][:8], **OPTIONS, **PUBLISHED)
    assert found.blind_baseline["chance"] > 1
    assert "too few documents to check" in words(found) and "could not tell" not in words(found)


def test_a_plot_of_one_curve(result):
    labels = [line.get_label() for line in result.plot_roc(metric="loss").axes[0].lines]
    assert labels == ["loss", "blind baseline", "chance"]


def test_scoring_below_the_controls_is_stated(result, tmp_path):
    assert "below the controls" not in words(result)
    groups = result.controls.scores, result.candidates.scores
    reversed_ = jaxmem.calibrate(None, *groups, group_by=None, out=tmp_path, **PUBLISHED)
    stated = f"The candidates score below the controls (min_k: AUC {1 - result.auc():.3f}"
    assert stated in words(reversed_) and stated in page_of(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["candidates_score_below_controls"][0] == "min_k, 6-token suffix"
    assert [each["rate"] for each in summary["roc"][0]["true_positive_rates"]][:2] == [None, None]
    assert "needs 100 controls" in page_of(tmp_path) and (tmp_path / "roc.png").exists()

    (ax,) = jaxmem.open_run(tmp_path).plot_roc().axes
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert [line.get_label() for line in ax.lines][:3] == ["min_k", "loss", "top_k=300"]
    assert "blind baseline" in [line.get_label() for line in result.plot_roc().axes[0].lines]


def unlearned(scores):
    """The first 20 texts lose their scores, and the later ones more."""
    loss = np.repeat(np.where(np.arange(60) < 20, 3 + np.arange(60) / 10, 0), 2)
    names = ("metric_min_k", "metric_loss", "log_prob")
    return scores.with_columns(**{name: scores.table[name].to_numpy() - loss for name in names})


def test_a_comparison_keeps_groups_and_metrics(result, tmp_path):
    scores = unlearned(result.candidates.scores)
    after = jaxmem.calibrate(None, scores, result, **PUBLISHED)
    comparison = jaxmem.reanalyse(result, after, out=tmp_path)
    rates = {(e.metric, e.group): e for e in comparison.entries if e.run == "run 2"}
    assert rates["min_k", "likely"].difference == pytest.approx(
        after.rate(group="likely") - result.rate(group="likely")
    )
    assert rates["min_k", None].verdict and not rates["loss", None].verdict
    aucs = {(e.metric, e.group): e.difference for e in comparison.score_entries}
    before, now = (auc(*values(each, "loss", group="likely")) for each in (result, after))
    assert aucs["loss", "likely"] == pytest.approx(now - before) and aucs["loss", "likely"].high < 0
    assert aucs["loss", "<b>noise"] == 0

    changed = comparison.changed["run 2"]
    assert (changed.metric, changed.rose, changed.fell) == ("min_k", 0, 20)
    assert [each.id for each in changed.texts] == [str(row) for row in range(19, -1, -1)]
    assert changed.texts[0].after - changed.texts[0].before == pytest.approx(-4.9)
    stored = json.loads((tmp_path / "summary.json").read_text())["changed"]["run 2"]["texts"]
    assert stored[0].keys() == {"id", "row", "start", "end", "group", "before", "after"}
    assert "kind <b>noise" in page_of(tmp_path) and "0 rose and 20 fell" in words(comparison)


def test_runs_without_controls_compare_means(result):
    before = result.candidates.scores
    comparison = jaxmem.reanalyse(before, after := unlearned(before))
    means = {(e.metric, e.group): e for e in comparison.score_entries}
    paired = stats.ttest_rel(*(each.metric("loss", group="likely") for each in (after, before)))
    found = means["loss", "likely"].difference
    assert (found.low, found.high) == pytest.approx(paired.confidence_interval())
    assert means["loss", None].value == pytest.approx(after.metric("loss").mean())
    assert {each.group for each in comparison.entries} == {None, "likely", "<b>noise"}


def test_a_fall_to_zero_ranks_by_where_it_began(result):
    def scores(*log_q):
        column = np.repeat(np.append(log_q, np.full(57, -np.inf)), 2)
        return result.candidates.scores.with_columns(log_prob=column).revised(metric=())

    comparison = jaxmem.reanalyse(scores(-140, -0.1, -1), scores(-np.inf, -70, -np.inf))
    assert [each.id for each in comparison.changed["run 2"].texts] == ["2", "1", "0"]


def test_a_sweep_has_each_metric(folder, tables, result, tmp_path):
    rows = [{"tokens": each["tokens"], "seen": 1} for each in tables[0]]
    rows += [{"tokens": each, "seen": 0} for each in tables[1].tolist()]
    procedures = {"test": {"command": "calibrate", "label_column": "seen", **PUBLISHED}, "all": {}}
    config = {
        "models": folder,
        "data": {"rows": rows},
        "procedures": procedures,
        "options": OPTIONS,
    }
    with mock.patch.object(jaxmem.Scores, "page"), mock.patch.object(jaxmem.Calibration, "page"):
        sweep = jaxmem.sweep(config, out=tmp_path)
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as stream:
        table = {(r["procedure"], r["measure"].split(",")[0]): r for r in csv.DictReader(stream)}
    assert not sweep.failures and table["test", "min_k"]["verdict"] == "memorized"
    assert not table["test", "loss"]["verdict"] and table["test", "loss"]["tpr_at_1_percent"]
    assert float(table["test", "loss"]["auc"]) == pytest.approx(result.auc(metric="loss"), abs=1e-3)
    expected = np.concatenate(values(result, "loss")).mean()
    assert float(table["all", "loss"]["mean"]) == pytest.approx(expected, abs=1e-4)
    assert "The verdicts are by min_k" in page_of(tmp_path) and "AUC" in words(sweep)


def test_a_metric_is_tested_once_for_each_suffix_length(model, tables):
    rows = [each["tokens"][: 10 - n % 2] for n, each in enumerate(tables[0][:12])]
    options = OPTIONS | {"suffix": [3, 6], "metric": "loss", "epsilon": 1, "beam_width": 2}
    result = jaxmem.calibrate(model, rows, tables[1][:20], **options, **PUBLISHED)
    deciding = [str(each) for each in result.strata if each.verdict]
    assert deciding == ["loss, 3-token suffix", "loss, 6-token suffix"]
    expected = p_values(*(group.scores.metric("loss", suffix=6) for group in result.groups))
    listed = [r["p_value"] for r in result.table.to_pylist() if r["suffix"] == 6][:12]
    assert (
        listed == list(expected.repeat(2)) and "verbatim_verdict" not in result.table.column_names
    )
    assert "top_k=300, 6-token suffix, ε = 1" in repr(result)
