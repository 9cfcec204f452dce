"""A PDF gives the paragraphs that were typed, and nothing that the page added."""

import random

import pytest

from jaxmem import JaxmemError
from jaxmem.text.readers.pdf import lines
from tests.support.documents import PARAGRAPHS, PICTURE, draw, draw_lines, pdf_of, text_of, typeset
from tests.support.paths import PDFS

PROSE = [each for each in PARAGRAPHS if len(each) > 100 and each.endswith(".")]
OPENING = "It was late in the year, and all who lived there spoke of the"


def read(*pages):
    return text_of(pdf_of(*pages), "pdf")


@pytest.mark.parametrize("seed", range(12))
def test_paragraphs_survive_any_setting(seed):
    rng, columns = random.Random(seed), 1 + seed % 2
    paragraphs = rng.sample(PROSE, len(PROSE))
    width = rng.randrange(60, 85) if columns == 1 else rng.randrange(38, 43)
    setting = {"indent": [0, 3, 5][seed % 3], "justify": seed >= 6, "columns": columns}
    data = typeset(paragraphs, width, leading=rng.choice([12, 14, 24]), **setting)
    assert text_of(data, "pdf").split("\n\n") == paragraphs


@pytest.mark.parametrize("name", ["groff", "libreoffice"])
def test_real_programs(name):
    """Each set the licence with a running head: groff justified and hyphenated, the other not."""
    data = (PDFS / f"{name}.pdf").read_bytes()
    assert text_of(data, "pdf").split("\n\n") == PARAGRAPHS


@pytest.mark.parametrize(
    ("end", "start", "elsewhere", "joined"),
    [
        ("repro-", "duction", "", "reproduction"),
        ("REPRO-", "DUCTION", "", "REPRODUCTION"),
        ("copy-", "right", "A copy, a right, a copyright.", "copyright"),
        ("co-", "op", "The co-op.", "co-op"),
        ("third-", "party", "The third party.", "third-party"),
        ("well-", "known", "", "well-known"),
        ("Anglo-", "Saxon", "", "Anglo-Saxon"),
        ("1914-", "18", "", "1914-18"),
        ("out-of-the-", "way", "", "out-of-the-way"),
        ("pre-", "and post-war", "", "pre- and post-war"),
        ("dash—", "then", "", "dash—then"),
        ("dash -", "then", "", "dash - then"),
        ("and/", "or", "", "and/or"),
        ("ﬁrst", "oﬃce", "", "first office"),
        ("na¨ive", "caf´e", "", "naïve café"),
    ],
)
def test_words_at_a_lines_end(end, start, elsewhere, joined):
    text = read(draw_lines(f"{OPENING} {end}", f"{start} again.", "", elsewhere))
    assert text.split("\n\n")[0] == f"{OPENING} {joined} again."


def test_a_word_goes_on_over_the_page_past_its_footnote():
    first = (
        draw_lines(OPENING, "weather, which was bad,")
        + draw("1", 72 + 6 * 23, 108, 6)
        + draw(" and of the price of corn, and of pota-", 76 + 6 * 23, 112)
        + draw("1", 72, 697, 5)
        + draw("A note.", 76, 700, 8)
        + draw("- 1 -", 300, 750)
    )
    second = draw_lines("toes.") + draw("- 2 -", 300, 750)
    ending = "weather, which was bad, and of the price of corn, and of potatoes."
    assert read(first, second) == f"{OPENING} {ending}\n\nA note."


def test_raised_numbers_are_marks_after_a_word_and_powers_after_a_letter():
    pieces = [("In 1990,", 10), ("3,4", 6), (" the x", 10), ("2", 6), (" rule held.", 10)]
    page, x = "", 72
    for text, size in pieces:
        page += draw(text, x, 100 if size == 10 else 96, size)
        x += 0.6 * size * len(text)
    assert read(page) == "In 1990, the x2 rule held."


def test_heads_that_change_go_but_headings_stay():
    names = ["Spring", "Summer", "Autumn", "Winter"]
    pages = [
        draw(f"{n + 40} {name}" if n % 2 else f"{name} {n + 40}", 72, 50)
        + draw(f"Chapter {n}", 72, 100, 16)
        + draw_lines(OPENING, f"{name}.", y=200)
        + draw(f"{n} On {name}.", 72, 700, 8)
        for n, name in enumerate(names, 1)
    ]
    chapters = [f"Chapter {n}\n\n{OPENING} {name}." for n, name in enumerate(names, 1)]
    assert read(*pages) == "\n\n".join(chapters + [f"On {name}." for name in names])


def test_verse_keeps_its_lines_and_a_list_its_items():
    verse = ["How doth the little crocodile", "Improve his shining tail,", "And pour the waters"]
    page = draw_lines(OPENING, "poem:", "", *verse, "", f"• {OPENING}", "  list;", "• Two")
    assert read(page).split("\n\n") == [
        f"{OPENING} poem:",
        "\n".join(verse),
        f"{OPENING} list;",
        "Two",
    ]


@pytest.mark.parametrize(
    "addition",
    [
        "".join(draw(str(n), 40, 88 + 12 * n) for n in range(1, 29)),
        f"/Artifact BMC {draw('Printed on Monday', 72, 40)} EMC\n",
        draw("xiv", 300, 750),
    ],
)
def test_what_one_page_adds_is_left_out(addition):
    assert read(addition + draw_lines(OPENING, "end.")) == f"{OPENING} end."


def test_a_watermark_on_every_page_is_left_out():
    mark = "BT /F 60 Tf 0.7 0.7 -0.7 0.7 200 300 Tm (DRAFT) Tj ET\n"
    pages = draw_lines(OPENING, y=700) + mark, mark + draw_lines("end of it all.")
    assert read(*pages) == f"{OPENING} end of it all."


def test_a_page_on_its_side():
    page = "0 1 -1 0 792 0 cm\n" + draw_lines(OPENING, OPENING, "end.", y=200)
    assert read(page) == f"{OPENING} {OPENING} end."


@pytest.mark.parametrize(
    ("initial", "rest", "joined"), [("W", "hen", "When"), ("A", "cat", "A cat"), ("I", "t", "It")]
)
def test_a_drop_capital_joins_its_word(initial, rest, joined):
    page = draw(initial, 72, 124, 36) + draw_lines(f"{rest} {OPENING}", OPENING, "end.", x=95)
    assert read(page) == f"{joined} {OPENING} {OPENING} end."


def test_a_space_that_is_only_a_small_gap():
    assert (
        read(draw("Why?", 72, 100) + draw("And", 97.5, 100) + draw("X", 115.5, 100)) == "Why? AndX"
    )


def test_a_plate_or_a_blank_page_is_no_scan():
    assert read(draw_lines(OPENING), PICTURE, "", draw_lines("end.")) == f"{OPENING} end."


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -1/O<{'1' * 64}>/U<{'2' * 64}>>>/ID[<00><00>]"
NUMBERED_SCANS = [PICTURE + draw(str(n), 300, 750) for n in range(3)]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pdf_of(PICTURE), "no text layer"),
        (lambda: pdf_of(""), "no text layer"),
        (lambda: pdf_of(draw_lines("A cover"), *NUMBERED_SCANS), "no text layer on 3 of its 4"),
        (lambda: pdf_of(draw_lines("\x04\x05\x06 a\x07")), "fonts do not say which letters"),
        (lambda: pdf_of(draw_lines(OPENING), trailer=LOCK), "encrypted"),
        (lambda: typeset(PROSE)[:5000], "not a readable PDF"),
        (lambda: typeset(PROSE)[:-20], "its end is missing"),
        (lambda: b"", "not a readable PDF"),
        (lambda: pdf_of(*[""] * 5001), "over 5,000 pages"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(build, cause):
    with pytest.raises(JaxmemError, match=rf"^a\.pdf: .*{cause}.*\Z"):
        text_of(build(), "pdf")


def test_too_many_characters_are_refused(monkeypatch):
    monkeypatch.setattr(lines, "MOST_PDF_CHARACTERS", 5000)
    with pytest.raises(JaxmemError, match="over 5,000 characters"):
        text_of(typeset(PROSE), "pdf")


def test_damage_anywhere_gives_text_or_a_one_line_error():
    rng, data, outcomes = random.Random(0), typeset(PROSE[:3]), set()
    for _ in range(150):
        damaged = bytearray(data)
        for _ in range(5):
            damaged[rng.randrange(len(data))] = rng.choice(b"0123456789.- <>")
        try:
            text_of(bytes(damaged), "pdf").encode()  # which a lone surrogate would fail
            outcomes.add("read")
        except JaxmemError as error:
            outcomes.add(f"{len(str(error).splitlines())} line")
    assert outcomes == {"read", "1 line"}
