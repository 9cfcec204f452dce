"""What a run must record for someone else to repeat it."""

import dataclasses
import datetime
import platform
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmem.options import ScoreOptions
from jaxmem.text.sequences import Sequences

if TYPE_CHECKING:
    from jaxmem.models.model import Model

_PACKAGES = ("jaxmem", "jax", "jaxlib", "flax", "transformers", "tokenizers", "numpy", "scipy")


def provenance(
    model: "Model", sequences: Sequences, options: ScoreOptions, precision: str
) -> dict[str, Any]:
    device = model.mesh.devices.flat[0]
    location = (path := sequences.data["path"]) and str(Path(path).absolute())
    tokenizer = None
    if sequences.tokenised:
        bos = model.tokenizer.bos_id if model.tokenizer.starts_with_bos(options.bos) else None
        tokenizer = {"fingerprint": model.tokenizer.fingerprint, "bos_added": bos}
    return {
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "model": model.describe(),
        "tokenizer": tokenizer,
        "data": sequences.data | {"considered": sequences.considered, "location": location},
        "settings": dataclasses.asdict(options),
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "count": model.mesh.size,
            "precision": precision,
        },
        "versions": {
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in _PACKAGES},
        },
    }
