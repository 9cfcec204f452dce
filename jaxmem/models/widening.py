"""Weights to float32 on the host, which is most of the time that a CPU takes to load a model."""

import numpy as np

_ALIGNMENT = 64  # bytes; a CPU device adopts such an array, and copies any other
_BLOCK = 1 << 17  # numbers whose indices stay in the processor's cache
_EVERY_FLOAT16 = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def float32_copy(weight: np.ndarray) -> np.ndarray:
    memory = np.empty(4 * weight.size + _ALIGNMENT, np.uint8)
    copy = np.ndarray(weight.shape, np.float32, memory, -memory.ctypes.data % _ALIGNMENT)
    if weight.dtype != np.float16:
        copy[...] = weight
        return copy
    # A table is twice as fast as NumPy's own conversion.
    bits, flat = np.ravel(weight).view(np.uint16), copy.reshape(-1)
    for start in range(0, weight.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        _EVERY_FLOAT16.take(bits[block], out=flat[block], mode="wrap")
    return copy
