"""The prices behind the modelled figures, against sums done by hand."""

import importlib.util
import subprocess
import sys

import pytest

from benchmarks.roofline.prices import price
from tests.support.paths import ROOT

PROGRAM = """
%read (pool: f16[9000,1000], slots: s32[700]) -> f16[700,1000] {
  %pool = f16[9000,1000]{1,0} parameter(0)
  %slots = s32[700]{0} parameter(1)
  ROOT %keys = f16[700,1000]{1,0} gather(%pool, %slots), offset_dims={1}
}

%write (all: f16[9000,1000], at: s32[700], new: f16[700,1000]) -> f16[9000,1000] {
  %all = f16[9000,1000]{1,0} parameter(0)
  %at = s32[700]{0} parameter(1)
  %new = f16[700,1000]{1,0} parameter(2)
  ROOT %stored = f16[9000,1000]{1,0} scatter(%all, %at, %new), update_window_dims={1}
}

%body (x: f16[7000,5000], w: f16[1000,5000]) -> f32[7000,1000] {
  %x = f16[7000,5000]{1,0} parameter(0)
  %w = f16[1000,5000]{1,0} parameter(1)
  ROOT %y = (f32[7000,1000]{1,0}, s8[33554432]{0}) custom-call(%x, %w), PRODUCT
}

%more () -> pred[] {
  ROOT %yes = pred[] constant(true)
}

ENTRY %main (a: f16[9000,1000], b: s32[700]) -> f16[9000,1000] {
  %a = f16[9000,1000]{1,0} parameter(0)
  %b = s32[700]{0} parameter(1)
  %c = f16[700,1000]{1,0} fusion(%a, %b), kind=kLoop, calls=%read
  %d = () while(%c), condition=%more, body=%body, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %e = f16[9000,1000]{1,0} fusion(%a, %b, %c), kind=kInput, calls=%write
}
""".replace(
    "PRODUCT", '"__cublas$gemm" "lhs_contracting_dimensions":["1"],"lhs_batch_dimensions":[]'
)


def test_kernels_cost_what_they_touch():
    moved = 2 * 700 * 1000 * 2 + 700 * 4
    assert price(PROGRAM) == pytest.approx(
        {"memory": 2 * (moved / 2.8e12 + 2e-6), "products": 3 * (100e-6 + 2e-6)}
    )


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda13_plugin"), reason="needs the extra")
def test_a_run_compiles_ten_programs_and_fits_a_small_card():
    command = [
        sys.executable,
        "-m",
        "benchmarks.roofline",
        "--models=Pythia-6.9B",
        "--gigabytes=24",
    ]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    for line in lines[-3:]:
        *_, memory, programs, _ = line.split("|")
        assert 13.7 < float(memory.split()[0]) < 18 and int(programs) <= 10
