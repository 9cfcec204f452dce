"""Chooses one of a repository's sets of weight files, and fetches no other."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from jaxmem.errors import JaxmemError
from jaxmem.models import orbax
from jaxmem.models.formats import Tensors, open_file
from jaxmem.models.repository import Repository

WEIGHTS = (orbax.FOLDER, "model.safetensors", "flax_model.msgpack", "pytorch_model.bin")


@dataclass(frozen=True)
class Checkpoint:
    repository: Repository
    files: list[str]
    tensors: Tensors

    @classmethod
    def open(cls, repository: Repository, choices: Sequence[str] = WEIGHTS) -> "Checkpoint":
        """Opens the first of `choices` that the repository has, whole or in shards."""
        for choice in choices:
            if choice == orbax.FOLDER:
                if files := repository.files_under(choice):
                    for file in files:
                        repository.fetch(file)
                    assert repository.local
                    return cls(repository, files, orbax.open_orbax(repository.local / choice))
            elif files := _files(repository, choice):
                opened = [open_file(repository.fetch(file)) for file in files]
                return cls(repository, files, {n: t[n] for t in opened for n in t})
        raise JaxmemError(repository.lacks(f"weights ({', '.join(choices)})"))


def _files(repository: Repository, whole: str) -> list[str]:
    # The index comes first: some Pythia branches keep a stale whole file beside their shards.
    if (index := f"{whole}.index.json") in repository.files:
        return sorted(set(json.loads(repository.fetch(index).read_bytes())["weight_map"].values()))
    return [whole] if whole in repository.files else []
