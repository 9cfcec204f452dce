"""HTML, EPUB and DOCX give a book's own words, and all of them."""

import html
import io
import itertools
import random
import time

import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part

from jaxmem import JaxmemError
from jaxmem.text.readers import read_document
from tests.support.documents import (
    PARAGRAPHS,
    WORD,
    docx_of,
    epub_of,
    page_of,
    text_of,
    typeset,
    zipped,
)

MARKS = [
    '<span epub:type="pagebreak" title="5">5</span>',
    '<span epub:type="pagebreak" title="5"/>',
    '<span role="doc-pagebreak">page xiv</span>',
    '<span class="pagenum"><a id="Page_5"></a>[Pg 5]</span>',
    '<span class="x-ebookmaker-pageno">{iv}</span>',
    '<a epub:type="noteref" href="notes.xhtml#note-1">1</a>',
    '<a class="fnanchor pginternal" href="#Footnote_A">[A]</a>',
    '<sup class="reference"><a href="#cite_note-1"><span>[</span>12<span>]</span></a></sup>',
    '<a href="#fn1"><sup>1</sup></a>',
    '<a href="#fn1">*</a>',
    "<ruby><rp>(</rp><rt>reading</rt><rp>)</rp></ruby>",
    "&shy;",
    "\u2060",
    "\ufeff",
    "\u200b",
    "<wbr>",
    "<wbr hidden>",
    '<EMBED src="s.mid" hidden="true">',
    '<source style="display: none"/>',
    '<script>s = "<![CDATA["</script>',
    '<script>s = "]]>"</script>',
    "<!-- <![CDATA[ -->",
    '<img alt="<![CDATA[">',
    "<script>if (a < b) write('<p>no</p>')</script>",
    '<script src="a.js"/>',
    "<style>/*<![CDATA[*/ p > a {} /*]]>*/</style>",
    "<!-- no -->",
    "<?page 5?>",
    "<span hidden>no</span>",
    '<span style="color: red; display: none">no<br/></span>',
    "<svg><title>no</title><desc>no</desc></svg>",
]


def as_page_and_as_book(markup):
    data = markup.encode() if isinstance(markup, str) else markup
    page, book = text_of(data, "html"), text_of(epub_of(data), "epub")
    assert page == book
    return page


def test_every_format_gives_the_same_paragraphs():
    files = {
        "html": page_of(PARAGRAPHS),
        "epub": epub_of(page_of(PARAGRAPHS[:9]), page_of(PARAGRAPHS[9:])),
        "docx": docx_of(*PARAGRAPHS),
        "pdf": typeset(PARAGRAPHS),
    }
    for format, data in files.items():
        assert text_of(data, format).split("\n\n") == PARAGRAPHS, format


@pytest.mark.parametrize("mark", MARKS)
def test_markup_is_not_the_text(mark):
    markup = f"<p>free of charge,{mark} to any per{mark}son {mark} obtaining</p>"
    assert as_page_and_as_book(markup) == "free of charge, to any person obtaining"


def test_marks_and_tags_anywhere_leave_the_text_as_it_was():
    rng = random.Random(0)
    for _ in range(20):
        paragraphs, markup = rng.sample(PARAGRAPHS, 5), ""
        for paragraph in paragraphs:
            cuts = [0, *sorted(rng.sample(range(len(paragraph)), 6)), None]
            tag = rng.choice(["p", "div", "article", "li", "h2", "blockquote"])
            markup += f"<{tag}>"
            for start, end in itertools.pairwise(cuts):
                piece = html.escape(paragraph[start:end]).replace(" ", rng.choice([" ", "\r\n  "]))
                markup += rng.choice(["{}", "<i>{}</i>"]).format(piece) + rng.choice(MARKS)
            markup += f"</{tag}>"
        assert as_page_and_as_book(markup).split("\n\n") == paragraphs


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<ruby>漢<rt>kan</rt>字<rt>ji</rt></ruby>です", "漢字です"),
        ('x<sup>2</sup> in <a href="#s3">3</a>', "x2 in 3"),
        ('<div class="pagebreak">The End</div>', "The End"),
        ('<p class="pagebreak">I</p>', "I"),
        (f'<span epub:type="pagebreak">{PARAGRAPHS[4]}', PARAGRAPHS[4]),
        ("<p>a <![CDATA[b > c & <d>]]> e</p>", "a b > c & <d> e"),
        ("<html><head><title/></head><body><p>a</p></body></html><p>b</p>", "a\n\nb"),
        ("<title>no</title><main>a</main><main>b</main>", "a\n\nb"),
        ('<nav>Home</nav><nav epub:type="toc">One</nav><p>&nbsp;</p><p>a</p>', "One\n\na"),
        ('<div>a<aside epub:type="footnote">note</aside> b</div>', "a b\n\nnote"),
        ("<pre>\n a\n\tb<br/>c</pre>", " a\n\tb\nc"),
        ("<table><tr><td>a<td>b<tr><th>c</table>", "a b\n\nc"),
        ("private \U000f0000\U000f0001 use", "private \U000f0000\U000f0001 use"),
        ('<h1>a</h1><embed src="s.mid" hidden="true"><p>b</p>', "a\n\nb"),
        ("<p hidden>no<wbr>no<p>a", "a"),
        ('a<script>"<![CDATA["</script><p>b</p><script>"]]>"</script>c', "a\n\nb\n\nc"),
        ('<script src="a.js"/><![CDATA[<wbr>]]>', "<wbr>"),
        ("", ""),
        ("<!-- only -->", ""),
    ],
)
def test_a_pages_own_words_are_kept(markup, text):
    assert as_page_and_as_book(markup) == text


def test_unclosed_tags_and_a_huge_paragraph_lose_nothing():
    numbers = list(map(str, range(3000)))
    assert as_page_and_as_book("".join(f"<div>{n}" for n in numbers)).split("\n\n") == numbers
    long = "abcdefghijklmnopqrs " * 600_000 + "end"
    assert text_of(epub_of(f"<p>{long}</p><p>after</p>"), "epub") == long + "\n\nafter"


@pytest.mark.parametrize(
    "piece",
    [
        *("<br>", "<![CDATA[", "<p>a", " ", "</i>", '<a href="#"><sup> </sup></a>', "&amp;"),
        *("<wbr>", "<!--", "<script ", "<script>", '<a b="'),
    ],
)
def test_time_is_linear_in_a_pages_length(piece):
    def seconds(count):
        start = time.thread_time()
        assert text_of(f"<p>a{piece * count}".encode(), "html").startswith("a")
        return time.thread_time() - start

    assert seconds(16_000) < 64 * seconds(1000) + 0.05  # 16 times if linear, and 256 if quadratic


def test_encodings():
    for encoding in ("utf-8-sig", "utf-16-le", "utf-16-be"):
        mark = "" if encoding == "utf-8-sig" else "\ufeff"
        assert as_page_and_as_book(f"{mark}<p>“Café” 漢</p>".encode(encoding)) == "“Café” 漢"
    declared = '<meta charset="iso-8859-1"><p>“Café”</p>'
    assert text_of(declared.encode("cp1252"), "html") == "“Café”"
    assert text_of(epub_of(declared.encode()), "epub") == "“Café”"
    assert text_of(b"<?xml version='1.0' encoding='latin1'?><p>\xe9", "html") == "é"
    assert text_of('<meta charset="utf-16"><p>é'.encode(), "html") == "é"


def test_an_epubs_pictures_are_passed_over_and_its_auxiliary_files_come_last():
    pages = b"\xff\xd8\xff\0", "notes", "one", "<svg><text>two</text></svg>"
    book = epub_of(*pages, types={0: "image/jpeg", 3: "image/svg+xml"}, auxiliary=[1])
    assert read_document(io.BytesIO(book), "epub", "") == ["one", "two", "notes"]


def encrypted(name):
    return {"META-INF/encryption.xml": f'<encryption><CipherReference URI="{name}"/></encryption>'}


def test_an_obfuscated_font_is_not_drm():
    assert text_of(epub_of("one", others=encrypted("font.otf")), "epub") == "one"


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(instruction, result):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{step}"/></w:r>' for step in ("begin", "separate", "end")
    )
    return f"{begin}<w:r><w:instrText> {instruction} </w:instrText></w:r>{separate}{result}{end}"


def paragraph(*runs):
    return f"<w:p>{''.join(runs)}</w:p>"


BOX = f"<w:txbxContent>{paragraph(run('boxed'))}</w:txbxContent>"


@pytest.mark.parametrize(
    ("middle", "text"),
    [
        ("<w:del><w:r><w:delText>no</w:delText><w:tab/></w:r></w:del>", "ab"),
        (f"<w:moveFrom>{run('no')}</w:moveFrom>", "ab"),
        (f"<w:ins>{run('1')}</w:ins><w:moveTo>{run('2')}</w:moveTo>", "a12b"),
        ('<w:r><w:footnoteReference w:id="1"/></w:r>', "ab"),
        ('<w:r><w:footnoteReference w:customMarkFollows="1" w:id="1"/><w:t>*</w:t></w:r>', "ab"),
        (run("no", "<w:vanish/>") + run("1", '<w:vanish w:val="0"/>'), "a1b"),
        (field("PAGE", run("5")) + field("NOTEREF n", run("6")), "ab"),
        (field("TOC \\o", field("HYPERLINK x", run("no")) + run("no")), "ab"),
        (field('HYPERLINK "x"', run("1")), "a1b"),
        (f'<w:fldSimple w:instr="PAGE">{run("5")}</w:fldSimple>', "ab"),
        (f'<w:fldSimple w:instr="REF x">{run("1")}</w:fldSimple>', "a1b"),
        (
            f"<w:sdt><w:sdtContent><w:hyperlink>{run('1')}</w:hyperlink></w:sdtContent></w:sdt>",
            "a1b",
        ),
        (f"<w:ruby><w:rt>{run('no')}</w:rt><w:rubyBase>{run('1')}</w:rubyBase></w:ruby>", "a1b"),
        ("<w:r><w:softHyphen/><w:noBreakHyphen/><w:tab/><w:t>1</w:t><w:br/></w:r>", "a- 1\nb"),
        (
            f"<w:r><mc:AlternateContent><mc:Choice>{BOX}</mc:Choice>"
            f"<mc:Fallback>{BOX}</mc:Fallback></mc:AlternateContent></w:r>",
            "ab\n\nboxed",
        ),
    ],
)
def test_a_word_paragraph_is_read_as_it_would_be_printed(middle, text):
    assert text_of(docx_of(paragraph(run("a"), middle, run("b"))), "docx") == text


def test_a_word_document_keeps_its_tables_and_notes_but_not_its_headers():
    def edit(document):
        document.sections[0].header.paragraphs[0].text = "no"
        document.sections[0].footer.paragraphs[0].text = "no"
        table = document.add_table(2, 2)
        table.cell(0, 0).merge(table.cell(0, 1)).text = "wide"
        table.cell(1, 0).text = "left"
        table.cell(1, 1).add_table(1, 1).cell(0, 0).text = "inner"
        note = paragraph("<w:r><w:footnoteRef/></w:r>", run(" note"))
        notes = f"<w:footnotes {WORD}><w:footnote>{note}</w:footnote></w:footnotes>"
        part = Part(PackURI("/word/footnotes.xml"), "text/xml", notes.encode())
        document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)

    merged = paragraph("<w:pPr><w:rPr><w:del/></w:rPr></w:pPr>", run("one "))
    data = docx_of(merged, "paragraph", "", edit=edit)
    assert text_of(data, "docx") == "one paragraph\n\nwide\n\nleft inner\n\nnote"


UNENDED = field("TOC", run("a")).replace('"end"', '""')


@pytest.mark.parametrize(
    ("format", "build", "cause"),
    [
        ("html", lambda: "Café".encode("cp1252"), "not UTF-8 text"),
        ("html", lambda: "<p>a".encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        ("html", lambda: "<p>Café</p>".encode() + b"<!-- \xa9 -->", "not UTF-8 text"),
        ("html", lambda: b"%PDF-1.4\n\x81", "it is a PDF"),
        ("html", lambda: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("pdf", lambda: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("html", lambda: b"<div>" * 20_000, "over 10,000 elements are open"),
        ("html", lambda: b" " * 50_000_001, "over 50,000,000 bytes"),
        ("epub", lambda: b"text", "not a readable EPUB"),
        ("epub", lambda: epub_of("one")[:-30], "not a readable EPUB"),
        ("epub", lambda: zipped({"META-INF/container.xml": "<a/>"}), "not a readable EPUB"),
        ("epub", lambda: epub_of("one", b"\xe9"), "1: not UTF-8 text"),
        ("epub", lambda: epub_of(b"\xe9", others=encrypted("0")), "locked by DRM"),
        ("epub", lambda: epub_of(*[b" " * 26_000_000] * 2), "unpacks to over 50,000,000 bytes"),
        ("docx", lambda: epub_of("one"), "not a readable DOCX"),
        ("docx", lambda: docx_of(paragraph(UNENDED), "b"), "a field has no end"),
        ("docx", lambda: docx_of("a", "<w:altChunk/>"), "in an embedded file"),
        ("docx", lambda: bytes.fromhex("d0cf11e0a1b11ae1"), "has a password, or is an old .doc"),
        ("docx", lambda: zipped({"a.xml": b" " * 51_000_000}), "unpacks to over 50,000,000 bytes"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(format, build, cause):
    with pytest.raises(JaxmemError, match=rf"^a\.{format}: .*{cause}.*\Z"):
        text_of(build(), format)


def test_a_damaged_archive_gives_its_whole_text_or_an_error():
    rng = random.Random(0)
    for format, data in (("epub", epub_of("one", "two")), ("docx", docx_of("one", "two"))):
        outcomes = set()
        for _ in range(100):
            damaged = bytearray(data)
            damaged[-rng.randrange(1, min(len(data), 2000))] ^= 1 << rng.randrange(8)
            try:
                outcomes.add(text_of(damaged, format))
            except JaxmemError:
                outcomes.add("refused")
        assert outcomes == {"one\n\ntwo", "refused"}
