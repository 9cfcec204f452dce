"""The frequencies of rotary positions, from a config's `rope_parameters`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.models.architecture import Rotary

Rope = Mapping[str, Any]


def _llama3(frequencies: np.ndarray, rope: Rope) -> np.ndarray:
    """Slows the waves that turn seldom in the original context, and leaves the fast ones."""
    turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
    bounds = rope["low_freq_factor"], rope["high_freq_factor"]
    return frequencies * np.interp(turns, bounds, (1 / rope["factor"], 1))


_SCALINGS: dict[str, Callable[[np.ndarray, Rope], np.ndarray]] = {
    "default": lambda frequencies, _: frequencies,
    "linear": lambda frequencies, rope: frequencies / rope["factor"],
    "llama3": _llama3,
}


def rotary(rope: Rope, head_size: int, *, may_be_partial: bool = False) -> Rotary:
    if rope["rope_type"] not in _SCALINGS:
        raise JaxmemError(f"rope_type={rope['rope_type']} is not implemented")
    share = rope.get("partial_rotary_factor", 1.0)
    if share != 1 and not may_be_partial:
        raise JaxmemError(f"partial_rotary_factor={share} is not implemented for this family")
    size = int(head_size * share)
    frequencies = float(rope["rope_theta"]) ** (-np.arange(0, size, 2) / size)
    return Rotary(tuple(_SCALINGS[rope["rope_type"]](frequencies, rope).tolist()))
