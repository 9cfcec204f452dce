"""Chooses one of a repository's sets of weight files, and fetches no other."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from jaxmem.core.errors import JaxmemError
from jaxmem.models import orbax
from jaxmem.models.formats import Tensors, open_file
from jaxmem.models.repository import ADAPTER_CONFIG, Repository

SAFETENSORS = "model.safetensors"
WEIGHTS = (orbax.FOLDER, SAFETENSORS, "flax_model.msgpack", "pytorch_model.bin")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Checkpoint:
    repository: Repository
    files: list[str]

    @classmethod
    def choose(cls, repository: Repository, choices: Sequence[str] = WEIGHTS) -> "Checkpoint":
        """The first of `choices` that the repository has, whole or in shards."""
        for choice in choices:
            if files := _files(repository, choice):
                return cls(repository, files)
        for choice in choices:
            if (index := index_of(choice)) in repository.files:
                raise JaxmemError(repository.lacks(f"shard of those that {index} lists"))
        raise JaxmemError(repository.lacks(f"weights ({', '.join(choices)})"))

    def open(self) -> Tensors:
        paths = [self.repository.fetch(file) for file in self.files]
        if self.repository.local and self.files[0].startswith(f"{orbax.FOLDER}/"):
            return orbax.open_orbax(self.repository.local / orbax.FOLDER)
        return {name: read for path in paths for name, read in open_file(path).items()}


def check_one_model(repository: Repository) -> None:
    """Whole weights beside an adapter may be its base, its merged result or neither."""
    if ADAPTER_CONFIG not in repository.files:
        return
    names = [name for choice in WEIGHTS for name in (choice, index_of(choice))]
    whole = [name for name in names if name in repository.files]
    if repository.files_under(orbax.FOLDER):
        whole.append(f"{orbax.FOLDER}/")
    if whole:
        adapter = sorted(repository.files & {ADAPTER_CONFIG, *ADAPTER_WEIGHTS})
        raise JaxmemError(
            f"it holds two models, whole weights ({', '.join(whole)}) and an adapter "
            f"({', '.join(adapter)}); give a folder with only the one that you mean"
        )


def index_of(whole: str) -> str:
    return f"{whole}.index.json"


def _files(repository: Repository, whole: str) -> list[str]:
    if whole == orbax.FOLDER:
        return repository.files_under(whole)
    # The index comes first: some Pythia branches keep a stale whole file beside their shards.
    if (index := index_of(whole)) in repository.files:
        homes = json.loads(repository.fetch(index).read_bytes())["weight_map"]
        shards = sorted(set(homes.values()))
        missing = [shard for shard in shards if repository.is_without(shard)]
        if not missing:
            return shards
        if missing != shards:
            raise JaxmemError(repository.lacks(f"{missing[0]}, which {index} lists"))
        # Saving a model whole removes its old shards, and leaves their index.
    return [whole] if whole in repository.files else []
