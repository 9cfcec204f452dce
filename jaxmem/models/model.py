"""A pretrained model: its architecture at once, its tokenizer and weights when first needed."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from typing import Any

import transformers
from jax.sharding import Mesh

from jaxmem.errors import JaxmemError, first_line
from jaxmem.models.checkpoint import Checkpoint
from jaxmem.models.decoder import Decoder
from jaxmem.models.families import family_of
from jaxmem.models.forward import Forward
from jaxmem.models.loading import load_decoder
from jaxmem.models.mesh import platform
from jaxmem.models.precision import Precision
from jaxmem.models.repository import Repository
from jaxmem.text.tokenizer import Tokenizer


class Model:
    """What `jaxmem.load` returns."""

    def __init__(self, name: str, revision: str | None, mesh: Mesh):
        self.name, self.revision, self.mesh = name, revision, mesh
        self._repository = Repository.locate(name, revision)
        with self._reading("config"):
            file = self._repository.require("config.json")
            self._config = json.loads(file.read_bytes())
            self._family = family_of(self._config.get("model_type"))
            if "quantization_config" in self._config:
                raise JaxmemError("quantization_config: quantised weights are not implemented")
            config = transformers.AutoConfig.from_pretrained(file, trust_remote_code=False)
            self.architecture = self._family.architecture(config)
        ends = config.eos_token_id
        self.end_tokens = (ends,) if isinstance(ends, int) else tuple(ends or ())

    def __repr__(self) -> str:
        return (
            f"Model({self.name}: {self._config['model_type']}, "
            f"{len(self.architecture.layers)} layers, on {self.mesh.size} {platform(self.mesh)})"
        )

    @property
    def vocabulary(self) -> int:
        return self.architecture.vocabulary

    @property
    def context(self) -> int:
        return self.architecture.context

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        with self._reading("tokenizer"):
            pretrained = transformers.AutoTokenizer.from_pretrained(
                self.name, revision=self._repository.commit, trust_remote_code=False
            )
            # With no files to read, transformers makes a tokenizer that knows no words.
            if len(pretrained) <= len(pretrained.get_added_vocab()):
                raise JaxmemError("it has no tokenizer files; add them, or give token ids")
            return Tokenizer(pretrained)

    @functools.cached_property
    def decoder(self) -> Decoder:
        with self._reading("weights"):
            checkpoint = Checkpoint.open(self._repository)
            self._digests = checkpoint.digests()
            return load_decoder(self._family, self.architecture, checkpoint, self.mesh)

    def forward(self, precision: str) -> Forward:
        return Forward(self.decoder, self.mesh, Precision.resolve(precision, platform(self.mesh)))

    def describe(self) -> dict[str, Any]:
        """Where the weights came from. They must have been loaded."""
        return {
            "name": self.name,
            "revision": self.revision,
            "commit": self._repository.commit,
            "config": self._config,
            "files": self._digests,
            "fingerprint": hashlib.sha256("".join(self._digests.values()).encode()).hexdigest(),
        }

    @contextlib.contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except JaxmemError as error:
            raise JaxmemError(f"{self.name}: {error}") from error
        except Exception as error:  # the hub and transformers raise dozens of kinds
            raise JaxmemError(
                f"{self.name}: cannot read its {part} ({first_line(error)})"
            ) from error
