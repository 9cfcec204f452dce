"""The kinds of weight file. Each is opened as tensors that are read only when asked for."""

import functools
import itertools
import json
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flax.serialization
import ml_dtypes
import msgpack
import numpy as np
import safetensors

from jaxmem.core.errors import JaxmemError, first_line

Read = Callable[[], np.ndarray]  # to be called once
Tensors = dict[str, Read]  # with PyTorch's names and layouts

FLOATS = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
_READS_PER_MAPPING = 16


def transposed(read: Read) -> Read:
    return lambda: read().T


def from_flax(tensors: Mapping[str, Read]) -> Tensors:
    """Flax calls a weight a kernel (transposed), a scale or an embedding."""
    renamed = {}
    for name, read in tensors.items():
        module, _, leaf = name.rpartition(".")
        standard = f"{module}.weight" if leaf in ("kernel", "scale", "embedding") else name
        renamed[standard] = transposed(read) if leaf == "kernel" else read
    return renamed


def open_file(file: Path) -> Tensors:
    opener = {".safetensors": _open_safetensors, ".msgpack": _open_msgpack, ".bin": _open_pickle}
    try:
        return opener[file.suffix](file)
    except (JaxmemError, PermissionError, MemoryError):
        raise
    except Exception as error:  # each library has several ways to say it
        raise JaxmemError(
            f"{file.name} is damaged or cut off; delete {file.resolve()} and fetch it again "
            f"({first_line(error)})"
        ) from error


def check_float(name: str, dtype: str) -> None:
    if dtype not in FLOATS.values():
        raise JaxmemError(f"{name} is {dtype}; quantised weights are not implemented")


def _open_safetensors(file: Path) -> Tensors:
    """The library checks the file, but would copy each tensor, which doubles the time to load."""
    with safetensors.safe_open(file, "numpy") as checked, file.open("rb") as stream:
        names = checked.keys()
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data = stream.tell()

    def read(name: str) -> np.ndarray:
        entry = header[name]
        check_float(name, dtype := FLOATS.get(entry["dtype"], entry["dtype"]))
        # A mapping for each tensor, since a whole file's pages would stay resident: a second copy.
        return np.memmap(file, dtype, "r", data + entry["data_offsets"][0], tuple(entry["shape"]))

    return {name: functools.partial(read, name) for name in names}


def _open_msgpack(file: Path) -> Tensors:
    """Flax restores only whole files, so this finds each tensor's bytes, and hands it those."""

    def read(start: int, end: int) -> np.ndarray:
        with file.open("rb") as stream:
            stream.seek(start)
            return flax.serialization.msgpack_restore(stream.read(end - start))

    def walk(unpacker: msgpack.Unpacker, path: tuple[str, ...]) -> Tensors:
        start = unpacker.tell()
        try:
            size = unpacker.read_map_header()
        except ValueError:  # not a map
            unpacker.skip()
        else:
            inner: Tensors = {}
            for _ in range(size):
                inner |= walk(unpacker, (*path, str(unpacker.unpack())))
            if ".".join((*path, "__msgpack_chunked_array__")) not in inner:  # a tensor over 1 GB
                return inner
        return {".".join(path): functools.partial(read, start, unpacker.tell())}

    with file.open("rb") as stream:
        unpacker = msgpack.Unpacker(stream, max_buffer_size=0)
        tensors = walk(unpacker, ())
        if unpacker.tell() < file.stat().st_size:
            raise ValueError("not one tree of tensors")
    return from_flax(tensors)


def _open_pickle(file: Path) -> Tensors:
    try:
        import torch
    except ImportError as error:
        raise JaxmemError(f"reading {file.name} takes PyTorch: install jaxmem[torch]") from error

    mapped = zipfile.is_zipfile(file)  # the format before PyTorch 1.6 can only be read whole

    def load() -> dict[str, Any]:
        try:
            return torch.load(file, map_location="cpu", weights_only=True, mmap=mapped)
        except pickle.UnpicklingError as error:  # its text would advise running the file's code
            raise JaxmemError(f"{file} is damaged, or holds more than tensors") from error

    def read(name: str) -> np.ndarray:
        if mapped and next(reads) % _READS_PER_MAPPING == 0:
            unread.update(load())  # lets go of the pages that have been read
        tensor = unread.pop(name).detach().clone()
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return tensor.numpy()

    unread, reads = load(), itertools.count(1)
    return {name: functools.partial(read, name) for name in unread}
