"""The text of an EPUB, in reading order."""

import posixpath
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import lxml.html
from lxml import etree

from jaxmem.errors import JaxmemError, first_line

_BLOCKS = (
    *("p", "div", "h1", "h2", "h3", "h4", "h5", "h6", "li", "dt", "dd", "tr", "pre", "hr"),
    *("blockquote", "section", "figcaption"),
)
# Stand-ins from the private use area, which survive the collapsing of white space.
_LINE, _PARAGRAPH, _SPACE = "\U000f0000", "\U000f0001", "\U000f0002"


def read_epub(path: Path, most_bytes: int) -> list[str]:
    """The text of each file in the spine. A paragraph is a line, followed by an empty one."""
    try:
        with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            container = etree.fromstring(archive.read("META-INF/container.xml"))
            package_name = container.find(".//{*}rootfile").attrib["full-path"]
            package = etree.fromstring(archive.read(package_name))
            files = {item.get("id"): item.get("href") for item in package.iterfind(".//{*}item")}
            folder = posixpath.dirname(package_name)
            names = [
                posixpath.normpath(posixpath.join(folder, unquote(files[item.get("idref")])))
                for item in package.iterfind(".//{*}itemref")
            ]
            if sum(archive.getinfo(name).file_size for name in names) > most_bytes:
                raise JaxmemError(f"its text takes over {most_bytes:,} bytes")
            return [
                text for name in names if (text := _text(archive.read(name).decode("utf-8-sig")))
            ]
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        AttributeError,
        ValueError,
        etree.Error,
    ) as error:
        reason = first_line(error)
        raise JaxmemError(f"{path}: not a readable EPUB, or locked by DRM ({reason})") from error


def _text(markup: str) -> str:
    page = lxml.html.document_fromstring(markup.encode(), lxml.html.HTMLParser(encoding="utf-8"))
    etree.strip_elements(page, "head", "script", "style", etree.Comment, with_tail=False)
    for pre in page.iter("pre"):
        kept = pre.text_content().replace("\r\n", "\n").replace("\n", _LINE).replace(" ", _SPACE)
        pre.clear(keep_tail=True)
        pre.text = kept
    for tags, mark in ((_BLOCKS, _PARAGRAPH), (("br",), _LINE), (("td", "th"), " ")):
        for element in page.iter(*tags):
            _surround(element, mark)
    text = re.sub(r"[ \t\r\n]+", " ", page.text_content())
    text = re.sub(f" ?{_LINE} ?", "\n", text)
    return re.sub(f"[ \n]*({_PARAGRAPH}[ \n]*)+", "\n\n", text).strip().replace(_SPACE, " ")


def _surround(element: Any, mark: str) -> None:
    if element.tag != "br":
        element.text = mark + (element.text or "")
    element.tail = mark + (element.tail or "")
