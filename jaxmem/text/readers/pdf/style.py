"""The usual font size, line width and line spacing of a PDF."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from jaxmem.text.readers.pdf.lines import Line, PdfPage

_SINGLE_SPACING = 1.25  # times the font's size


@dataclass(frozen=True)
class Style:
    size: float  # of the body's font
    width: float  # of a full line
    justified: bool
    leadings: dict[int, float]  # by font size: the step from a wrapped line to the next

    @classmethod
    def of(cls, pages: list[PdfPage]) -> "Style":
        lines = [line for page in pages for line in page.lines]
        if not lines:
            return cls(0, 0, False, {})
        lengths = [len(line.text) for line in lines]
        size = _quantile([line.size for line in lines], 0.5, lengths)
        width = _quantile([line.right - line.left for line in lines], 0.7, lengths)
        wrapped = [
            (a, b)
            for a, b in itertools.pairwise(lines)
            if a.right - a.left > 0.7 * width and is_below(a, b) and same_size(a, b)
            if 0.8 * a.size < b.baseline - a.baseline < 3 * a.size and not ends_sentence(a)
        ]
        steps = defaultdict(list)
        for a, b in wrapped:
            steps[round(a.size)].append(b.baseline - a.baseline)
        leadings = {font: float(np.quantile(steps[font], 0.4, method="lower")) for font in steps}
        long = [(a, b) for a, b in wrapped if not ends_sentence(b)]
        justified = sum(is_flush(a, b) for a, b in long) > max(2, 0.6 * len(long))
        return cls(size, width, justified, leadings)

    def leading(self, line: Line) -> float:
        return self.leadings.get(round(line.size), _SINGLE_SPACING * line.size)


def columns(lines: list[Line]) -> list[list[Line]]:
    """Splits lines wherever the text goes on at the top of another column or page."""
    found: list[list[Line]] = []
    for line in lines:
        if not found or not is_below(found[-1][-1], line):
            found.append([])
        found[-1].append(line)
    return found


def is_below(a: Line, b: Line) -> bool:
    """Whether `b` is further down the same column."""
    return (a.page, a.angle) == (b.page, b.angle) and b.baseline > a.baseline + a.size / 2


def is_flush(a: Line, b: Line) -> bool:
    return abs(a.right - b.right) < 0.15 * a.size


def same_size(a: Line, b: Line) -> bool:
    return abs(a.size - b.size) < 0.07 * max(a.size, b.size)


def ends_sentence(line: Line) -> bool:
    return line.text.rstrip("\"'”’»)]」』*_").endswith(tuple(".!?:…。！？"))


def _quantile(values: list[float], share: float, weights: list[int]) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
