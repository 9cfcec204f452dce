"""How much memory a model takes on each device, and so into how many shards it must be split."""

import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.models.architecture import Architecture
from jaxmem.models.decoder import Decoder

STEP_TOKENS, HEAD_POSITIONS = 8192, 1024  # an accelerator's largest step, and its logits at once
_CACHED_TOKENS = 2 * STEP_TOKENS  # two steps are under way at once
_UNKNOWN_DEVICE = 8 << 30  # free bytes: what a 16 GB card has beside a small model


class Needs(NamedTuple):
    """Bytes on each device."""

    weights: int
    working: int  # for full-sized steps and their cache; smaller steps make do with less

    @property
    def total(self) -> int:
        return self.weights + self.working


def parameters(architecture: Architecture) -> int:
    return sum(math.prod(weight.shape) for weight in Decoder(architecture).weights().values())


def possible_shards(architecture: Architecture) -> list[int]:
    """A shard has whole heads, and either whole groups of them or a part of one group."""
    return [
        shards
        for shards in range(1, architecture.layers[0].heads + 1)
        if all(
            layer.heads % shards == layer.mlp_width % shards == 0
            and 0 in (layer.key_heads % shards, shards % layer.key_heads)
            for layer in set(architecture.layers)
        )
    ]


def slot_bytes(architecture: Architecture, shards: int, itemsize: int) -> int:
    """What one token's keys and values take on a device."""
    sizes = (max(layer.key_heads // shards, 1) * layer.head_size for layer in architecture.layers)
    return 2 * itemsize * sum(sizes)


def logits_bytes(vocabulary: int) -> int:
    return 3 * 4 * HEAD_POSITIONS * vocabulary


def step_bytes(architecture: Architecture, shards: int) -> int:
    """What a full-sized step takes on a device while it runs."""
    layer = architecture.layers[0]
    inner = (3 * layer.mlp_width + 4 * layer.heads * layer.head_size) // shards
    activations = 4 * STEP_TOKENS * (4 * layer.width + inner)
    # The largest weight may be converted to float32 for its product.
    converted = 4 * layer.width * max(architecture.vocabulary, layer.mlp_width) // shards
    return max(activations, logits_bytes(architecture.vocabulary // shards)) + converted


def needs(architecture: Architecture, shards: int, weight_bytes: int) -> Needs:
    sizes = [
        math.ceil(math.prod(w.shape) / (shards if w.split and w.split.is_divided(shards) else 1))
        for w in Decoder(architecture).weights().values()
    ]
    cache = _CACHED_TOKENS * slot_bytes(architecture, shards, itemsize=2)
    return Needs(weight_bytes * sum(sizes), step_bytes(architecture, shards) + cache)


def free_bytes(devices: Iterable[Any]) -> int:
    """On the fullest device of any host. CPU devices share their host's memory."""
    local = [each for each in devices if each.process_index == hosts.index()]
    if local[0].platform == "cpu":
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // len(local)
    else:
        free = min(map(_free_on, local))
    return min(hosts.gather(free, "memory"))


def _free_on(device: Any) -> int:
    """Some allocators keep no account. Steps that then prove too large are halved."""
    statistics = device.memory_stats() or {}
    if "bytes_limit" in statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    return _UNKNOWN_DEVICE


def choose_shards(
    architecture: Architecture, weight_bytes: int, devices: int, free: int, wanted: int | None
) -> int:
    """`wanted`, or else the fewest with room for full steps, or else the most that there can be."""
    possible = [each for each in possible_shards(architecture) if devices % each == 0]
    if wanted is not None and wanted not in possible:
        raise JaxmemError(
            f"model_shards must divide the devices ({devices}) and suit the model's heads: "
            f"it can be {', '.join(map(str, possible))}, not {wanted}"
        )
    for shards in [wanted] if wanted else possible:
        if (needed := needs(architecture, shards, weight_bytes)).total <= free:
            return shards
    if needed.weights >= free:
        advice = "raise model_shards" if shards < possible[-1] else "use more or larger devices"
        raise JaxmemError(
            f"it does not fit: with model_shards={shards}, its weights take "
            f"{needed.weights / 1e9:.1f} GB on each device, which has {free / 1e9:.1f} GB; {advice}"
        )
    return shards
