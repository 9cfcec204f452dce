"""The memory that the papers' models need, and a check of it by compiling one without weights.

python -m benchmarks.sizing
python -m benchmarks.sizing --compile=Llama-3.1-70B --shards=8
"""

import argparse
import functools
import json
import math
import re

import jax
import jax.numpy as jnp

from benchmarks.shapes import CONFIGS, architecture_of, stored_type
from jaxmem.core.decoding import Decoding
from jaxmem.models import sizing
from jaxmem.models.cache import Step
from jaxmem.models.forward import apply_block, embed
from jaxmem.models.mesh import make_mesh
from jaxmem.models.outline import DecoderOutline
from jaxmem.models.precision import Precision
from jaxmem.scoring.head import target_log_probs
from jaxmem.scoring.near.children import ChildLister

CARDS = (24, 40, 80)  # GB, of which JAX takes three quarters
SLOTS = 65_536
DECODINGS = tuple(map(Decoding.parse, ("top_k=40", "top_p=0.9", "temperature=1", "greedy")))
_COLLECTIVE = r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)\S*\("


def table():
    print("| model | stored in | weights | working memory |", *(f"{size} GB |" for size in CARDS))
    print("|---" * (4 + len(CARDS)) + "|")
    for name in (name for name in CONFIGS if not name.startswith("tiny")):
        architecture, stored = architecture_of(name), stored_type(name)
        choose = functools.partial(sizing.choose_shards, architecture, stored.itemsize, 64)
        shards = [choose(size * 0.75e9, None) for size in CARDS]
        sizes = (f"{size / 1e9:.1f} GB" for size in sizing.needs(architecture, 1, stored.itemsize))
        print("|", " | ".join([name, stored.name, *sizes, *map(str, shards)]), "|")


def programs(outline):
    """Each kind of step at an accelerator's sizes, with the positions that it handles at once."""
    decoder, mesh, precision = outline.decoder, outline.mesh, outline.precision
    layer, pools = decoder.architecture.layers[0], outline.new_cache(SLOTS)[0]

    def rows(*shape, dtype=jnp.int32):
        return outline.place(jax.ShapeDtypeStruct(shape, dtype))

    for height, time, keys in ((sizing.STEP_TOKENS // 64, 64, None), (512, 8, 128)):
        tokens, read = rows(height, time), keys and rows(height, keys)
        step = Step(tokens, tokens, read or tokens, tokens, read)
        x = rows(height * time, layer.width, dtype=jnp.float32)
        yield height * time, embed.lower(decoder.embedding, step, mesh)
        block = apply_block.lower(decoder.blocks[0], x, pools, step, time, precision, mesh)
        yield height * time, block

    readout, tiles = outline.readout, (sizing.HEAD_POSITIONS,) * 2
    features = rows(4096, layer.width, dtype=jnp.float32)
    yield tiles[0], target_log_probs.lower(readout, features, rows(4096), DECODINGS, tiles, mesh)
    lister = ChildLister(DECODINGS, 48, tiles, mesh)
    yield (
        tiles[0],
        ChildLister.children.lower(lister, readout, features, rows(4096), rows(4096, 12)),
    )


def compiled_needs(name, shards):
    jax.config.update("jax_num_cpu_devices", shards)
    mesh, architecture = make_mesh(jax.devices("cpu"), shards), architecture_of(name)
    outline = DecoderOutline.of(architecture, jnp.bfloat16, mesh, Precision.FLOAT16)
    weights, passing, widest = outline.weight_bytes, 0, 0
    for positions, program in programs(outline):
        compiled = program.compile()
        memory = compiled.memory_analysis()
        passing = max(passing, memory.temp_size_in_bytes + 2 * memory.output_size_in_bytes)
        for result in re.findall(_COLLECTIVE, compiled.as_text()):
            for shape in re.findall(r"\[([\d,]+)\]", result):
                widest = max(widest, math.prod(map(int, shape.split(","))) // positions)
    return {
        "parameters": sizing.parameters(architecture),
        "weights": weights,
        "peak": weights + passing + SLOTS * outline.slot_bytes,
        "estimate": sizing.needs(architecture, shards, 2).total,
        "widest_collective": widest,  # numbers for each position
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", choices=CONFIGS, help="on simulated devices")
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not arguments.compile:
        return table()
    found = compiled_needs(arguments.compile, arguments.shards)
    lines = (f"{name}: {value:,}" for name, value in found.items())
    return print(json.dumps(found) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
