"""What a run must record for someone else to repeat it."""

import dataclasses
import datetime
import platform
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmem.core import hosts
from jaxmem.core.options import ScoreOptions
from jaxmem.core.storage import is_remote
from jaxmem.text.sequences import Sequences

if TYPE_CHECKING:
    from jaxmem.models.forward import Forward
    from jaxmem.models.model import Model

_PACKAGES = ("jaxmem", "jax", "jaxlib", "flax", "transformers", "tokenizers", "numpy", "scipy")


def provenance(model: "Model", sequences: Sequences, options: ScoreOptions) -> dict[str, Any]:
    """What is scored, and how. It is known before the weights load."""
    path = sequences.data["path"]
    location = path and (path if is_remote(path) else str(Path(path).absolute()))
    tokenizer = None
    if sequences.tokenised:
        bos = model.tokenizer.bos_id if model.tokenizer.starts_with_bos(options.bos) else None
        tokenizer = {"fingerprint": model.tokenizer.fingerprint, "bos_added": bos}
    return {
        "model": model.describe(),
        "tokenizer": tokenizer,
        "data": sequences.data | {"considered": sequences.considered, "location": location},
        "settings": dataclasses.asdict(options),
    }


def launch_record(forward: "Forward") -> dict[str, Any]:
    """When, where and with what the work is done. A resumed run has several."""
    device = forward.mesh.devices.flat[0]
    return {
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "count": forward.mesh.size,
            "model_shards": forward.mesh.size // forward.replicas,
            "hosts": hosts.count(),
            "precision": forward.precision.value,
        },
        "versions": {
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in _PACKAGES},
        },
    }
