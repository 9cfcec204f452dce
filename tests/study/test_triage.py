import itertools
import json
import math

import jax
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import stats

import jaxmem
from jaxmem import Document, JaxmemError
from jaxmem.core.options import CensusOptions
from jaxmem.scoring.predictions import rank_tokens
from jaxmem.stats.audit import Audit, estimate_loss
from jaxmem.study import screening
from jaxmem.text.chunks import Chunks
from jaxmem.text.documents import find_documents
from jaxmem.text.tokenizer import Tokenizer
from jaxmem.text.windows import cut_windows
from tests import oracle, tiny

# A random model ranks at random, so these leave some windows of every kind, lost ones included.
EXACT = {"prefix": 4, "suffix": 2, "decoding": "top_k=200", "stride": 5, "batch_size": 32}
EXACT["rules"] = "published"  # a random model never reaches the floor of guarded rules
TRIAGE = EXACT | {"triage": True, "triage_rank": 200, "triage_audit": 100}
BOOK = Document("book", tiny.LICENCE[500:2500])
CONTROL = Document("control", tiny.LICENCE[9000:9300])


@pytest.fixture(scope="module")
def exact(model):
    return jaxmem.census(model, BOOK, CONTROL, **EXACT)


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    jaxmem.census(model, BOOK, CONTROL, out=(out := tmp_path_factory.mktemp("run")), **TRIAGE)
    return out


def true_ranks(twin, tokens, prefix):
    logits = oracle.suffix_logits(twin, tokens, prefix).numpy()
    return 1 + (logits > logits[np.arange(len(logits)), tokens[prefix:], None]).sum(-1)


def windows_of(census, group="candidate"):
    chosen = (pc.field("group") == group) & (pc.field("decoding") != "greedy")
    return census.table.filter(chosen).to_pylist()


def test_ranks_equal_those_of_transformers_with_the_vocabulary_split(saved):
    twin, folder = saved(vocab_size=401)
    model = jaxmem.load(folder, devices=jax.devices(), model_shards=2)
    rows = np.random.default_rng(0).integers(0, 401, (11, 12), np.int32)
    indices = np.array([0, 2, 3, 5, 8, 9, 10])
    ranks = dict(rank_tokens(model.forward("float32"), rows, 6, indices, batch_size=3))
    assert list(ranks) == list(indices)
    for index in indices:
        np.testing.assert_array_equal(ranks[index], true_ranks(twin, rows[index], 6))


@pytest.mark.parametrize("style", ["byte_level", "sentencepiece"])
@pytest.mark.parametrize(("bos", "context"), [("never", 128), ("always", 128), ("always", 9)])
def test_a_window_is_judged_by_its_own_targets_or_not_at_all(style, bos, context):
    class Language:
        tokenizer, vocabulary = Tokenizer(tiny.tokenizer(style)), tiny.VOCABULARY

    Language.context, options = context, CensusOptions(prefix=5, suffix=3, stride=1, bos=bos)
    body = tiny.random_text(np.random.default_rng(0), 150)
    document = Document("", f"Title\n*** START OF THE PROJECT GUTENBERG EBOOK ***\n{body}")
    chunks = Chunks(document, Language.tokenizer, bos, size := min(16, context), size // 2)
    windows = cut_windows(document, Language, options, None)
    assert (chunks.rows[:, 0] == Language.tokenizer.bos_id).all() == (bos == "always")

    # With each token's id for its rank, the worst is the highest id.
    worst = chunks.worst(chunks.rows[:, -chunks.targets :] + 1, windows, 3, span=3)
    highest = np.array([windows.store[i].tokens[5:].max() + 1 for i in windows.indices])
    inside = np.array(windows.offsets) > document.body[0] + 30  # past the unranked first tokens
    assert (worst <= highest).all() and (worst[inside] > 0).mean() > 0.9
    assert ((worst == highest) | (worst == 0))[inside].all()


def test_windows_are_kept_by_their_ranks_in_the_document(run, twin):
    encoding = tiny.tokenizer()(BOOK.text)
    ids = np.array(encoding["input_ids"])
    chunks = (ids[first : first + 12] for first in range(0, len(ids) - 6, 6))
    ranks = np.concatenate([[0] * 6, *(true_ranks(twin, each, 6) for each in chunks)])
    lengths = (len(tiny.tokenizer().decode([each])) for each in ids)
    edges = list(itertools.accumulate(lengths, initial=0))
    by_span = {(edges[i], edges[i + 2]): ranks[i : i + 2].max() for i in range(len(ids) - 1)}

    rows = windows_of(jaxmem.open_run(run))
    passed = {row["hash"] for row in rows if by_span.get((row["start"], row["end"]), 0) <= 200}
    assert [row["triage"] == "kept" for row in rows] == [row["hash"] in passed for row in rows]
    assert 0.1 < len(passed) / len(rows) < 0.5


def test_scores_are_exact_or_null_and_the_control_is_whole(run, exact):
    stored = pq.read_table(run / "scores.parquet")
    same = ["group", "id", "row", "offset", "start", "end", "hash", "decoding", "suffix", "line"]
    assert stored.select(same) == exact.table.select(same)
    assert stored == jaxmem.open_run(run).table
    for ours, true in zip(stored.to_pylist(), exact.table.to_pylist(), strict=True):
        assert (ours["triage"] is None) == (ours["group"] == "control")
        if ours["triage"] == "skipped":
            assert {ours[n] for n in ("log_prob", "log10_queries", "margin", "verdict")} == {None}
        else:
            assert ours["log_prob"] == pytest.approx(true["log_prob"], abs=1e-4)
            assert ours["verdict"] == true["verdict"]


def test_the_loss_is_stated_and_its_interval_holds_the_truth(run, exact):
    census = jaxmem.open_run(run)
    fates = np.array([row["triage"] for row in windows_of(census)])
    nonzero = np.array([row["log_prob"] > -math.inf for row in windows_of(exact)])
    loss = census.triage_loss(above_zero=True)
    assert (loss.audited, loss.skipped) == (100, (fates == "skipped").sum())
    assert 0 < loss.found == nonzero[fates == "audited"].sum()
    assert loss.low <= nonzero[fates == "skipped"].sum() <= loss.high < loss.skipped
    assert census.log_threshold() == exact.log_threshold()
    assert (
        0 < census.document().heat.coverage(-math.inf) < exact.document().heat.coverage(-math.inf)
    )

    summary = json.loads((run / "summary.json").read_text())
    for stated in (summary["triage"][0], summary["figures"][0]["triage"]):
        assert stated["coverage_is_lower_bound"] and stated["above_zero"] == loss._asdict()
    for shown in (" ".join(repr(census).split()), (run / "report.html").read_text()):
        assert f"skipped {loss.skipped} of {len(fates)} windows, so coverage is a lower" in shown


def test_the_loss_above_the_threshold_follows_the_threshold(run, exact):
    seen = [row for row in windows_of(exact, "control") if row["log_prob"] > -math.inf]
    exclude = [{"start": row["start"], "end": row["end"], "reason": "seen"} for row in seen]
    ours, true = (jaxmem.reanalyse(each, exclude=exclude, budget=1e30) for each in (run, exact))
    assert ours.triage_loss() == ours.triage_loss(above_zero=True)
    assert ours.triage_loss().found > jaxmem.open_run(run).triage_loss().found
    assert 0 < ours.coverage() < true.coverage()
    assert ours.page().finding[0].startswith("At least")


def test_an_audit_of_everything_is_the_exact_census(model, exact):
    census = jaxmem.census(model, BOOK, CONTROL, **TRIAGE | {"triage_audit": 10_000})
    assert census.document().heat.coverage(-math.inf) == exact.document().heat.coverage(-math.inf)
    assert census.triage_loss(above_zero=True)[-3:] == (0, 0, 0)


def test_the_interval_covers_the_true_loss():
    for lost in (0, 1, 5, 30, 200, 1000):  # one document, by enumeration
        found = np.arange(101)
        losses = [estimate_loss([Audit(0, 100, 900, each)]) for each in found]
        covered = [loss.low <= lost - loss.found <= loss.high for loss in losses]
        assert stats.hypergeom.pmf(found, 1000, lost, 100) @ covered >= 0.95

    rng, sizes = np.random.default_rng(0), np.array([50, 400, 3000, 20_000])
    for lost in ([0, 0, 0, 300], [20, 200, 0, 0], [5, 5, 100, 2000]):
        found = rng.hypergeometric(lost, sizes - lost, 50, (400, 4))
        losses = [estimate_loss(map(Audit, [0] * 4, [50] * 4, sizes - 50, f)) for f in found]
        assert np.mean([each.low <= sum(lost) - each.found <= each.high for each in losses]) >= 0.95
        estimates = [each.lost + each.found for each in losses]
        assert abs(np.mean(estimates) - sum(lost)) < 4 * stats.sem(estimates)
    assert estimate_loss([Audit(5, 0, 70, 0)])[-2:] == (0, 70)


def test_a_triaged_run_is_analysed_again_with_its_nulls(run):
    before = jaxmem.open_run(run)
    exclude = [{"id": "book", "start": 0, "end": 1000, "reason": "preface"}]
    after = jaxmem.reanalyse(run, budget=10, exclude=exclude)
    assert after.table["log_prob"] == before.table["log_prob"]
    left = [row["triage"] for row in windows_of(after) if row["start"] >= 1000]
    assert after.triage_loss()[:3] == tuple(map(left.count, ("kept", "audited", "skipped")))


def test_a_triaged_run_is_compared_as_a_lower_bound(run, exact):
    comparison = jaxmem.reanalyse(exact, run)
    assert [each.lower_bound for each in comparison.entries] == [False, False, True, True]
    assert all(each.difference is None for each in comparison.entries)
    assert "at least" in comparison.page().finding[1]


def test_only_an_exact_census_serves_as_a_control(model, run):
    alone = jaxmem.census(model, BOOK, **TRIAGE)
    with pytest.raises(JaxmemError, match="book was triaged by rank, so it cannot be a control"):
        jaxmem.census(model, CONTROL, alone, **EXACT)
    joined = jaxmem.census(None, alone, run, rules="published")  # the run's own control is whole
    assert joined.triage_loss() == jaxmem.open_run(run).triage_loss()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoding": ["top_k=40", "top_p=0.9"]}, "top_p=0.9 has none"),
        ({"decoding": "top_k=201"}, "would skip windows that top_k=201 can produce"),
        ({"epsilon": 1}, "takes no epsilon"),
    ],
)
def test_triage_is_refused_where_a_rank_says_nothing(options, message):
    with pytest.raises(JaxmemError, match=message):
        jaxmem.census("no model is opened", BOOK, **TRIAGE | options)


def test_an_interrupted_triage_goes_on_and_leaves_no_ranks(model, run, tmp_path, monkeypatch):
    asked = []

    def interrupted(forward, rows, targets, indices, batch_size):
        asked.append(len(indices))
        yield from itertools.islice(rank_tokens(forward, rows, targets, indices, batch_size), 100)
        if len(indices) > 100:
            raise KeyboardInterrupt

    monkeypatch.setattr(screening, "rank_tokens", interrupted)
    monkeypatch.setattr(jaxmem.Census, "write", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        jaxmem.census(model, BOOK, CONTROL, out=tmp_path, **TRIAGE)
    (part,) = tmp_path.rglob("*.parquet")
    assert set(pq.read_table(part)["dtype"].to_pylist()) == {"|b1"}
    with pytest.raises(JaxmemError, match=r"triage_rank.* was 200, and is 300"):
        jaxmem.census(model, BOOK, CONTROL, out=tmp_path, **TRIAGE | {"triage_rank": 300})
    # This command once meant a rank of 200, and still does in a folder that was begun with that.
    unranked = {name: value for name, value in TRIAGE.items() if name != "triage_rank"}
    resumed = jaxmem.census(model, BOOK, CONTROL, out=tmp_path, **unranked)
    assert asked == [asked[0], asked[0] - 100]
    assert resumed.table["triage"] == jaxmem.open_run(run).table["triage"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    for number in range(6):
        (shelf := folder / f"shelf{number % 2}").mkdir(exist_ok=True)
        (shelf / f"<b>{number // 2}.txt").write_text(tiny.LICENCE[400 * number :][:400])
    (folder / "control.txt").write_text(CONTROL.text)
    return folder


@pytest.mark.parametrize("options", [EXACT, TRIAGE])
def test_a_folder_equals_its_documents_one_by_one(model, library, options):
    census = jaxmem.census(model, library, library / "control.txt", **options)
    assert [group.role for group in census.groups].count("control") == 1 and len(census.pairs) == 6
    alone = jaxmem.census(model, library / "shelf1/<b>2.txt", CONTROL, **options)
    assert (
        census.document("shelf1/<b>2.txt").book.group.scores.table == alone.groups[0].scores.table
    )
    assert "6 documents" in repr(census)
    with pytest.raises(JaxmemError, match="2 documents are named"):
        census.document("<b>2.txt")


def test_a_library_reports_every_document_and_holds_only_the_texts_shown(model, library):
    options = TRIAGE | {"show_text": True, "budget": 1, "triage_audit": 5}
    census = jaxmem.census(model, f"{library}/*/*.txt", out=library / "run", **options)
    assert len(census.texts) == 1 and census.triage_loss().audited == 30
    page = (library / "run/report.html").read_text()
    assert page.count("<tr><td>shelf") == 6 and "<b>0" not in page and "no claim is made" in page
    assert len(find_documents(library, [library / "run", library.parent])) == 7


def test_one_documents_text_is_never_shown_for_another(model):
    with pytest.raises(JaxmemError, match="two documents are named book"):
        jaxmem.census(model, [BOOK, Document("book", CONTROL.text)], show_text=True, **EXACT)


def test_every_document_is_checked_before_any_is_scored(model, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text(BOOK.text)
    (tmp_path / "b.txt").write_text("a")
    monkeypatch.setattr(type(model), "forward", None)
    with pytest.raises(JaxmemError, match=r"b\.txt is too short"):
        jaxmem.census(model, tmp_path, **EXACT)
