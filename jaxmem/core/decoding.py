"""Decodings, as users write them. `jaxmem.scoring.cuts` gives them their meaning."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jaxmem.core.errors import JaxmemError

_PARTS: dict[str, tuple[type, Callable[[float], bool], str]] = {
    "temperature": (float, lambda t: 1e-30 <= t < math.inf, "a number above 0 (else use greedy)"),
    "top_k": (int, lambda k: k >= 1, "a whole number of at least 1"),
    "top_p": (float, lambda p: 0 < p <= 1, "above 0 and at most 1"),
    "min_p": (float, lambda p: 0 <= p <= 1, "between 0 and 1"),
}


@dataclass(frozen=True)
class Decoding:
    """Greedy, or temperature, top-k, top-p and min-p in that order, renormalising after each.

    Two spellings of one decoding are equal:

    >>> Decoding.parse("top_k=40,temperature=1") == Decoding.parse("top_k=40")
    True
    """

    name: str = field(compare=False)
    greedy: bool = False
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0

    @classmethod
    def parse(cls, written: str) -> "Decoding":
        name = "".join(str(written).lower().split())
        if name == "greedy":
            return cls(name, greedy=True)
        values: dict[str, Any] = {}
        for part in name.split(","):
            key, _, text = part.partition("=")
            if key not in _PARTS or key in values:
                raise JaxmemError(
                    f"bad decoding {written!r}: write greedy, or join some of "
                    f"{', '.join(_PARTS)}, each once, as in top_k=40,temperature=0.7"
                )
            kind, allowed, rule = _PARTS[key]
            try:
                values[key] = kind(text)
            except ValueError:
                values[key] = math.nan
            if not allowed(values[key]):
                raise JaxmemError(f"bad decoding {written!r}: {key} must be {rule}")
        return cls(name, **values)

    @property
    def truncates(self) -> bool:
        """Whether a token can have probability zero."""
        return self.greedy or self.top_k is not None or self.top_p < 1 or self.min_p > 0


class _Standardised(Decoding):
    """Not a way to sample, but a column that the scorers fill beside those of the decodings."""


GREEDY = Decoding.parse("greedy")
UNCHANGED = Decoding.parse("temperature=1")  # the model's own distribution
# (log p - μ) / σ, with the mean and the deviation of log p under that distribution.
STANDARDISED = _Standardised("standardised")
