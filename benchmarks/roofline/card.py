"""H100s that are not there. Programs are compiled for them and priced, and never run."""

import functools
from collections import Counter

import jax
from jax.experimental import topologies

from benchmarks.roofline.prices import HOST_LINK, kernel_seconds, price
from jaxmem.models.mesh import make_mesh

# An H100 SXM's public figures, in the form that XLA's compiler wants.
_TARGET = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 } dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84978434048 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
# Autotuning would need a card, and without it only cuBLAS's products have a known speed.
_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_COMPILED = {}


@functools.cache
def mesh_of(shards):
    jax.config.update("jax_platforms", "cpu")  # the plugin would look for a real card
    layout = topologies.get_topology_desc(
        platform="cuda", target_config=_TARGET, topology=f"1x1x{shards}"
    )
    return make_mesh(layout.devices, shards)


class Card:
    """Keeps the account of one card of a replica."""

    def __init__(self, shards=1):
        self.mesh, self.seconds, self.programs = mesh_of(shards), Counter(), {}
        self.weights = self.cache = 0  # bytes
        self._passing = 0  # the most that one program has taken for itself

    @property
    def peak(self):
        return self.weights + self.cache + self._passing

    def make_cache(self, size, from_host):
        """One pool of zeros comes from the host, and the others are copies of it."""
        self.cache = max(self.cache, size)
        self.seconds["memory"] += from_host / HOST_LINK + kernel_seconds(2 * size)

    def run(self, lowered, work=None, *, is_kept=False):
        """Books a program under its kinds of work, or all under one."""
        if lowered not in self.programs:
            self.programs[lowered] = _compiled(lowered, self.mesh.size)
        seconds, memory = self.programs[lowered]
        self.seconds += {work: seconds.total()} if work else seconds
        # Beside its own result lie its input, and the result of the step before.
        made = 0 if is_kept else memory.output_size_in_bytes - memory.alias_size_in_bytes
        self._passing = max(self._passing, memory.temp_size_in_bytes + 3 * made)


def _compiled(lowered, shards):
    if (text := lowered.as_text()) not in _COMPILED:
        compiled = lowered.compile(_OPTIONS)
        _COMPILED[text] = price(compiled.as_text(), shards), compiled.memory_analysis()
    return _COMPILED[text]
