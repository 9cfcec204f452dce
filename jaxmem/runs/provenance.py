"""Gathers the provenance of a new run."""

import datetime
import functools
import platform
from importlib import metadata
from typing import TYPE_CHECKING, cast

from jaxmem.core import hosts
from jaxmem.core.options import InputOptions
from jaxmem.core.provenance import DataRecord, Launch, ModelRecord, Provenance, TokenizerRecord
from jaxmem.core.storage import absolute
from jaxmem.models.model import Model

if TYPE_CHECKING:
    from jaxmem.models.forward import Forward

_PACKAGES = ("jaxmem", "jax", "jaxlib", "flax", "transformers", "tokenizers", "numpy", "scipy")

version_of = functools.cache(metadata.version)  # which reads files


def provenance(
    model: Model, data: DataRecord, tokenised: bool, options: InputOptions
) -> Provenance:
    """What is scored, and how. It is known before the weights load."""
    return {
        "model": cast(ModelRecord, model.describe()),
        "tokenizer": tokenizer_record(model, options) if tokenised else None,
        "data": data | {"location": absolute(data["path"])},
        "settings": options.settings(),
    }


def tokenizer_record(model: Model, options: InputOptions) -> TokenizerRecord:
    bos = model.tokenizer.bos_id if model.tokenizer.starts_with_bos(options.bos) else None
    return {"fingerprint": model.tokenizer.fingerprint, "bos_added": bos}


def launch_record(forward: "Forward") -> Launch:
    device, screen = forward.mesh.devices.flat[0], forward.screen
    screened = {"screen": screen.precision.value, "margin": screen.margin} if screen else {}
    return {
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "count": forward.mesh.size,
            "model_shards": forward.mesh.size // forward.replicas,
            "hosts": hosts.count(),
            "precision": forward.precision.value,
            **screened,
        },
        "versions": {
            "python": platform.python_version(),
            **{name: version_of(name) for name in _PACKAGES},
        },
    }
