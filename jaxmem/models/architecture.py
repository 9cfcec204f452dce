"""Everything in which one model's arithmetic differs from another's."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Rotary:
    """Rotary positions on the first `2 * len(frequencies)` features of each head."""

    frequencies: tuple[float, ...]


@dataclass(frozen=True)
class Normalisation:
    epsilon: float
    centred: bool = True  # LayerNorm, which also has a bias; otherwise RMSNorm
    learned: bool = True
    weight_offset: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One block. Equal layers share a compiled program."""

    width: int
    mlp_width: int
    heads: int
    key_heads: int  # each serves an equal group of query heads
    head_size: int
    activation: str
    attention_scale: float
    norm: Normalisation
    # What is normalised: each sublayer's input, its output, both, or the residual sum after it.
    norm_place: Literal["input", "output", "both", "sum"] = "input"
    query_key_norm: Literal["head", "projection"] | None = None  # what one norm spans
    rotary: Rotary | None = None
    window: int | None = None  # includes the current token
    attention_cap: float | None = None
    parallel_residual: bool = False
    gated_mlp: bool = False
    qkv_bias: bool = True
    output_bias: bool = True
    mlp_bias: bool = True


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocabulary: int
    context: int
    layers: tuple[Layer, ...]
    tied_head: bool
    token_width: int  # of the embedding and the head; projected, if it is not the layers' width
    embedding_scale: float = 1.0
    learned_positions: bool = False
    position_offset: int = 0
    final_norm: bool = True
    logit_cap: float | None = None
