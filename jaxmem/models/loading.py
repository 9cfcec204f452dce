"""Fills a decoder from a checkpoint, tensor by tensor."""

import re
from dataclasses import replace

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from jaxmem.errors import JaxmemError
from jaxmem.models.architecture import Architecture
from jaxmem.models.checkpoint import Checkpoint
from jaxmem.models.decoder import Decoder
from jaxmem.models.families import Family, Stored
from jaxmem.models.mesh import place_weight


def load_decoder(
    family: Family, architecture: Architecture, checkpoint: Checkpoint, mesh: Mesh
) -> Decoder:
    tensors = {}
    for name, read in checkpoint.tensors.items():
        name = name.removeprefix(family.root)
        if not re.fullmatch(family.buffers, name):
            tensors[dict(family.aliases).get(name, name)] = read

    head, table = (f"{family.modules[m].name}.weight" for m in ("head.output", "embedding.tokens"))
    if architecture.tied_head and head in tensors:
        if np.array_equal(tensors.setdefault(table, tensors[head])(), tensors[head]()):
            del tensors[head]
        else:  # as in transformers, two different tensors overrule the config
            architecture = replace(architecture, tied_head=False)

    decoder = Decoder(architecture)
    weights = [
        (node, _source(family, path))
        for path, node in nnx.iter_graph(decoder)
        if isinstance(node, nnx.Param)
    ]
    _check_names({source.name for _, source in weights}, set(tensors))
    for weight, source in weights:
        tensor = source.convert(tensors[source.name](), architecture.layers[0])
        if tensor.shape != weight.shape:
            raise JaxmemError(
                f"{source.name} has shape {tensor.shape}, but the config implies {weight.shape}"
            )
        weight.set_value(place_weight(tensor, mesh))
    return decoder


def _source(family: Family, path: tuple[object, ...]) -> Stored:
    *module, leaf = path
    stored = family.modules[".".join("{}" if isinstance(p, int) else str(p) for p in module)]
    numbers = [part for part in module if isinstance(part, int)]
    return replace(stored, name=f"{stored.name.format(*numbers)}.{leaf}")


def _check_names(wanted: set[str], stored: set[str]) -> None:
    faults = [
        f"{len(names)} {kind} ({', '.join(sorted(names)[:4])}{', ...' * (len(names) > 4)})"
        for kind, names in (("missing", wanted - stored), ("unexpected", stored - wanted))
        if names
    ]
    if faults:
        raise JaxmemError(f"the checkpoint's tensors do not fit the config: {'; '.join(faults)}")
