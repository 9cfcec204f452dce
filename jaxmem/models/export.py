"""Writes a decoder's weights as transformers saves them, by reading a family's table backwards."""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.models.architecture import Architecture, Layer
from jaxmem.models.checkpoint import SAFETENSORS, index_of
from jaxmem.models.decoder import Decoder
from jaxmem.models.edits import bytes_of, on_host
from jaxmem.models.families.family import HEAD, TABLE, Cut, Family
from jaxmem.models.formats import FLOATS, check_float

FILE_BYTES = 5 * 10**9

_CODES = {name: code for code, name in FLOATS.items()}


def widest_type(arrays: Iterable[Any]) -> np.dtype:
    return np.dtype(functools.reduce(jnp.promote_types, (array.dtype for array in arrays)))


class _Part(NamedTuple):
    weight: jax.Array
    rows: int  # its own, without those that make the shards equal
    cut: Cut | None


class _Tensor(NamedTuple):
    """A tensor to be stored: one weight, or several that are fused. They stay on the devices."""

    name: str
    is_transposed: bool
    parts: list[_Part]
    layer: Layer

    @property
    def dtype(self) -> np.dtype:
        return widest_type(part.weight for part in self.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        """Before any transposition."""
        return sum(part.rows for part in self.parts), *self.parts[0].weight.shape[1:]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def gathered(self) -> np.ndarray:
        tensor = np.empty(self.shape, self.dtype)
        for weight, rows, cut in self.parts:
            place = cut(tensor, self.layer) if cut else tensor  # a view, so it can be filled
            place[...] = on_host(weight)[:rows].reshape(place.shape)
        return tensor.T if self.is_transposed else tensor


def write_safetensors(
    folder: Path, family: Family, architecture: Architecture, weights: Mapping[str, jax.Array]
) -> None:
    """Every host takes part in gathering each tensor, and the first writes it."""
    groups = _by_file(_tensors(family, architecture, weights))
    hosts.on_first(lambda: folder.mkdir(parents=True, exist_ok=True))
    if len(groups) == 1:
        return _write_file(folder / SAFETENSORS, groups[0])
    homes: dict[str, str] = {}
    for number, tensors in enumerate(groups, 1):
        file = f"model-{number:05}-of-{len(groups):05}.safetensors"
        _write_file(folder / file, tensors)
        homes |= {tensor.name: file for tensor in tensors}
    size = sum(tensor.nbytes for tensors in groups for tensor in tensors)
    index = json.dumps({"metadata": {"total_size": size}, "weight_map": homes}, indent=2)
    return _append(folder / index_of(SAFETENSORS), index.encode())


def _tensors(
    family: Family, architecture: Architecture, weights: Mapping[str, jax.Array]
) -> list[_Tensor]:
    parts = defaultdict(list)
    for ours, expected in Decoder(architecture).weights().items():
        weight, (name, cut), rows = weights[ours], family.source(ours), expected.shape[0]
        check_float(ours, weight.dtype.name)
        is_padded = ours in (TABLE, HEAD) and len(weight) > rows
        if (shape := (rows, *weight.shape[1:]) if is_padded else weight.shape) != expected.shape:
            raise JaxmemError(f"{ours} has shape {shape}, but the config implies {expected.shape}")
        parts[name].append(_Part(weight, rows, cut))
    layer = architecture.layers[0]
    return [_Tensor(*family.saved_as(name), fused, layer) for name, fused in parts.items()]


def _by_file(tensors: Sequence[_Tensor]) -> list[list[_Tensor]]:
    groups: list[list[_Tensor]] = []
    room = 0
    for tensor in tensors:
        if tensor.nbytes > room:
            groups.append([])
            room = FILE_BYTES
        groups[-1].append(tensor)
        room -= tensor.nbytes
    return groups


def _write_file(file: Path, tensors: Sequence[_Tensor]) -> None:
    """The safetensors library would need all of a file's tensors on the host at once."""
    # Wider types first, so that every tensor is aligned.
    tensors = sorted(tensors, key=lambda tensor: -tensor.dtype.itemsize)
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    start = 0
    for tensor in tensors:
        entries[tensor.name] = {
            "dtype": _CODES[tensor.dtype.name],
            "shape": tensor.shape[::-1] if tensor.is_transposed else tensor.shape,
            "data_offsets": (start, start + tensor.nbytes),
        }
        start += tensor.nbytes
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    _append(file, len(header).to_bytes(8, "little") + header)
    for tensor in tensors:
        _append(file, bytes_of(tensor.gathered()))


def _append(file: Path, data: bytes | memoryview) -> None:
    def write() -> None:
        with file.open("ab") as stream:
            stream.write(data)

    hosts.on_first(write)
