"""From the characters that a PDF draws to those that its author typed."""

import re
import unicodedata

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
# TeX's bitmap fonts give only a glyph's number, and these would be control characters.
_TEX = {0x10: "“", 0x11: "”", 0x15: "–", 0x16: "—", 0x88: "•"}
_TEX_LIGATURES = {0x1B: "ff", 0x1C: "fi", 0x1D: "fl", 0x1E: "ffi", 0x1F: "ffl"}
_PLAIN = _LIGATURES | _TEX | _TEX_LIGATURES | {0x2010: "-", 0x2011: "-", 0xA0: " "}
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")
# TeX also draws an accent by itself, and then its letter.
_LOOSE_ACCENT = re.compile("[¨´][aeiıouAEIOU]|˜[ano]|¸c")

UNREADABLE = "\ufffd"


def plain_letters(text: str) -> str:
    text = _LOOSE_ACCENT.sub(_accented, _CONTROL.sub(UNREADABLE, text.translate(_PLAIN)))
    # PDFium gives a character past U+FFFF as two surrogates.
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _accented(match: re.Match[str]) -> str:
    accent, letter = match[0][0], match[0][1].replace("ı", "i")
    return unicodedata.normalize("NFC", letter + unicodedata.normalize("NFKD", accent).strip())
