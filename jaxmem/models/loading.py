"""Fills a decoder from a checkpoint, tensor by tensor."""

import functools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from jax.sharding import Mesh

from jaxmem.core.errors import JaxmemError
from jaxmem.models.architecture import Architecture
from jaxmem.models.decoder import Decoder
from jaxmem.models.families.family import HEAD, TABLE, Family
from jaxmem.models.formats import Tensors, check_float
from jaxmem.models.lora import Adapter
from jaxmem.models.mesh import place_weight
from jaxmem.models.params import check_names

_THREADS = 4  # each holds one tensor on the host


def load_decoder(
    family: Family, architecture: Architecture, stored: Tensors, adapter: Adapter | None, mesh: Mesh
) -> Decoder:
    if TABLE in stored:  # the decoder's own names, as `jaxmem.save` writes them
        family = replace(family, modules={module: module for module in family.modules})
    tensors = family.standardise(stored)

    table, head = family.source(TABLE)[0], family.source(HEAD)[0]
    tied = architecture.tied_head and (table in tensors or head in tensors)
    if tied:  # one tensor may serve as both, and then it is read twice
        tensors |= {n: functools.cache(tensors[n]) for n in (table, head) if n in tensors}
        tensors.setdefault(head, tensors.get(table) or tensors[head])
        tensors.setdefault(table, tensors[head])
    if adapter:
        adapter.merge_into(tensors, family)
    if tied:
        # As in transformers, two different tensors overrule the config.
        if tensors[table] is tensors[head] or np.array_equal(tensors[table](), tensors[head]()):
            del tensors[head]
        else:
            architecture = replace(architecture, tied_head=False)
    return _filled(Decoder(architecture), family, tensors, mesh)


def _filled(decoder: Decoder, family: Family, tensors: Tensors, mesh: Mesh) -> Decoder:
    uses = defaultdict(list)
    for ours, weight in decoder.weights().items():
        name, cut = family.source(ours)
        uses[name].append((weight, cut))
    check_names(uses, tensors, "the checkpoint's tensors do not fit the config")
    reading = threading.Lock()  # readers keep state; conversion is what runs in parallel

    def fill(name: str) -> None:
        with reading:
            tensor = tensors.pop(name)()
        check_float(name, tensor.dtype.name)
        for weight, cut in uses[name]:
            part = cut(tensor, decoder.architecture.layers[0]) if cut else tensor
            by_head = part.ndim > tensor.ndim
            shape = (part.shape[0] * part.shape[1], *part.shape[2:]) if by_head else part.shape
            if shape != weight.shape:
                raise JaxmemError(
                    f"{name} has shape {shape}, but the config implies {weight.shape}"
                )
            place_weight(weight, functools.partial(_heads if by_head else _slice, part), mesh)

    # Largest first, so that their temporary copies are gone before the rest fill the memory.
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(fill, sorted(uses, key=lambda name: -uses[name][0][0].size)))
    return decoder


def _slice(tensor: np.ndarray, axis: int, start: int, stop: int) -> np.ndarray:
    """A view: of a mapped file, only the pages under it get read."""
    return tensor[*[slice(None)] * axis, start:stop]


def _heads(tensor: np.ndarray, axis: int, start: int, stop: int) -> np.ndarray:
    """The same rows, of a view whose first two axes are the heads and their rows."""
    size = tensor.shape[1]
    return tensor[start // size : stop // size].reshape(-1, *tensor.shape[2:])
