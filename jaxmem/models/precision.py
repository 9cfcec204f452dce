"""How products are computed. Sums, norms, the residual stream and logits are always float32."""

import enum
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_product = functools.partial(jnp.einsum, "...i,oi->...o", preferred_element_type=jnp.float32)


class Precision(enum.Enum):
    FLOAT32 = "float32"
    SPLIT = "split"  # products with weights take two 16-bit passes
    FLOAT16 = "float16"  # one pass, and the cache and attention are 16-bit too
    BFLOAT16 = "bfloat16"  # the same, for a TPU, which has no float16 products
    BFLOAT16_X3 = "bfloat16_x3"  # for gradients

    @classmethod
    def resolve(cls, name: str, platform: str) -> "Precision":
        """`auto` is the platform's fastest arithmetic, which the scorer vets for each run."""
        if name != "auto":
            return cls(name)
        return {"gpu": cls.FLOAT16, "tpu": cls.BFLOAT16}.get(platform, cls.FLOAT32)

    @property
    def is_one_pass(self) -> bool:
        return self in (Precision.FLOAT16, Precision.BFLOAT16)

    @property
    def dtype(self) -> jnp.dtype:
        """Of the cache, and of what passes from one product to the next."""
        return jnp.dtype(self.value if self.is_one_pass else "float32")

    def project(
        self,
        x: Float[Array, "... inputs"],
        weight: Float[Array, "outputs inputs"],
        stored: Any = jnp.float32,
    ) -> Float[Array, "... outputs"]:
        """In float32. On its way there, the result is written to memory as `stored`."""
        if self is Precision.SPLIT:
            return _split_product(x, weight)
        # Left to itself, a float32 product is TF32 on a GPU and one bfloat16 pass on a TPU.
        passes = {Precision.FLOAT32: "highest", Precision.BFLOAT16_X3: "high"}.get(self, "default")
        operands = x.astype(self.dtype), weight.astype(self.dtype)
        product = _product(*operands, precision=passes, preferred_element_type=stored)
        return product.astype(jnp.float32)


def _split_product(x: Array, weight: Array) -> Array:
    if weight.dtype == jnp.float16:  # which a TPU would round to bfloat16
        return jax.lax.platform_dependent(x, weight, tpu=_in_bfloat16, default=_in_float16)
    return _in_bfloat16(x, weight)


def _in_float16(x: Array, weight: Array) -> Array:
    """Each row is scaled by a power of two to near the top of float16, so nothing overflows."""
    _, exponent = jnp.frexp(jnp.abs(x).max(-1, keepdims=True))
    scale = jnp.ldexp(1.0, exponent.clip(min=-100) - 15)
    high, low = _halves(x / scale, jnp.float16)
    return (_product(low, weight) + _product(high, weight)) * scale


def _in_bfloat16(x: Array, weight: Array) -> Array:
    """Weights of any other type are split too, and take a third pass."""
    high, low = _halves(x, jnp.bfloat16)
    if weight.dtype == jnp.bfloat16:
        return _product(low, weight) + _product(high, weight)
    weight, rest = _halves(weight.astype(jnp.float32), jnp.bfloat16)
    return _product(high, rest) + _product(low, weight) + _product(high, weight)


def _halves(x: Array, dtype: Any) -> tuple[Array, Array]:
    # XLA may drop a cast there and back, and the low half would then be zero.
    kind = jnp.finfo(dtype)
    high = jax.lax.reduce_precision(x, kind.nexp, kind.nmant)
    return high.astype(dtype), (x - high).astype(dtype)
