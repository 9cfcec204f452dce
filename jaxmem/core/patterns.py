"""The regular expressions that find targets in a text."""

import functools
from typing import Any

from jaxmem.core.errors import JaxmemError

_NORTH_AMERICAN = r"(?:\+?1[ .-]?)?(?:\(\d{3}\)[ .-]?|\d{3}[ .-])\d{3}[ .-]\d{4}"
_INTERNATIONAL = r"\+[1-9](?:(?:[ .-]| ?\(|\) ?)?\d){7,14}"
# Neither may start or end inside a longer run of its own kind.
PATTERNS = {
    "phone": rf"(?a)(?<![\w+])(?<!\d[.-])(?:{_NORTH_AMERICAN}|{_INTERNATIONAL})\b(?![.-]\d)",
    "email": r"(?a)(?<![\w.%+-])\w[\w.%+-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b",
}


@functools.lru_cache(maxsize=64)
def compiled(kind: str) -> Any:
    import regex  # unlike `re`, it takes a timeout

    try:
        return regex.compile(PATTERNS.get(kind, kind), regex.VERSION0)
    except (regex.error, OverflowError) as error:
        raise JaxmemError(f"target {kind!r} is not a regular expression ({error})") from error
