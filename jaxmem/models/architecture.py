"""Everything in which one model's arithmetic differs from another's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rotary:
    """Rotary positions on the first `2 * len(frequencies)` features of each head."""

    frequencies: tuple[float, ...]


@dataclass(frozen=True)
class Layer:
    """One block. Equal layers share a compiled program."""

    width: int
    mlp_width: int
    heads: int
    head_size: int
    activation: str
    norm_epsilon: float
    attention_scale: float
    rotary: Rotary | None = None
    window: int | None = None  # includes the current token
    parallel_residual: bool = False
    qkv_bias: bool = True
    output_bias: bool = True


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    context: int
    layers: tuple[Layer, ...]
    learned_positions: bool
    tied_head: bool
