"""Distinct token sequences, held on disk so that memory does not follow the input's size."""

import hashlib
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxmem.core.storage import scratch_file, writing_scratch


class Split(NamedTuple):
    """A sequence: its tokens, of which the first `prefix` are the prompt."""

    tokens: np.ndarray
    prefix: int

    @property
    def suffix(self) -> int:
        return len(self.tokens) - self.prefix

    @property
    def bare(self) -> "Split":
        return Split(self.tokens[self.prefix :], 0)

    def cut(self, suffix: int) -> "Split":
        return Split(self.tokens[: self.prefix + suffix], self.prefix)

    def digest(self, key: bytes = b"") -> bytes:
        """128 bits of the SHA-256 of the key, and the prefix's length and the ids as int32."""
        data = int(self.prefix).to_bytes(4, "little") + self.tokens.astype("<i4").tobytes()
        return hashlib.sha256(key + data).digest()[:16]


class TokenStore:
    """An append-only set of splits, in a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = scratch_file(self)
        self._indices: dict[bytes, int] = {}
        self._offsets = array("q", [0])
        self._prefixes = array("q")
        self._key: bytes | None = None  # that of every split so far, if they share one

    def add(self, split: Split, key: bytes = b"") -> int:
        """Returns the split's index, which equal splits share if their keys are equal too."""
        self._key = key if not len(self) or key == self._key else None
        index = self._indices.setdefault(split.digest(key), len(self))
        if index == len(self):
            with writing_scratch():
                self._file.write(split.tokens.astype(np.int32).tobytes())
            self._offsets.append(self._offsets[-1] + len(split.tokens))
            self._prefixes.append(split.prefix)
        return index

    def __len__(self) -> int:
        return len(self._prefixes)

    def __getitem__(self, index: int) -> Split:
        start, end = self._offsets[index], self._offsets[index + 1]
        with writing_scratch():  # a seek writes what is still buffered
            self._file.seek(4 * start)
        tokens = np.frombuffer(self._file.read(4 * (end - start)), np.int32)
        self._file.seek(4 * self._offsets[-1])
        return Split(tokens, self._prefixes[index])

    def __iter__(self) -> Iterator[Split]:
        return map(self.__getitem__, range(len(self)))

    def digests(self, key: bytes) -> Iterator[bytes]:
        """Each split's. They are known already if the splits were added with this key."""
        return iter(self._indices) if key == self._key else (each.digest(key) for each in self)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(self._indices)).hexdigest()

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self._offsets)

    @property
    def prefixes(self) -> np.ndarray:
        return np.array(self._prefixes)
