"""The text of an EPUB, in reading order."""

import posixpath
import re
import zipfile
from typing import Any
from urllib.parse import unquote

from lxml import etree

from jaxmem.core.errors import JaxmemError
from jaxmem.text.readers import html
from jaxmem.text.readers.archive import MOST_MARKUP_BYTES, check_unpacked_size, open_archive, unpack

MOST_BYTES = 500_000_000  # with its pictures
SIGNATURES = (b"PK",)

_ENCRYPTION = "META-INF/encryption.xml"
_NO_TEXT = re.compile("image/(?!svg)|audio/|video/")


def read(data: bytes) -> list[str]:
    """The text of each file in the spine."""
    with open_archive(data, "EPUB") as archive:
        names = _spine(archive)
        if not _encrypted(archive).isdisjoint(names):
            raise JaxmemError("this EPUB is locked by DRM")
        check_unpacked_size(archive, names, MOST_MARKUP_BYTES)
        return [_text(archive, name) for name in names]


def _spine(archive: zipfile.ZipFile) -> list[str]:
    container = _xml(archive, "META-INF/container.xml")
    package_name = container.find(".//{*}rootfile").attrib["full-path"]
    package, folder = _xml(archive, package_name), posixpath.dirname(package_name)
    manifest = {item.get("id"): item for item in package.iterfind(".//{*}item")}
    # Notes, answers and the like are outside the reading order, so they follow it.
    spine = sorted(package.iterfind(".//{*}itemref"), key=lambda ref: ref.get("linear") == "no")
    return [
        posixpath.normpath(posixpath.join(folder, unquote(item.attrib["href"])))
        for item in (manifest[ref.get("idref")] for ref in spine)
        if not _NO_TEXT.match(item.get("media-type", ""))
    ]


def _encrypted(archive: zipfile.ZipFile) -> set[str]:
    """Books without DRM list files here too, but only their fonts."""
    if _ENCRYPTION not in archive.namelist():
        return set()
    references = _xml(archive, _ENCRYPTION).iterfind(".//{*}CipherReference")
    return {unquote(reference.get("URI", "")) for reference in references}


def _xml(archive: zipfile.ZipFile, name: str) -> Any:
    check_unpacked_size(archive, [name], MOST_MARKUP_BYTES)
    return etree.fromstring(unpack(archive, name), etree.XMLParser(resolve_entities=False))


def _text(archive: zipfile.ZipFile, name: str) -> str:
    try:
        # An EPUB's files are UTF-8 or UTF-16, whatever a leftover <meta> says.
        return html.text_of(unpack(archive, name), encoding="utf-8")
    except JaxmemError as error:
        raise JaxmemError(f"{name}: {error}") from error
