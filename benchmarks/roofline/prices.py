"""Prices the kernels of a program that XLA has compiled for a GPU, from its text."""

import math
import re
from collections import Counter
from typing import NamedTuple

MEMORY, LINK, HOST_LINK = 2.8e12, 4.5e11, 2.5e10  # bytes a second; the links are NVLink and PCIe
FLOPS = {"f16": 700e12, "bf16": 700e12, "f32": 45e12}
LAUNCH = 2e-6

_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+))\[([\d,]*)\]")
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(?:, (.*))?$")
_VIEWS = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple", "opt-barrier"}
_PICKS = {"slice", "dynamic-slice", "gather"}  # read no more than they write
_UPDATES = {"scatter": 2, "dynamic-update-slice": 1}  # in place; the operand that is written


class _Instruction(NamedTuple):
    name: str
    shape: str
    kind: str
    operands: list[str]
    attributes: str

    def calls(self, key):
        return re.search(rf"{key}=%([^\s,]+)", self.attributes)[1]


def kernel_seconds(size, flops=0, dtype="f16"):
    return max(size / MEMORY, flops / FLOPS[dtype]) + LAUNCH


def price(text, shards=1):
    """Seconds by kind of work: `products`, `attention`, `links`, or `memory` for all the rest."""
    computations = {}
    for block in re.findall(r"^((?:ENTRY )?%\S+) \(.*?\{\n(.*?)^\}", text, re.M | re.S):
        name, lines = block[0], re.sub(r"/\*.*?\*/", "", block[1]).splitlines()
        parts = (found.groups("") for line in lines if (found := _INSTRUCTION.match(line)))
        computations["ENTRY" if name.startswith("ENTRY") else name[1:]] = {
            name: _Instruction(name, shape, kind, re.findall(r"%([^\s,]+)", operands), attributes)
            for name, shape, kind, operands, attributes in parts
        }
    return _price(computations, "ENTRY", shards)


def _price(computations, name, shards):
    seconds, body = Counter(), computations[name]
    for each in body.values():
        if each.kind in _VIEWS or each.kind.endswith("-done"):
            continue
        operands = [body[operand].shape for operand in each.operands]
        if each.kind == "while":
            trips = int(re.search(r'"known_trip_count":\{"n":"(\d+)"', each.attributes)[1])
            for part in map(each.calls, ("body", "condition")):
                inner = _price(computations, part, shards)
                seconds += {kind: trips * value for kind, value in inner.items()}
        elif each.kind.startswith("all-reduce"):
            # Each card sends and receives all but its own share twice, round a ring.
            sent = 2 * (shards - 1) / shards * sum(map(_bytes, operands))
            seconds["links"] += sent / LINK + 5 * LAUNCH
        elif "__cublas" in each.attributes:
            is_batched = '"lhs_batch_dimensions":[]' not in each.attributes
            seconds["attention" if is_batched else "products"] += _product(each, operands)
        elif each.kind == "fusion":
            seconds["memory"] += _fusion(computations[each.calls("calls")])
        elif each.kind in ("call", "conditional", "async-start"):
            raise ValueError(f"cannot price {each.kind}")
        else:
            seconds["memory"] += kernel_seconds(sum(map(_bytes, [each.shape, *operands])))
    return seconds


def _product(instruction, operands):
    result, left = _ARRAY.search(instruction.shape), _ARRAY.search(operands[0])
    axes = re.search(r'"lhs_contracting_dimensions":\[(.*?)\]', instruction.attributes)[1]
    depth = math.prod(_dimensions(left)[int(axis)] for axis in re.findall(r"\d+", axes))
    flops = 2 * depth * math.prod(_dimensions(result))
    return kernel_seconds(sum(map(_bytes, [result[0], *operands])), flops, left[1])


def _fusion(body):
    """It reads its parameters and writes its results, or those parts of them that it touches."""

    def read(each):
        users = [user for user in body.values() if each.name in user.operands]
        sizes = []
        for user in users:
            if user.kind == "bitcast":
                sizes.append(read(user))
            elif user.operands[0] == each.name and user.kind in _PICKS:
                sizes.append(_bytes(user.shape))
            elif not (user.operands[0] == each.name and user.kind in _UPDATES):
                sizes.append(_bytes(each.shape))
        return min(sum(sizes), _bytes(each.shape)) if users else _bytes(each.shape)

    def written(each):
        if each.kind in ("tuple", "bitcast"):
            return sum(written(body[operand]) for operand in each.operands)
        if each.kind in _UPDATES:
            return _bytes(body[each.operands[_UPDATES[each.kind]]].shape)
        return _bytes(each.shape)

    *_, root = body.values()
    size = sum(read(each) for each in body.values() if each.kind == "parameter") + written(root)
    # A small product may be fused in. It is priced without the tensor cores.
    flops = sum(_fused_flops(each, body) for each in body.values() if each.kind == "dot")
    return kernel_seconds(size, flops, "f32")


def _fused_flops(dot, body):
    axes = re.search(r"lhs_contracting_dims=\{(.*?)\}", dot.attributes)[1]
    left = _dimensions(_ARRAY.search(body[dot.operands[0]].shape))
    depth = math.prod(left[int(axis)] for axis in re.findall(r"\d+", axes))
    return 2 * depth * math.prod(_dimensions(_ARRAY.search(dot.shape)))


def _dimensions(array):
    return [int(size) for size in array[3].split(",") if size]


def _bytes(shape):
    return sum(math.prod(_dimensions(a)) * int(a[2] or 8) // 8 for a in _ARRAY.finditer(shape))
