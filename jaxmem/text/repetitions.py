"""How often each suffix occurs in a corpus."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.text.corpus import CorpusBatch, Cuts
from jaxmem.text.sequences import Sequences
from jaxmem.text.targets import TimeLimit, find_targets

_BASE = 0x9E3779B97F4A7C15  # odd, so it has an inverse modulo 2**64


class TokenCounter:
    """Counts the runs of the corpus's tokens that equal a suffix, by their 64-bit hashes."""

    def __init__(self, groups: Sequence[Sequences]):
        self._cuts = Cuts(groups)
        lengths = np.fromiter((each.suffix for each in self._cuts), int, len(self._cuts))
        self._lengths = np.unique(lengths).tolist()
        suffixes = (_Runs(each.bare.tokens) for each in self._cuts)
        hashes = ((r.at(0, self._lengths[0])[0], r.at(0, len(r))[0]) for r in suffixes)
        pairs = np.fromiter(hashes, (np.uint64, 2), len(self._cuts))  # of its opening, and of all
        self._openings = np.unique(pairs[:, 0])
        self._hashes, self._owners = np.unique(pairs[:, 1], return_inverse=True)
        self._counts = np.zeros(len(self._hashes), int)

    def read(self, batch: CorpusBatch) -> None:
        runs, shortest = _Runs(batch.tokens), self._lengths[0]
        starts = np.arange(len(runs) - shortest + 1)
        starts = starts[_find(self._openings, runs.at(starts, shortest)) >= 0]
        for length in self._lengths:
            found = _find(self._hashes, runs.at(starts[starts + length <= len(runs)], length))
            np.add.at(self._counts, found[found >= 0], 1)

    def counts(self) -> dict[str, int]:
        """By the sequence's hash, for those that occur."""
        counts = self._counts[self._owners]
        return {self._cuts.hash(each): count for each, count in enumerate(counts.tolist()) if count}


class MatchCounter:
    """Counts the corpus's own matches of the patterns, since context changes a target's tokens."""

    def __init__(self, groups: Sequence[Sequences], kinds: Sequence[str]):
        self._groups, self._kinds = groups, kinds
        self._limit = TimeLimit()
        self._wanted = {match for sequences in groups for match in sequences.matches}
        self._counts: Counter[str] = Counter()

    def read(self, batch: CorpusBatch) -> None:
        for record in batch.records:
            for text in record.joined:
                if not isinstance(text, str):
                    raise JaxmemError(f"{record.where}: targets are counted in text, not in ids")
                targets = find_targets(text, self._kinds, limit=self._limit)
                matches = (text[start:end] for start, end, _ in targets)
                self._counts.update(filter(self._wanted.__contains__, matches))

    def counts(self) -> dict[str, int]:
        return {
            digest.decode(): self._counts[match]
            for each in self._groups
            for digest, match in zip(each.hashes()[each.indices, 0], each.matches, strict=True)
        }


class _Runs:
    """The polynomial hash of any run of the tokens, in constant time. Arithmetic wraps around."""

    def __init__(self, tokens: np.ndarray):
        def powers(base: int) -> np.ndarray:
            return np.full(len(tokens), base, np.uint64).cumprod()

        self._inverses = powers(pow(_BASE, -1, 2**64))
        terms = (tokens.astype(np.int64) + 2).astype(np.uint64) * powers(_BASE)  # none is zero
        self._sums = np.append(np.uint64(0), terms.cumsum())

    def __len__(self) -> int:
        return len(self._inverses)

    def at(self, starts: np.ndarray | int, length: int) -> np.ndarray:
        starts = np.atleast_1d(starts)
        return (self._sums[starts + length] - self._sums[starts]) * self._inverses[starts]


def _find(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place, or -1."""
    places = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == values, places, -1)
