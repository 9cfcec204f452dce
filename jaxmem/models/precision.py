"""How the products with weights are computed. All other arithmetic is float32."""

import enum

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Precision(enum.Enum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"  # operands only: sums are float32
    BFLOAT16_X3 = "bfloat16_x3"

    @classmethod
    def resolve(cls, name: str, platform: str) -> "Precision":
        """`auto` is the platform's fast arithmetic, which the scorer vets for each run."""
        if name != "auto":
            return cls(name)
        return {"gpu": cls.FLOAT16, "tpu": cls.BFLOAT16_X3}.get(platform, cls.FLOAT32)

    def project(
        self, x: Float[Array, "... inputs"], weight: Float[Array, "outputs inputs"]
    ) -> Float[Array, "... outputs"]:
        # Left to itself, a float32 product is TF32 on a GPU and one bfloat16 pass on a TPU.
        operand, passes = {
            Precision.FLOAT32: (jnp.float32, jax.lax.Precision.HIGHEST),
            Precision.FLOAT16: (jnp.float16, jax.lax.Precision.DEFAULT),
            Precision.BFLOAT16_X3: (jnp.float32, jax.lax.Precision.HIGH),
        }[self]
        return jnp.einsum(
            "...i,oi->...o",
            x.astype(operand),
            weight.astype(operand),
            precision=passes,
            preferred_element_type=jnp.float32,
        )
