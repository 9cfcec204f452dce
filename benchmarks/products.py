"""PyTorch's two libraries of products. Its default, MKL, leaves AMD's AVX-512 unused."""

import timeit

import torch

_PACKED = []  # each layer's weights and bias, where the compiler does not look


def onednn(x, weight, bias=None):
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def fastest():
    x = torch.ones(512, 512)

    def seconds(linear):
        return min(timeit.repeat(lambda: linear(x, x), number=1, repeat=4))

    return min(torch.nn.functional.linear, onednn, key=seconds)


@torch.library.custom_op("benchmarks::packed", mutates_args=())
def _opaque(x: torch.Tensor, index: int, outputs: int) -> torch.Tensor:
    return onednn(x, *_PACKED[index])


_opaque.register_fake(lambda x, index, outputs: x.new_empty(*x.shape[:-1], outputs))


class _PackedLinear(torch.nn.Linear):
    def forward(self, x):
        if torch.compiler.is_compiling():
            return _opaque(x, self.index, self.out_features)
        return onednn(x, *_PACKED[self.index])


def pack_weights(model):
    """Has its linear layers use oneDNN, with weights that are laid out for it once."""
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__, module.index = _PackedLinear, len(_PACKED)
            weight = torch.ops.mkldnn._reorder_linear_weight(module.weight.detach(), 512)
            _PACKED.append((weight, module.bias))
