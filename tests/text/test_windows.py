import functools
import gzip
import unicodedata
import zipfile

import numpy as np
import pytest
import transformers as hf
from rapidfuzz.distance import Levenshtein

from jaxmem import Document, JaxmemError
from jaxmem.core.layout import Layout
from jaxmem.text import document_tokens
from jaxmem.text.contamination import NearDuplicates
from jaxmem.text.corpus import scan
from jaxmem.text.source import Source
from jaxmem.text.store import Split
from jaxmem.text.tokenizer import END, ID, START, Tokenizer
from jaxmem.text.windows import WindowCutter
from tests import tiny
from tests.support.documents import PARAGRAPHS, docx_of, epub_of, page_of, typeset

PRETRAINED = ["EleutherAI/pythia-70m", "gpt2", "HuggingFaceTB/SmolLM2-135M"]
STYLES = [
    "byte_level",
    "sentencepiece",
    *(pytest.param(name, marks=pytest.mark.pretrained) for name in PRETRAINED),
]


@functools.cache
def tokenised_from_every_start(style):
    """A tokenizer, an awkward text, and the ids of each of its tails."""
    if style in PRETRAINED:
        pretrained = hf.TokenizersBackend.from_pretrained(style, bos_token="<|endoftext|>")
    else:
        pretrained = tiny.tokenizer(style)
    rng = np.random.default_rng(0)
    text = (
        tiny.random_text(rng, 400)
        + "=" * 300
        + tiny.LICENCE[:400]
        + "<|endoftext|>" * 2
        + "1234567" * 9
    )
    text += " " * 150 + tiny.random_text(rng, 200)
    tails = [text[start:] for start in range(len(text))]
    return pretrained, text, pretrained(tails)["input_ids"]


@pytest.mark.parametrize("style", STYLES)
def test_a_text_tokenised_in_pieces_has_the_tokens_of_the_whole(style, monkeypatch):
    pretrained, text, _ = tokenised_from_every_start(style)
    text = text + "a" * 3000 + tiny.random_text(np.random.default_rng(1), 2000)
    monkeypatch.setattr(document_tokens, "_PIECE", 500)
    monkeypatch.setattr(document_tokens, "_OVERLAP", 200)
    tokenizer = Tokenizer(pretrained)
    tokens = document_tokens.DocumentTokens(tokenizer, text).tokens
    np.testing.assert_array_equal(tokens, tokenizer.whole([text])[0])
    assert tokens[:, ID].tolist() == pretrained(text)["input_ids"]


@pytest.mark.parametrize("bos", ["auto", "always"])
@pytest.mark.parametrize("style", STYLES)
def test_windows_equal_the_definition_and_spans_cut_their_characters(style, bos):
    pretrained, text, alone = tokenised_from_every_start(style)
    starts, count = range(len(text)), 30
    windows = WindowCutter(Tokenizer(pretrained), text, count, bos).cut(starts)
    checked = 0
    for start, window, ids in zip(starts, windows, alone, strict=True):
        if bos == "always":
            ids = [
                pretrained.bos_token_id,
                *ids[np.argmax(np.append(ids, -1) != pretrained.bos_token_id) :],
            ]
        assert list(window[:, ID]) == ids[:count], start
        if len(window) == count and style != "sentencepiece":
            written = pretrained.decode(ids[10:count], clean_up_tokenization_spaces=False)
            cut = text[window[10, START] : window[-1, END]]
            if "\ufffd" not in written and "SmolLM" not in style:  # which drops some bytes
                assert unicodedata.normalize("NFC", cut) == unicodedata.normalize("NFC", written), (
                    start
                )
                checked += 1
        elif len(window) == count and bos == "auto":
            offsets = pretrained(text[start:], return_offsets_mapping=True)["offset_mapping"]
            assert window[10:, START:].tolist() == (np.array(offsets[10:count]) + start).tolist()
    assert checked > 1000 or style in ("sentencepiece", PRETRAINED[-1])


def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path):
    (tmp_path / "windows.txt").write_bytes(("\ufeff" + tiny.LICENCE.replace("\n", "\r\n")).encode())
    assert Document.read(tmp_path / "windows.txt", Layout(), "").text == tiny.LICENCE


def test_project_gutenbergs_header_and_footer_are_not_the_book():
    header = "Legal words\n*** START OF THE PROJECT GUTENBERG EBOOK A LONG\nTITLE ***\n\n"
    document = Document(
        "a", f"{header}The book.\n\n*** END OF THE PROJECT GUTENBERG EBOOK ***\nMore"
    )
    assert document.text[slice(*document.body)] == "The book."
    assert [gap["start"] for gap in document.describe()["dropped"]] == [0, len(header) + 9]


def test_real_books(data_folder):
    text = Document.read(data_folder / "messy" / "gutenberg_alice_11-0.txt", Layout(), "")
    assert text.text[slice(*text.body)] == (data_folder / "books" / "alice.txt").read_text().strip()
    epub = Document.read(data_folder / "messy" / "pg11.epub", Layout(), "")
    assert "Gutenberg" not in epub.text[slice(*epub.body)]
    numerals = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"]
    assert [label for _, label in epub.chapters[1:-1]] == [f"CHAPTER {each}" for each in numerals]
    assert epub.describe()["fingerprint"].startswith("16249c90b27f4fde")  # as in version 0.2.0


def test_an_epub_is_read_in_the_order_of_its_spine(tmp_path):
    files = {
        "META-INF/container.xml": '<container><rootfile full-path="b/p.opf"/></container>',
        "b/p.opf": '<package xmlns="x"><item id="a" href="a%201.html"/><item id="z" href="z.html"/>'
        '<itemref idref="z"/><itemref idref="a"/></package>',
        "b/z.html": "<html><head><title>No</title></head><h1>Chapter 1<br/>\n Café</h1>"
        "<p>One <i>long</i>\nline &amp; more.</p><!-- no --><pre>a\n  b</pre></html>",
        "b/a 1.html": '<?xml version="1.0" encoding="utf-8"?><html><p><a id="x"/>Last.</p></html>',
    }
    with zipfile.ZipFile(tmp_path / "a.epub", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    document = Document.read(tmp_path / "a.epub", Layout(), "")
    assert document.text == "Chapter 1\nCafé\n\nOne long line & more.\n\na\n  b\n\nLast."
    assert document.chapters == ((0, "Chapter 1"), (document.text.index("Last"), "section 2"))
    (tmp_path / "a.epub").write_text("not a zip")
    with pytest.raises(JaxmemError, match="not a readable EPUB"):
        Document.read(tmp_path / "a.epub", Layout(), "")


@pytest.mark.parametrize("format", ["epub", "html", "docx", "pdf"])
def test_a_document_is_the_same_in_any_format_and_under_any_name(format, tmp_path):
    data = {
        "epub": epub_of(page_of(PARAGRAPHS)),
        "html": page_of(PARAGRAPHS),
        "docx": docx_of(*PARAGRAPHS),
        "pdf": typeset(PARAGRAPHS),
    }[format]
    files = {f"a.{format.upper()}": data, f"a.{format}.gz": gzip.compress(data), "a.txt": data}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        document = Document.read(tmp_path / name, Layout(format if name == "a.txt" else "auto"))
        assert (document.text, document.format) == ("\n\n".join(PARAGRAPHS), format)
    with pytest.raises(JaxmemError, match="no file at"):
        Document.read(tmp_path / f"absent.{format}")


def test_a_chapters_label_has_none_of_the_books_words(tmp_path):
    pages = "Chapter XIV: The Secret", "Part civil war", "Book 4111111111111111", "The Secret"
    (tmp_path / "a.epub").write_bytes(epub_of(*pages))
    labels = [label for _, label in Document.read(tmp_path / "a.epub").chapters]
    assert labels == ["Chapter XIV", "section 2", "section 3", "section 4"]


def test_near_duplicates_are_those_that_brute_force_finds():
    rng = np.random.default_rng(0)
    corpus = [rng.integers(0, 30, rng.integers(30, 120)) for _ in range(12)]
    joined, splits = np.concatenate(corpus), []
    for start in [0, len(joined) - 70, *rng.integers(0, len(joined) - 70, 120)]:
        tokens = list(joined[start : start + 70])
        for _ in range(rng.integers(0, 11)):
            at = rng.integers(len(tokens))
            tokens[at : at + rng.integers(2)] = rng.integers(0, 30, rng.integers(2))
        splits.append(Split(np.array(tokens), len(tokens) - rng.choice([10, 50, 55])))

    def nearest(split):
        probe = list(split.tokens[-max(50, split.suffix) :])
        runs = (
            list(t[i : i + len(probe) + extra])
            for t in corpus
            for i in range(len(t))
            for extra in range(-5, 6)
        )
        return any(Levenshtein.distance(probe, run, score_cutoff=5) <= 5 for run in runs)

    expected = {index for index, split in enumerate(splits) if nearest(split)}
    scan(Source(corpus), None, [search := NearDuplicates(splits)])
    assert set(search.found) == expected
    assert 20 < len(expected) < 100
