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

    @classmethod
    def choose(cls, repository: Repository, choices: Sequence[str] = WEIGHTS) -> "Checkpoint":
        """The first of `choices` that the repository has, whole or in shards."""
        for choice in choices:
            is_orbax = choice == orbax.FOLDER
            if files := repository.files_under(choice) if is_orbax else _files(repository, choice):
                return cls(repository, files)
        raise JaxmemError(repository.lacks(f"weights ({', '.join(choices)})"))

    def open(self) -> Tensors:
        paths = [self.repository.fetch(file) for file in self.files]
        if self.repository.local and self.files[0].startswith(f"{orbax.FOLDER}/"):
            return orbax.open_orbax(self.repository.local / orbax.FOLDER)
        return {name: read for path in paths for name, read in open_file(path).items()}


def _files(repository: Repository, whole: str) -> list[str]:
    # The index comes first: some Pythia branches keep a stale whole file beside their shards.
    if (index := f"{whole}.index.json") in repository.files:
        return sorted(set(json.loads(repository.fetch(index).read_bytes())["weight_map"].values()))
    return [whole] if whole in repository.files else []
