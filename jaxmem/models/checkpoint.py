"""A checkpoint's tensors, read one at a time."""

import functools
import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import safetensors

from jaxmem.errors import JaxmemError, first_line
from jaxmem.models.repository import Repository


@dataclass(frozen=True)
class Checkpoint:
    files: list[Path]
    tensors: dict[str, Callable[[], np.ndarray]]

    @classmethod
    def open(cls, repository: Repository) -> "Checkpoint":
        # The index comes first: some Pythia branches keep a stale whole file beside their shards.
        if index := repository.file("model.safetensors.index.json"):
            names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        else:
            names = ["model.safetensors"]
        files = [repository.require(name) for name in names]
        return cls(files, {n: functools.partial(_read, f, n) for f in files for n in _names(f)})

    def digests(self) -> dict[str, str]:
        """Each file's SHA-256, as `sha256sum` and the hub give it."""
        with ThreadPoolExecutor() as pool:
            return dict(
                zip((f.name for f in self.files), pool.map(_sha256, self.files), strict=True)
            )


def _names(file: Path) -> list[str]:
    try:
        with safetensors.safe_open(file, "numpy") as tensors:
            return list(tensors.keys())
    except safetensors.SafetensorError as error:
        raise JaxmemError(
            f"{file} is damaged or cut off; fetch it again ({first_line(error)})"
        ) from error


def _read(file: Path, name: str) -> np.ndarray:
    # Opened for each tensor, since pages of an open file stay resident: a second copy.
    with safetensors.safe_open(file, "numpy") as tensors:
        return tensors.get_tensor(name)


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
