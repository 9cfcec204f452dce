"""Notices weights that a user has changed, without reading those that stayed as they were."""

import hashlib
import weakref
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.models.decoder import Decoder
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


def on_host(array: Any) -> np.ndarray:
    """The whole array. Every host must ask for it."""
    if isinstance(array, jax.Array):
        # JAX would keep the host's copy for as long as the array lives, so a temporary is read.
        array = for_hosts(array.copy())
    return np.ascontiguousarray(array)


def bytes_of(array: Any, rows: int | None = None) -> memoryview:
    """On the host: of the whole array, or of its first rows."""
    return on_host(array)[:rows].reshape(-1).view(np.uint8).data


def check_alive(arrays: Mapping[str, Any], advice: str) -> None:
    for name, array in arrays.items():
        if isinstance(array, jax.Array) and array.is_deleted():
            raise JaxmemError(
                f"{name} was deleted, as by a step that donates its buffers; {advice}"
            )


class Edits:
    """How a decoder differs from the one that was loaded."""

    def __init__(self, loaded: Decoder):
        weights, shapes = loaded.arrays(), Decoder(loaded.architecture).weights()
        self._settings: Any = jax.tree.structure(loaded)
        self._loaded = {name: Stamp(weight) for name, weight in weights.items()}
        # Rows that were added to make the shards equal are no part of a weight.
        self._own_rows = {
            name: shapes[name].shape[0]
            for name, weight in weights.items()
            if weight.shape != shapes[name].shape
        }
        self._hashed: dict[str, tuple[Stamp, str]] = {}

    def digests(self, decoder: Decoder) -> dict[str, str]:
        """The SHA-256 of each weight that was replaced, and of the modules if those changed."""
        digests = {
            name: self._digest(name, weight)
            for name, weight in decoder.arrays().items()
            if name not in self._loaded or not self._loaded[name].matches(weight)
        }
        if self.has_other_modules(decoder):
            settings = str(jax.tree.structure(decoder))
            digests["modules"] = hashlib.sha256(settings.encode()).hexdigest()
        return digests

    def has_other_modules(self, decoder: Decoder) -> bool:
        return jax.tree.structure(decoder) != self._settings

    def _digest(self, name: str, weight: Any) -> str:
        if name not in self._hashed or not self._hashed[name][0].matches(weight):
            digest = hashlib.sha256(f"{weight.dtype} {weight.shape[1:]}".encode())
            digest.update(bytes_of(weight, self._own_rows.get(name)))
            self._hashed[name] = Stamp(weight), digest.hexdigest()
        return self._hashed[name][1]
