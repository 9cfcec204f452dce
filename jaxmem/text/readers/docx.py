"""The text of a Word document, with its tracked changes accepted."""

import io
from typing import Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from jaxmem.core.errors import JaxmemError
from jaxmem.text.readers.archive import MOST_MARKUP_BYTES, check_unpacked_size, open_archive
from jaxmem.text.readers.plain import join_paragraphs

MOST_BYTES = 500_000_000  # with its pictures
SIGNATURES = (b"PK", b"\xd0\xcf")

_COMPOUND_FILE = bytes.fromhex("d0cf11e0")  # how an old .doc and an encrypted .docx both start

_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = {"pPr", "rPr", "sdtPr", "del", "moveFrom", "rt"}  # properties, deletions and ruby
# Other fields, such as links and cross-references, show words of the sentence.
_UNSEEN_FIELDS = {"PAGE", "NUMPAGES", "SECTIONPAGES", "PAGEREF", "NOTEREF", "TOC", "INDEX"}
_DELETED_END = f"{qn('w:pPr')}/{qn('w:rPr')}/{qn('w:del')}"
_HIDDEN = f"{qn('w:rPr')}/{qn('w:vanish')}"
_ON = ("1", "true", "on")
_PARAGRAPH = "\0"  # which XML cannot hold


def read(data: bytes) -> list[str]:
    """The body, then the footnotes and endnotes. Headers, footers and comments are left out."""
    if data.startswith(_COMPOUND_FILE):
        raise JaxmemError("it has a password, or is an old .doc; save it as a plain DOCX")
    with open_archive(data, "DOCX") as archive:
        names = archive.namelist()
        check_unpacked_size(archive, names, MOST_BYTES)
        check_unpacked_size(archive, (n for n in names if n.endswith(".xml")), MOST_MARKUP_BYTES)
        document = docx.Document(io.BytesIO(data))
        parts = [document.element.body] + [
            parse_xml(relation.target_part.blob)
            for kind in (RELATIONSHIP_TYPE.FOOTNOTES, RELATIONSHIP_TYPE.ENDNOTES)
            for relation in document.part.rels.values()
            if relation.reltype == kind
        ]
        text = _PARAGRAPH.join(_Story().read(part) for part in parts)
    return [join_paragraphs(text.split(_PARAGRAPH))]


class _Story:
    """Walks the XML, since python-docx's own `text` skips insertions, text boxes and more."""

    def __init__(self) -> None:
        self._hidden = [False]  # outside any field, then within each that is open
        self._instruction = ""  # of the latest field
        self._boxes = ""  # text boxes wait for the end of their paragraph

    def read(self, root: Any) -> str:
        text = self._within(root)
        if self._hidden[-1]:
            raise ValueError("a field has no end")
        return text + self._boxes

    def _within(self, element: Any) -> str:
        return "".join(map(self._text, element.iterchildren("{*}*")))

    def _text(self, element: Any) -> str:
        match tag := element.tag.rpartition("}")[2]:
            case "t":
                return "" if self._hidden[-1] else (element.text or "").replace("\n", " ")
            case _ if tag in _CHARACTERS:
                return "" if self._hidden[-1] else _CHARACTERS[tag]
            case "r":
                return "" if _is_unseen_run(element) else self._within(element)
            case "p":
                return self._paragraph(element)
            case "tr":
                return self._within(element).replace(_PARAGRAPH, " ") + _PARAGRAPH
            case "AlternateContent":  # the same thing, for programs of different ages
                choices = (each for each in element if each.find(".//{*}t") is not None)
                return next(map(self._within, choices), "")
            case "txbxContent":
                self._boxes += _Story().read(element)
            case "altChunk":
                raise JaxmemError("part of its text is in an embedded file; save it again in Word")
            case "instrText":
                self._instruction += element.text or ""
            case "fldChar":
                self._follow_field(element.get(qn("w:fldCharType")))
            case "fldSimple" if _is_unseen_field(element.get(qn("w:instr"), "")):
                pass
            case _ if tag not in _UNSEEN:
                return self._within(element)
        return ""

    def _paragraph(self, element: Any) -> str:
        text = self._within(element)
        if element.find(_DELETED_END) is not None:
            return text
        boxes, self._boxes = self._boxes, ""
        return text + _PARAGRAPH + boxes

    def _follow_field(self, step: str) -> None:
        """A field begins, gives its instruction, separates, shows its result, and ends."""
        if step == "begin":
            self._hidden.append(self._hidden[-1])
            self._instruction = ""
        elif step == "separate" and len(self._hidden) > 1:
            self._hidden[-1] |= _is_unseen_field(self._instruction)
        elif step == "end" and len(self._hidden) > 1:
            self._hidden.pop()


def _is_unseen_field(instruction: str) -> bool:
    return not _UNSEEN_FIELDS.isdisjoint(instruction.upper().split()[:1])


def _is_unseen_run(run: Any) -> bool:
    """Whether it is hidden text, or a note's mark that the author typed."""
    hidden = run.find(_HIDDEN)
    if hidden is not None and hidden.get(qn("w:val"), "on") in _ON:
        return True
    return any(child.get(qn("w:customMarkFollows")) in _ON for child in run)
