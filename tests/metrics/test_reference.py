"""The metric `reference`: the second model's tokens, its memory, and its place in a run."""

import json
import weakref

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, decoders

import jaxmem
from jaxmem import JaxmemError
from jaxmem.models import pretrained
from jaxmem.scoring import verbatim
from jaxmem.study import job
from jaxmem.text.decoded import decoded
from jaxmem.text.store import Split
from tests import oracle, tiny
from tests.support.wrapped import TABLE, wrap_one

TEXTS = [" ".join(tiny.LICENCE[at : at + 400].split()) for at in range(600, 3000, 400)]
ROWS = np.array([row[:16] for row in tiny.tokenizer()(TEXTS)["input_ids"]])
SPLIT = {"prefix": 4, "suffix": 12}
OTHER = tiny.tokenizer("metaspace", adds_bos=True)
LOG_P = TABLE - np.log(np.exp(TABLE.astype(float)).sum(1, keepdims=True))


def loss(twin, tokens, prefix):
    return oracle.token_log_probs(twin, tokens, prefix, "temperature=1").mean()


def bigram_loss(tokens, prefix):
    return LOG_P[tokens[prefix - 1 : -1], tokens[prefix:]].mean()


def as_in_llama_2():
    """Its decoder drops a text's first space, and one stray byte spoils a whole run of bytes."""
    pipeline = Tokenizer.from_str(OTHER.backend_tokenizer.to_str())
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    pipeline.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return pipeline


def reference_losses(scores, **which):
    return scores.metric("loss", **which) - scores.metric("reference", **which)


@pytest.fixture(scope="module")
def short(saved):
    """Another model with the same tokenizer, and a context of 8."""
    return saved("gpt2", max_position_embeddings=8)


def test_a_shorter_context_is_moved_along_the_same_ids(model, twin, short):
    scores = jaxmem.score(model, TEXTS, reference=short[1], prefix=7, suffix=(9, 3))
    assert scores.options.metric == ("reference",)

    def in_windows(row, ends):
        """Nine tokens each, of which those after the last window are scored."""
        parts = [
            oracle.token_log_probs(short[0], row[end - 9 : end], 9 - end + start, "temperature=1")
            for start, end in zip([7, *ends], ends, strict=False)
        ]
        return np.concatenate(parts).mean()

    for suffix, ends in ((9, [11, 15, 16]), (3, [10])):
        wanted = [loss(twin, row[: 7 + suffix], 7) - in_windows(row, ends) for row in ROWS]
        np.testing.assert_allclose(scores.metric("reference", suffix=suffix), wanted, atol=1e-4)


def test_another_tokenizer_reads_the_same_text_with_its_own_bos(model):
    reference = wrap_one(tokenizer=OTHER, context=64)
    wanted = []
    for row in ROWS:
        prefix, text = tiny.tokenizer().decode(row[:4]), tiny.tokenizer().decode(row)
        encoded = OTHER(text, return_offsets_mapping=True)
        before = sum(end <= len(prefix) for _, end in encoded["offset_mapping"])
        wanted.append(bigram_loss(encoded["input_ids"], before))
    for data in (TEXTS, ROWS):
        scores = jaxmem.score(model, data, metric="loss", reference=reference, **SPLIT)
        np.testing.assert_allclose(reference_losses(scores), wanted, atol=1e-5)


def test_whole_texts_get_each_models_usual_loss():
    """The model scores the first token after its BOS, and the reference has none to do so."""
    model = wrap_one(tokenizer=as_in_llama_2())
    texts = ["the Work and its terms", "a", "the License"]
    reference = wrap_one(tokenizer=tiny.tokenizer())
    scores = jaxmem.score(model, texts, metric="loss", reference=reference, prefix=1, suffix="all")
    rows = [ids if ids[1:] else [0, *ids] for ids in tiny.tokenizer()(texts)["input_ids"]]
    np.testing.assert_allclose(reference_losses(scores), [bigram_loss(r, 1) for r in rows], 1e-5)


@pytest.mark.parametrize("pipeline", [tiny.tokenizer().backend_tokenizer, as_in_llama_2()])
def test_a_character_that_is_cut_is_the_suffixs_or_is_left_out(pipeline):
    tokenizer = wrap_one(tokenizer=pipeline).tokenizer
    ids = np.array(pipeline.encode("一二三四五六").ids[-18:])  # three tokens each
    assert decoded(Split(ids[1:17], 7), tokenizer) == ("二", "三四五")
    assert decoded(Split(ids[:15], 6), tokenizer) == ("一二", "三四五")
    assert decoded(Split(ids[:4], 3), tokenizer) == ("一", "\ufffd")
    ids = np.array(pipeline.encode("一 License").ids)
    assert decoded(Split(ids, len(pipeline.encode("一").ids)), tokenizer) == ("一", " License")


def test_models_with_no_tokenizer_share_ids_if_their_vocabularies_match():
    scores = jaxmem.score(
        wrap_one(params=2 * TABLE), ROWS, metric="loss", reference=wrap_one(), **SPLIT
    )
    np.testing.assert_allclose(reference_losses(scores), [bigram_loss(r, 4) for r in ROWS], 1e-5)
    with pytest.raises(JaxmemError, match="has no readable tokenizer"):
        jaxmem.score(wrap_one(), ROWS, reference=wrap_one(params=TABLE[:, 1:]), **SPLIT)


def test_the_two_models_are_never_both_held(folder, short, monkeypatch, tmp_path):
    loaded, load_decoder = [], pretrained.load_decoder

    def watched(*arguments):
        assert all(weight() is None for weight in loaded)
        decoder = load_decoder(*arguments)
        loaded.append(weakref.ref(jax.tree.leaves(decoder)[0]))
        return decoder

    monkeypatch.setattr(pretrained, "load_decoder", watched)
    jaxmem.calibrate(folder, TEXTS[:3], TEXTS[3:], reference=short[1], alpha=0.5, **SPLIT)
    assert len(loaded) == 2

    options = {"reference": str(short[1]), **SPLIT}
    config = {"models": folder, "data": {"a": TEXTS[:3], "b": TEXTS[3:]}, "options": options}
    assert not jaxmem.sweep(config, out=tmp_path).failures and len(loaded) == 6
    for shared in (*tmp_path.rglob("*.html"), *tmp_path.glob("*.csv")):
        assert str(short[1].parent) not in shared.read_text()
    assert all(short[1].name in page.read_text() for page in tmp_path.glob("*/*/*/report.html"))


def test_a_run_resumes_only_with_its_own_reference(model, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    def run(table, **more):
        reference = wrap_one(params=table, tokenizer=tiny.tokenizer())
        return jaxmem.score(model, TEXTS, metric="loss", reference=reference, **SPLIT, **more)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(job, "score_tokens", interrupt)
        run(TABLE, out=tmp_path)
    (part,) = tmp_path.glob("progress/*.parquet")
    assert pq.read_table(part)["shape"].to_pylist() == [[1]] * len(TEXTS)  # no token's own score
    with pytest.raises(JaxmemError, match="the fingerprint of the reference model was"):
        run(2 * TABLE, out=tmp_path)

    monkeypatch.setattr(verbatim, "score_tokens", interrupt)  # only the reference's pass sees this
    scores = run(TABLE, out=tmp_path)
    np.testing.assert_allclose(reference_losses(scores), [bigram_loss(r, 4) for r in ROWS], 1e-5)
    assert json.loads((tmp_path / "summary.json").read_text())["provenance"]["reference"]

    monkeypatch.undo()
    other = jaxmem.score(
        model, ROWS[:, ::-1], metric="loss", reference=wrap_one(params=2 * TABLE), **SPLIT
    )
    with pytest.raises(JaxmemError, match="differ in their reference model"):
        jaxmem.calibrate(None, scores, other)
    with pytest.raises(JaxmemError, match="differ in their reference model"):
        jaxmem.calibrate(model, ROWS, other, reference=wrap_one(), **SPLIT)
    by_loss = jaxmem.calibrate(None, scores, other, metric="loss", alpha=0.5)
    assert "metric_reference" not in by_loss.candidates.scores.table.column_names


def test_mistakes_are_refused(model, tmp_path):
    with pytest.raises(JaxmemError, match="needs a second model: give reference=MODEL"):
        jaxmem.score(model, TEXTS, metric="reference")
    with pytest.raises(JaxmemError, match=r"^the reference model: .*config"):
        jaxmem.score(model, TEXTS, reference=tmp_path, **SPLIT)
    with pytest.raises(JaxmemError, match=r"^the reference model: .* a tokenizer"):
        jaxmem.score(model, TEXTS, reference=wrap_one(), **SPLIT)
    masked = np.where(np.arange(tiny.VOCABULARY) == ROWS[0, 5], -np.inf, TABLE).astype(np.float32)
    with pytest.raises(JaxmemError, match="reference model: its loss for id '0' is -inf"):
        jaxmem.score(model, ROWS[:1], reference=wrap_one(params=masked), **SPLIT)
