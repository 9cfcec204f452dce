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


def slot_bytes(architecture: Architecture, shards: int) -> int:
    """What one token's float32 keys and values take on a device."""
    sizes = (max(layer.key_heads // shards, 1) * layer.head_size for layer in architecture.layers)
    return 2 * 4 * sum(sizes)


def needs(architecture: Architecture, shards: int, weight_bytes: int) -> Needs:
    sizes = [
        math.ceil(math.prod(w.shape) / (shards if w.split and w.split.is_divided(shards) else 1))
        for w in Decoder(architecture).weights().values()
    ]
    layer = architecture.layers[0]
    inner = (3 * layer.mlp_width + 4 * layer.heads * layer.head_size) // shards
    activations = STEP_TOKENS * (4 * layer.width + inner)
    logits = 3 * HEAD_POSITIONS * architecture.vocabulary // shards
    # The largest weight may be converted to float32 for its product.
    temporary = 4 * (max(activations, logits) + max(sizes))
    cache = _CACHED_TOKENS * slot_bytes(architecture, shards)
    return Needs(weight_bytes * sum(sizes), temporary + cache)


def free_bytes(devices: Iterable[Any]) -> int:
    """On the fullest device of any host. CPU devices share their host's memory."""
    local = [each for each in devices if each.process_index == hosts.index()]
    if local[0].platform == "cpu":
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // len(local)
    else:
        statistics = [device.memory_stats() for device in local]
        free = min(each["bytes_limit"] - each["bytes_in_use"] for each in statistics)
    return min(hosts.gather(free, "memory"))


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
