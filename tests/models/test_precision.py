"""A CPU rounds operands as an accelerator does, but ignores the setting of a float32 product."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem.models.cache import Step
from jaxmem.models.forward import apply_block, cast_matrices
from jaxmem.models.precision import Precision
from tests.support.checkpoints import POSITIONS, TOKENS


@pytest.mark.optimised  # the optimiser must not merge the two halves
@pytest.mark.parametrize(
    ("dtype", "allowed"), [("float16", 1e-6), ("bfloat16", 1e-5), ("float32", 2e-5)]
)
def test_two_passes_are_accurate_for_rows_of_any_size(dtype, allowed):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(6, 256)) * np.array([[1e-20, 1e-6, 1, 7e4, 1e25, 0]]).T)
    weight = jnp.asarray(rng.normal(size=(64, 256)), dtype)
    expected = np.float64(x) @ np.float64(weight).T
    found = jax.jit(Precision.SPLIT.project)(x, weight)
    assert (abs(found - expected).max(1) <= allowed * abs(expected).max(1)).all()
    one_pass = jax.jit(Precision.FLOAT16.project)(x, weight)
    assert abs(one_pass - expected)[2].max() > 5 * allowed * abs(expected[2]).max()


@pytest.mark.parametrize(
    ("asked", "platform", "stored", "with_weights", "attention"),
    [
        ("float32", "gpu", "float16", ["HIGHEST f32"], "f32"),
        ("auto", "cpu", "float32", ["HIGHEST f32"], "f32"),
        ("auto", "gpu", "bfloat16", ["DEFAULT f16"], "f16"),
        ("auto", "tpu", "float16", ["DEFAULT bf16"], "bf16"),
        ("split", "gpu", "float16", ["DEFAULT f16"] * 2, "f32"),
        ("split", "gpu", "bfloat16", ["DEFAULT bf16"] * 2, "f32"),
        ("split", "gpu", "float32", ["DEFAULT bf16"] * 3, "f32"),
        ("split", "tpu", "float16", ["DEFAULT bf16"] * 3, "f32"),
    ],
)
def test_no_product_is_left_at_an_accelerators_default_precision(
    model, asked, platform, stored, with_weights, attention
):
    precision, x = Precision.resolve(asked, platform), np.zeros((48, 32), np.float32)
    step, decoder = Step(TOKENS, POSITIONS, POSITIONS), cast_matrices(model.decoder, stored)
    programs = [
        apply_block.trace(decoder.blocks[0], x, None, step, 24, precision, model.mesh),
        jax.jit(functools.partial(type(decoder.head).__call__, precision=precision)).trace(
            decoder.head, x
        ),
    ]
    lowered_for = ({"gpu": "cuda"}.get(platform, platform),)
    text = "".join(each.lower(lowering_platforms=lowered_for).as_text() for each in programs)
    found = re.findall(r"dot_general.*precision = \[(\w+),.*?x(b?f\d+)>,", text)
    assert sorted(map(" ".join, found)) == sorted(with_weights * 7 + [f"HIGHEST {attention}"] * 2)
    assert ("optimization_barrier" in text) == (platform == "cpu")
