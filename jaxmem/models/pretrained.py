"""A pretrained model: its architecture at once, its tokenizer and weights when first needed."""

import contextlib
import functools
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import transformers
from jax.sharding import Mesh

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.core.layout import SaveFormat
from jaxmem.models import orbax
from jaxmem.models.checkpoint import Checkpoint
from jaxmem.models.decoder import Decoder
from jaxmem.models.edits import Edits, check_alive
from jaxmem.models.export import widest_type, write_safetensors
from jaxmem.models.families import family_of
from jaxmem.models.forward import DecoderForward, Forward
from jaxmem.models.loading import load_decoder
from jaxmem.models.lora import Adapter
from jaxmem.models.mesh import make_mesh, platform, weight_specs
from jaxmem.models.model import Model
from jaxmem.models.outline import DecoderOutline
from jaxmem.models.params import Unbound
from jaxmem.models.placement import mesh_under, on_mesh
from jaxmem.models.precision import Precision
from jaxmem.models.repository import ADAPTER_CONFIG, CONFIG, Repository
from jaxmem.models.sizing import choose_shards, free_bytes
from jaxmem.models.tokenizer_files import read_tokenizer, tokenizer_files
from jaxmem.text.tokenizer import Tokenizer

_GENERATION = "generation_config.json"


class Pretrained(Model):
    def __init__(
        self, name: str, revision: str | None, devices: Sequence[Any] | None, shards: int | None
    ):
        self.name, self.revision = name, revision
        self._devices, self._shards = devices, shards
        self._edits: Edits | None = None  # until the weights load
        self._repository = Repository.locate(name, revision)
        with self._reading("config"):
            adapted = ADAPTER_CONFIG in self._repository.files
            self._adapter = Adapter(self._repository) if adapted else None
            self._base = self._adapter.locate_base() if self._adapter else self._repository
            file = self._base.fetch(CONFIG)
            self._config = json.loads(file.read_bytes())
            self._family = family_of(self._config)
            config = transformers.AutoConfig.from_pretrained(file, trust_remote_code=False)
            self.architecture = self._family.architecture(config)
        self.vocabulary, self.context = self.architecture.vocabulary, self.architecture.context
        ends = getattr(config, "eos_token_id", None)
        ends = config.get_text_config().eos_token_id if ends is None else ends
        self.end_tokens = (ends,) if isinstance(ends, int) else tuple(ends or ())
        self._stored_type = stored = str(
            self._config.get("dtype") or self._config.get("torch_dtype")
        )
        # Of one weight on an accelerator. An adapter is merged in float32.
        self.weight_bytes = 2 if stored.endswith("16") and not self._adapter else 4

    def __repr__(self) -> str:
        return (
            f"Model({self.name}: {self._config['model_type']}, "
            f"{len(self.architecture.layers)} layers, on {self.mesh.size} {platform(self.mesh)})"
        )

    @functools.cached_property
    def mesh(self) -> Mesh:  # type: ignore[override]
        devices = self._devices or jax.devices()
        weight_bytes = 4 if devices[0].platform == "cpu" else self.weight_bytes
        with self._reading("needs"):
            count, free = len(devices), free_bytes(devices)
            shards = choose_shards(self.architecture, weight_bytes, count, free, self._shards)
        return make_mesh(devices, shards)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        with self._reading("tokenizer"):
            return read_tokenizer(self._tokenizer_source)

    @property
    def _tokenizer_source(self) -> Repository:
        return self._repository if tokenizer_files(self._repository) else self._base

    @functools.cached_property
    def decoder(self) -> Decoder:
        mesh = self.mesh  # refuses a model that cannot fit, before any download
        with self._reading("weights"), ThreadPoolExecutor(1) as pool:
            tensors = self._checkpoint.open()
            hashing = pool.submit(lambda: self._digests)
            decoder = load_decoder(self._family, self.architecture, tensors, self._adapter, mesh)
            hashing.result()
        self._edits = Edits(decoder)
        return decoder

    def _live_decoder(self) -> Decoder:
        decoder = self.decoder
        with self._reading("weights"):
            check_alive(decoder.arrays(), "set it to the step's result, or load the model again")
        return decoder

    @functools.cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint.choose(self._base)

    @functools.cached_property
    def _digests(self) -> dict[str, str]:
        checkpoints = [self._checkpoint]
        if self._adapter:
            checkpoints.append(self._adapter.checkpoint)
        with ThreadPoolExecutor() as pool:
            hashing = {f: pool.submit(c.repository.sha256, f) for c in checkpoints for f in c.files}
        return {file: digest.result() for file, digest in hashing.items()}

    def forward(self, precision: str) -> Forward:
        resolved = Precision.resolve(precision, platform(self.mesh))
        return DecoderForward(self.mesh, resolved, self.vocabulary, self._live_decoder())

    def unbound(self, precision: str) -> Unbound:
        resolved = Precision.resolve(precision, platform(self.mesh))
        if resolved.is_one_pass:  # a trial on some weights says nothing of the next
            resolved = Precision.SPLIT
        structure = jax.tree.structure(self.decoder)
        specs = jax.tree.leaves(weight_specs(self.decoder, self.mesh))

        def forward(arrays: list[Any]) -> Forward:
            mesh = mesh_under(arrays, self.mesh)
            placed = [on_mesh(x, mesh, spec) for x, spec in zip(arrays, specs, strict=True)]
            decoder = jax.tree.unflatten(structure, placed)
            return DecoderForward(mesh, resolved, self.vocabulary, decoder)

        return Unbound(lambda: self.decoder, forward)

    def outline(self, precision: str) -> DecoderOutline | None:
        if self._edits:
            return None
        kind = platform(self.mesh)
        dtype = self._stored_type if self.weight_bytes == 2 and kind != "cpu" else "float32"
        return DecoderOutline.of(
            self.architecture, dtype, self.mesh, Precision.resolve(precision, kind)
        )

    def describe(self) -> dict[str, Any]:
        with self._reading("weights"):
            must_download = any(map(self._base.must_download_to_hash, self._checkpoint.files))
        if must_download:
            _ = self.mesh  # refuses a model that cannot fit
        with self._reading("weights"):
            digests = self._digests
        described = {
            "name": self.name,
            "revision": self.revision,
            "commit": self._repository.commit,
            "config": self._config,
            "files": digests,
        }
        contents = "".join(digests.values())
        if self._adapter:
            described["adapter"] = self._adapter.config | {"base_commit": self._base.commit}
            contents += self._adapter.scaling
        if self._edits and (edited := self._edits.digests(self._live_decoder())):
            described["edited"] = edited
            contents += json.dumps(edited)
        return described | {"fingerprint": hashlib.sha256(contents.encode()).hexdigest()}

    def write(
        self, folder: Path, format: SaveFormat, weights: Mapping[str, jax.Array] | None = None
    ) -> None:
        """With its own weights, or these. Every process calls it, with the same folder."""
        weights = weights or self._live_decoder().arrays()
        write = self._write_orbax if format == "orbax" else self._write_safetensors
        config = write(folder, weights)
        hosts.on_first(lambda: self._write_settings(folder, config))

    def _write_orbax(self, folder: Path, weights: Mapping[str, jax.Array]) -> dict[str, Any]:
        """Returns the config that goes with the weights."""
        shapes = Decoder(self.decoder.architecture).weights()
        unpadded = {
            name: weight if weight.shape == shapes[name].shape else weight[: self.vocabulary]
            for name, weight in weights.items()
        }
        orbax.write_orbax(folder / orbax.FOLDER, unpadded)
        dtype = max(weights.values(), key=lambda weight: weight.nbytes).dtype
        return self._config | {"dtype": dtype.name}

    def _write_safetensors(self, folder: Path, weights: Mapping[str, jax.Array]) -> dict[str, Any]:
        """Returns the config that goes with the weights."""
        architecture = self.decoder.architecture
        if self._edits and self._edits.has_other_modules(self.decoder):
            raise JaxmemError(f"{self.name}: its modules were changed, which no config can say")
        write_safetensors(folder, self._family, architecture, weights)
        if _GENERATION in self._base.files:
            hosts.on_first(lambda: _copy(self._base, _GENERATION, folder))
        # transformers casts every tensor to the config's type, so that must be the widest.
        dtype = widest_type(weights.values()).name
        held = {"dtype": dtype, "tie_word_embeddings": architecture.tied_head}
        return self._family.text_config(self._config) | held

    def _write_settings(self, folder: Path, config: dict[str, Any]) -> None:
        # Copied, since transformers would write the pipeline that it had rebuilt.
        for file in tokenizer_files(self._tokenizer_source):
            _copy(self._tokenizer_source, file, folder)
        config = {key: value for key, value in config.items() if key != "torch_dtype"}
        # Last, so that a folder that was left half written does not load.
        (folder / CONFIG).write_text(json.dumps(config, indent=2))

    @contextlib.contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except JaxmemError as error:
            raise JaxmemError(f"{self.name}: {error}") from error
        except Exception as error:  # the hub and transformers raise dozens of kinds
            reason = first_line(error)
            raise JaxmemError(f"{self.name}: cannot read its {part} ({reason})") from error


def _copy(repository: Repository, file: str, folder: Path) -> None:
    shutil.copyfile(repository.fetch(file), folder / file)
