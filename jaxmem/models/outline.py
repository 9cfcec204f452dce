"""A decoder without its weights, whose programs can be compiled while those load."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmem.models.architecture import Architecture
from jaxmem.models.decoder import Decoder
from jaxmem.models.forward import DecoderForward, cast_matrices
from jaxmem.models.mesh import ROWS, Tree, held, pool_of, rows_and_shards
from jaxmem.models.precision import Precision


@dataclass(frozen=True)
class DecoderOutline(DecoderForward):
    """It takes and gives only shapes, and keeps each program that it is asked to run."""

    programs: dict[Any, jax.stages.Lowered] = field(default_factory=dict)
    compiler: Executor | None = None  # which compiles each program while the next is traced

    @classmethod
    def of(
        cls, architecture: Architecture, dtype: Any, mesh: Mesh, precision: Precision
    ) -> "DecoderOutline":
        decoder = Decoder(architecture)
        for weight in decoder.weights().values():
            weight.set_value(held(weight, dtype, mesh))
        return cls(mesh, precision, architecture.vocabulary, decoder)

    @property
    def weight_bytes(self) -> int:
        return bytes_on_one((self.decoder.arrays(), self.converted))

    @property
    def free_bytes(self) -> int:
        return super().free_bytes - self.weight_bytes

    def call(self, program: Any, *arguments: Any) -> Any:
        results = self.lower(program, *arguments).out_info
        if program is cast_matrices:
            return jax.tree.map(lambda new, old: old.update(dtype=new.dtype), results, self.decoder)
        # Only the cache's pools have three axes.
        pools = rows_and_shards(self.mesh)
        return jax.tree.map(lambda x: self._shape(x, pools if x.ndim == 3 else ROWS), results)

    def lower(self, program: Any, *arguments: Any) -> jax.stages.Lowered:
        leaves, structure = jax.tree.flatten(arguments)
        if (key := (program, structure, *leaves)) not in self.programs:
            self.programs[key] = program.lower(*arguments)
            if self.compiler:
                self.compiler.submit(self.programs[key].compile)
        return self.programs[key]

    def place(self, rows: Tree) -> Tree:
        return jax.tree.map(lambda x: self._shape(x, ROWS), rows)

    def _shape(self, x: Any, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(self.mesh, spec))

    def _new_pools(self, slots: int, slot: list[jax.ShapeDtypeStruct]) -> list[Any]:
        return [pool_of(slots, part, self.mesh) for part in slot]


def bytes_on_one(arrays: Any) -> int:
    """What one device holds of them."""
    leaves = jax.tree.leaves(arrays)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
