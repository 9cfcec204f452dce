"""The text of an HTML page, alone or in an EPUB."""

import codecs
import html
import re
from collections.abc import Mapping
from dataclasses import dataclass

from lxml import etree
from w3lib.encoding import html_body_declared_encoding, read_bom

from jaxmem.core.errors import JaxmemError
from jaxmem.text.readers.plain import join_paragraphs

MOST_BYTES = 50_000_000
SIGNATURES = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
MOST_DEPTH = 10_000  # of elements that are open at once

_BLOCKS = {
    *("p", "div", "h1", "h2", "h3", "h4", "h5", "h6", "li", "dt", "dd", "tr", "pre", "hr"),
    *("blockquote", "section", "figcaption", "figure", "article", "aside", "header", "footer"),
    *("main", "nav", "address", "center", "caption", "table", "ul", "ol", "dl", "details"),
    *("summary", "fieldset", "legend", "form", "text"),  # the last is SVG's
}
_UNSEEN = {
    *("title", "script", "style", "template", "noscript", "noframes", "iframe", "button"),
    *("select", "rt", "rp", "rtc", "desc", "metadata", "annotation", "annotation-xml"),
}
_NOT_DISPLAYED = re.compile(r"display\s*:\s*none", re.I)

# EPUB's types and ARIA's roles.
_NOTE_ROLES = {"footnote", "endnote", "rearnote"}
_MARK_ROLES = {"pagebreak", "noteref", "backlink"}
_LONGEST_MARK = 40  # characters. An element with more was left open, or is no mark.
# Older books use class names instead. These count only where the text looks like a mark, too.
_MARK_CLASS = re.compile(
    r"page[-_]?(num|no\b|break|mark)|line[-_]?num|fnanchor|noteref|fnref|footnote|headerlink", re.I
)
_MARK = re.compile(r"\W*((p|pg|page)\b\W*)?(\d+|[ivxlc]+|[a-z])?\W*", re.I)
_LINKED_MARK = re.compile(r"\s*(\[\d+\]|[*†‡¶↩\ufe0e]+)\s*")
_ANYTHING = re.compile(".*", re.S)

# Comments, raw text and tags are matched too, since what looks like markup in them is none.
_ATTRIBUTES = r"""(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+"""
_MARKUP = re.compile(
    r"<!\[CDATA\[(?:(?P<cdata>.*?)\]\]>|(?P<unended>.*))"
    r"|<!(?=--).*?(?:-->|\Z)"
    r"|<(?P<raw>script|style|title|textarea|xmp|iframe|noframes)(?=[\s>])"
    rf"{_ATTRIBUTES}(?<!/)>.*?(?:</(?P=raw)|\Z)"
    r"|<(?P<void>(?:embed|wbr|source|track|keygen|bgsound|image|spacer)(?=[\s/>]))?"
    rf"(?(void)|[a-z]){_ATTRIBUTES}",
    re.S | re.I,
)

# Lone surrogates, which no parsed text holds, stand in for what must survive `join_paragraphs`.
_PARAGRAPH, _SPACE, _TAB = "\ud800", "\ud801", "\ud802"


def read(data: bytes) -> list[str]:
    return [text_of(data)]


def text_of(data: bytes, encoding: str | None = None) -> str:
    """`encoding` overrides the page's declaration, but not a byte-order mark."""
    markup = _MARKUP.sub(_for_libxml2, _decode(data, encoding).replace("\r\n", "\n"))
    # A target gets events, so that libxml2 builds no tree and cuts none short.
    parser = etree.HTMLParser(target=_TextCollector(), encoding="utf-8", huge_tree=True)
    text = etree.fromstring(markup.encode(), parser) if markup.strip() else ""
    if fatal := parser.error_log.filter_from_fatals():
        raise JaxmemError(f"line {fatal[0].line}: not readable HTML ({fatal[0].type_name})")
    return join_paragraphs(text.split(_PARAGRAPH)).replace(_SPACE, " ").replace(_TAB, "\t")


def _for_libxml2(match: re.Match[str]) -> str:
    if match["cdata"] is not None:  # XHTML allows it, but it would be taken for a comment
        return html.escape(match["cdata"])
    if match["unended"] is not None:
        return match["unended"]
    if match["void"]:  # it does not know that these are empty, and would put what follows inside
        return "<img" + match[0].removeprefix(f"<{match['void']}")
    return match[0]


def _decode(data: bytes, given: str | None) -> str:
    encoding = read_bom(data)[0] or given or html_body_declared_encoding(data) or "utf-8"
    try:
        markup = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        name = codecs.lookup(encoding).name.upper()
        raise JaxmemError(f"not {name} text; save it as UTF-8") from error
    if "\0" in markup:
        raise JaxmemError("not HTML, or UTF-16 with no byte-order mark; save it as UTF-8")
    return markup


@dataclass(slots=True)
class _Element:
    """An open element. The first four hold for all that is inside it."""

    unseen: bool = False
    preformatted: bool = False
    linked: bool = False
    raised: bool = False
    tag: str = ""
    is_note: bool = False
    mark: re.Pattern[str] | None = None  # it is left out if its text is like this
    first_piece: int = 0
    first_character: int = 0


class _TextCollector:
    """Collects text from the events of lxml's parser."""

    def __init__(self) -> None:
        self._open = [_Element()]
        self._pieces: list[str] = []
        self._notes: list[str] = []
        self._characters = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._open) > MOST_DEPTH:
            raise JaxmemError(f"over {MOST_DEPTH:,} elements are open at once; close its tags")
        parent, roles = self._open[-1], _roles(attributes)
        element = _Element(
            unseen=parent.unseen or _is_unseen(tag, attributes, roles),
            preformatted=parent.preformatted or tag == "pre",
            linked=parent.linked or (tag == "a" and "#" in attributes.get("href", "")),
            raised=parent.raised or tag == "sup",
            tag=tag,
            is_note=not roles.isdisjoint(_NOTE_ROLES),
            first_piece=len(self._pieces),
            first_character=self._characters,
        )
        element.mark = _mark_pattern(element, attributes, roles)
        self._open.append(element)
        self._separate(element)

    def data(self, text: str) -> None:
        element = self._open[-1]
        if element.unseen:
            return
        self._characters += len(text.strip())
        if element.preformatted:
            self._pieces.append(text.replace(" ", _SPACE).replace("\t", _TAB))
        else:
            self._pieces.append(text.replace("\n", " ").replace("\r", " "))

    def end(self, tag: str) -> None:
        element = self._open.pop()
        if element.mark and 0 < self._characters - element.first_character <= _LONGEST_MARK:
            text = self._take(element)
            if element.mark.fullmatch(" ".join(text.split())):
                self._characters = element.first_character
            else:
                self._pieces.append(text)
        if element.is_note:  # it would interrupt the text, so it follows it
            self._notes += [_PARAGRAPH, self._take(element)]
        elif tag == "br" and not element.unseen:
            self._pieces.append("\n")
        else:
            self._separate(element)

    def close(self) -> str:
        return "".join(self._pieces + self._notes)

    def _separate(self, element: _Element) -> None:
        if element.unseen:
            return
        if element.tag in _BLOCKS:
            self._pieces.append(_PARAGRAPH)
        elif element.tag in ("td", "th"):
            self._pieces.append(" ")

    def _take(self, element: _Element) -> str:
        text = "".join(self._pieces[element.first_piece :])
        del self._pieces[element.first_piece :]
        return text


def _roles(attributes: Mapping[str, str]) -> set[str]:
    if not attributes:
        return set()
    names = f"{attributes.get('epub:type', '')} {attributes.get('role', '')}".split()
    return {name.removeprefix("doc-") for name in names}


def _is_unseen(tag: str, attributes: Mapping[str, str], roles: set[str]) -> bool:
    if tag == "nav" or "navigation" in roles:  # a site's menu, or a list of page numbers
        return "toc" not in roles
    if tag in ("html", "body"):  # hidden only until a script has run
        return False
    hidden = "hidden" in attributes and attributes["hidden"] != "until-found"
    return tag in _UNSEEN or hidden or bool(_NOT_DISPLAYED.search(attributes.get("style", "")))


def _mark_pattern(
    element: _Element, attributes: Mapping[str, str], roles: set[str]
) -> re.Pattern[str] | None:
    """The text that would make this element a page number or a note's mark, if any."""
    if not roles.isdisjoint(_MARK_ROLES):
        return _ANYTHING
    if element.tag in ("a", "sup") and element.linked and element.raised:
        return _MARK
    classes = attributes.get("class", "")
    if element.tag in ("a", "sup", "span", "div") and _MARK_CLASS.search(classes):
        return _MARK
    return _LINKED_MARK if element.tag == "a" and element.linked else None
