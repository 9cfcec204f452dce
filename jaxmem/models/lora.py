"""A PEFT LoRA adapter, merged into its base model's tensors as they are read."""

import functools
import json
import re

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.models.checkpoint import ADAPTER_WEIGHTS, Checkpoint, check_one_model
from jaxmem.models.families.family import Family
from jaxmem.models.formats import Read, Tensors
from jaxmem.models.repository import ADAPTER_CONFIG, Repository

_SCALING = ("lora_alpha", "alpha_pattern", "use_rslora")
# Options that only shape training, or whose whole effect shows in the stored tensors.
_HARMLESS = {
    *("auto_mapping", "base_model_name_or_path", "bias", "eva_config", "exclude_modules"),
    *("fan_in_fan_out", "inference_mode", "layers_pattern", "layers_to_transform", "lora_dropout"),
    *("megatron_core", "modules_to_save", "peft_version", "qalora_group_size", "r"),
    *("rank_pattern", "revision", "target_modules", "task_type"),
}
# Other initialisations, such as PiSSA's, also change the base model.
_ALLOWED = {"peft_type": ("LORA",), "init_lora_weights": (True, "gaussian", "eva", "orthogonal")}
_FACTOR = re.compile(r"(.*)\.lora_(A\.weight|B\.weight|embedding_A|embedding_B)")


class Adapter:
    def __init__(self, repository: Repository):
        check_one_model(repository)
        self._repository = repository
        self.config = json.loads(repository.fetch(ADAPTER_CONFIG).read_bytes())
        for option in sorted(self.config.keys() - {*_SCALING, *_HARMLESS}, key="peft_type".__ne__):
            if (value := self.config[option]) and value not in _ALLOWED.get(option, ()):
                raise JaxmemError(f"the adapter's {option}={value} is not implemented")

    @property
    def scaling(self) -> str:
        """The settings that, with the tensors, determine the merged weights."""
        return json.dumps([self.config.get(option) for option in _SCALING])

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint.choose(self._repository, ADAPTER_WEIGHTS)

    def locate_base(self) -> Repository:
        if not (name := self.config.get("base_model_name_or_path")):
            raise JaxmemError(f"set base_model_name_or_path in its {ADAPTER_CONFIG}")
        try:
            base = Repository.locate(name, self.config.get("revision"))
            check_one_model(base)
            return base
        except JaxmemError as error:
            raise JaxmemError(
                f"base_model_name_or_path in its {ADAPTER_CONFIG}: {error}"
            ) from error

    def merge_into(self, tensors: Tensors, family: Family) -> None:
        stored = {
            name.removeprefix("base_model.model.").replace(".base_layer.", "."): read
            for name, read in self.checkpoint.open().items()
        }
        # Modules that were trained whole replace the base's.
        tensors |= family.standardise({n: r for n, r in stored.items() if not _FACTOR.fullmatch(n)})
        for module in {match[1] for name in stored if (match := _FACTOR.fullmatch(name))}:
            table = f"{module}.lora_embedding_A" in stored
            form = "{}.lora_embedding_{}" if table else "{}.lora_{}.weight"
            down, up = (stored.get(form.format(module, factor)) for factor in "AB")
            if down is None or up is None:
                raise JaxmemError(f"the adapter has only one factor of {module}")
            for name in family.standardise({f"{module}.weight": down}):  # none, if it is skipped
                if name not in tensors:
                    raise JaxmemError(f"the adapter changes {module}, which its base lacks")
                parts = tensors[name], down, up
                tensors[name] = functools.partial(self._merged, module, *parts, table=table)

    def _merged(self, module: str, base: Read, down: Read, up: Read, *, table: bool) -> np.ndarray:
        # In float32 on any device, since 16 bits would round much of a small update away.
        weight, a, b = (read().astype(np.float32) for read in (base, down, up))
        patterns = (self.config.get("alpha_pattern") or {}).items()
        matches = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
        alpha, rank = next(matches, self.config["lora_alpha"]), len(a)
        update = b @ a * (alpha / (rank**0.5 if self.config.get("use_rslora") else rank))
        update = update.T if table else update
        if update.shape != weight.shape:
            raise JaxmemError(
                f"the adapter's {module} has shape {update.shape}, but its base's {weight.shape}"
            )
        return weight + update
