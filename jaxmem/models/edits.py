"""Notices weights that a user has changed, without reading those that stayed as they were."""

import hashlib
import weakref
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxmem.errors import JaxmemError
from jaxmem.models.mesh import for_hosts


class Stamp:
    """Recognises an array again, and does not keep it alive.

    A JAX array never changes, so its identity will do. A NumPy array may be written in place.
    """

    def __init__(self, array: Any):
        self._array, self._checksum = weakref.ref(array), _checksum(array)

    def matches(self, array: Any) -> bool:
        return self._array() is array and self._checksum == _checksum(array)


def _checksum(array: Any) -> int | None:
    return zlib.crc32(bytes_of(array)) if isinstance(array, np.ndarray) else None


def bytes_of(array: Any, rows: int | None = None) -> memoryview:
    """On the host: of the whole array, or of its first rows."""
    if isinstance(array, jax.Array):
        # An array keeps its copy on the host, so that is taken from a passing one.
        array = for_hosts(array.copy())
    return np.ascontiguousarray(array)[:rows].reshape(-1).view(np.uint8).data


def check_alive(arrays: Mapping[str, Any], advice: str) -> None:
    for name, array in arrays.items():
        if isinstance(array, jax.Array) and array.is_deleted():
            raise JaxmemError(
                f"{name} was deleted, as by a step that donates its buffers; {advice}"
            )


class Edits:
    """How a model's weights differ from those that were loaded."""

    def __init__(self, loaded: Mapping[str, Any], rows: Mapping[str, int]):
        """`rows` are each weight's own, without any that were added to make shards equal."""
        self._loaded = {name: Stamp(weight) for name, weight in loaded.items()}
        self._padded = {name: rows[name] for name in loaded if len(loaded[name]) != rows[name]}
        self._hashed: dict[str, tuple[Stamp, str]] = {}

    def digests(self, weights: Mapping[str, Any]) -> dict[str, str | None]:
        """The SHA-256 of each weight that was replaced, and None for each that was removed."""
        digests: dict[str, str | None] = dict.fromkeys(self._loaded.keys() - weights.keys())
        for name, weight in weights.items():
            if name not in self._loaded or not self._loaded[name].matches(weight):
                digests[name] = self._digest(name, weight)
        return dict(sorted(digests.items()))

    def _digest(self, name: str, weight: Any) -> str:
        if name not in self._hashed or not self._hashed[name][0].matches(weight):
            digest = hashlib.sha256(f"{weight.dtype} {weight.shape[1:]}".encode())
            digest.update(bytes_of(weight, self._padded.get(name)))
            self._hashed[name] = Stamp(weight), digest.hexdigest()
        return self._hashed[name][1]
