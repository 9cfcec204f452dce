import numpy as np
import pytest

import jaxmem
from jaxmem.text.tokenizer import ID, START, Tokenizer
from tests import oracle, tiny

STYLES = ["byte_level", "sentencepiece"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("count", [1, 7, 40])
def test_heads_equal_those_of_the_whole_text(style, count):
    rng, pretrained = np.random.default_rng(count), tiny.tokenizer(style)
    texts = [tiny.random_text(rng, rng.integers(1, 400)) for _ in range(200)]
    texts += [" " * 3000 + "x", "=" * 999, "", tiny.LICENCE]
    found = Tokenizer(pretrained).heads(texts, count, "auto")
    assert [list(each[:, ID]) for each in found] == [
        ids[:count] for ids in pretrained(texts)["input_ids"]
    ]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("text", ["the Work", "<s>the Work", "<s><s>the Work"])
@pytest.mark.parametrize(
    ("adds_bos", "bos", "expected"),
    [(True, "auto", 1), (True, "always", 1), (True, "never", 0), (False, "always", 1)],
)
def test_one_bos_or_none_as_asked(style, text, adds_bos, bos, expected):
    tokenizer = Tokenizer(tiny.tokenizer(style, adds_bos))
    head = tokenizer.heads([text], 9, bos)[0][:, ID]
    joined, prefix = tokenizer.joined([(text, " and")], bos)[0]
    ids = joined[:, ID]
    assert list(head).count(0) == list(ids).count(0) == expected == int(head[0] == 0)
    assert list(ids[:prefix]) == list(head)


@pytest.mark.parametrize("style", ["byte_level", "sentencepiece"])
def test_a_text_tokenised_up_to_a_point_starts_as_the_whole_does(style):
    rng, tokenizer = np.random.default_rng(1), Tokenizer(tiny.tokenizer(style))
    texts = [tiny.random_text(rng, 150) for _ in range(100)]
    ends = [rng.integers(len(text) + 1) for text in texts]
    parts = tokenizer.through(texts, ends)
    for part, whole, end in zip(parts, tokenizer.whole(texts), ends, strict=True):
        np.testing.assert_array_equal(part, whole[whole[:, START] < end])


def test_the_bos_counts_toward_the_prefix_and_given_ids_get_none(model):
    ids = tiny.tokenizer()(tiny.LICENCE)["input_ids"]
    options = {"prefix": 5, "suffix": 3, "bos": "always", "show_text": True}
    scores = jaxmem.score(model, [tiny.LICENCE, ids], **options)
    assert scores.rows()["tokens"].to_pylist() == [[0, *ids[:7]], ids[:8]]
    assert scores.provenance["tokenizer"]["bos_added"] == 0


def test_a_token_across_the_boundary_belongs_to_the_suffix(model, twin):
    pairs = [
        ("under the Lic", "ense"),
        ("the", " "),
        ("é", "😀"),
        ("the", ""),
        ("", "the"),
        ("t", "h"),
    ]
    scores = jaxmem.score(model, pairs, decoding="temperature=1", show_text=True)
    rows = scores.rows().to_pylist()
    assert [row["suffix_text"] for row in rows] == [" License", " ", "😀"]
    assert scores.too_short() == 3
    for row, pair in zip(rows, pairs, strict=False):
        ids = tiny.tokenizer()("".join(pair))["input_ids"]
        expected = oracle.log_prob(twin, ids, row["prefix"], "temperature=1")
        assert row["log_prob"] == pytest.approx(expected, abs=1e-4)
