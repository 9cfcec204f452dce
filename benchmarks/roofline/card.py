"""H100s that are not there. Programs are compiled for them and priced, and never run."""

import functools
import math
from collections import Counter

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import NamedSharding

from benchmarks.roofline.prices import price
from jaxmem.models.mesh import ROWS, make_mesh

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
_ARRAYS = (np.ndarray, jax.ShapeDtypeStruct)


@functools.cache
def mesh_of(shards):
    jax.config.update("jax_platforms", "cpu")  # the plugin would look for a real card
    layout = topologies.get_topology_desc(
        platform="cuda", target_config=_TARGET, topology=f"1x1x{shards}"
    )
    return make_mesh(layout.devices, shards)


def bytes_on_one(tree):
    return sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree)
    )


class Card:
    """Keeps the account of one card of a replica."""

    def __init__(self, shards=1):
        self.mesh = mesh_of(shards)
        self.seconds = Counter()
        self.used = set()  # programs
        self.passing = 0  # the most bytes that one program has taken for itself

    def run(self, function, *arguments, heading=None):
        """Stands in for a call of a jitted function. NumPy arrays are taken to be rows."""
        leaves, tree = jax.tree.flatten(arguments)
        key = function, tree, *((x.shape, x.dtype) if isinstance(x, _ARRAYS) else x for x in leaves)
        if key not in _COMPILED:
            _COMPILED[key] = self._compile(function, jax.tree.map(self._described, arguments))
        seconds, passing, results = _COMPILED[key]
        self.used.add(key)
        self.passing = max(self.passing, passing)
        self.seconds += {heading: seconds.total()} if heading else seconds
        return results

    def _described(self, x):
        if not isinstance(x, np.ndarray):
            return x
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(self.mesh, ROWS))

    def _compile(self, function, arguments):
        compiled = function.lower(*arguments).compile(_OPTIONS)
        memory = compiled.memory_analysis()
        made = memory.output_size_in_bytes - memory.alias_size_in_bytes
        # Its input, and the result of the step before, are as large as its own result.
        passing = memory.temp_size_in_bytes + 3 * made
        return price(compiled.as_text(), self.mesh.size), passing, compiled.out_info
