"""A transformer's block, from the weights of transformers' own, with fewer steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.devices import fastest_dtype


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class Block:
    """Query, key and value are one product. `out` and `down` have a weight and a bias."""

    def __init__(
        self, attention: Any, heads: int, out: Any, up: Any, down: Any, norms: Any, quantised: bool
    ) -> None:
        self._heads, self._norms = heads, norms
        three = attention.q_proj, attention.k_proj, attention.v_proj
        joined = Affine(torch.cat([p.weight for p in three]), torch.cat([p.bias for p in three]))
        linear = partial(_linear, quantised)
        self._qkv, self._out = linear(joined, norms[0]), linear(out)
        self._up, self._down = linear(up, norms[1]), linear(down)
        self._on_gpu = (up.bias, up.weight.T) if up.weight.is_cuda else None
        self._unfused = quantised and fastest_dtype(torch.device("cpu")) == torch.bfloat16

    def __call__(self, tokens: Tensor, wanted: slice = slice(None)) -> Tensor:
        """(N, T, width) -> the `wanted` tokens."""
        three = self._qkv(self._norms[0](tokens)).unflatten(2, (3, self._heads, -1))
        mixed = self._attention(three.permute(2, 0, 3, 1, 4), wanted).transpose(1, 2)
        tokens = self._out(mixed.flatten(2)).add_(tokens[:, wanted])
        hidden = self._norms[1](tokens).flatten(0, 1)
        if self._on_gpu:  # cuBLAS applies GELU as it writes the product
            bias, weight = self._on_gpu
            hidden = torch._addmm_activation(bias, hidden, weight, use_gelu=True)
        else:
            hidden = torch.ops.aten.gelu_(self._up(hidden))
        return self._down(hidden).view_as(tokens).add_(tokens)

    def _attention(self, three: Tensor, wanted: slice) -> Tensor:
        if not self._unfused:
            return F.scaled_dot_product_attention(three[0][:, :, wanted], three[1], three[2])
        # At this length, plain products in bfloat16 take half the time of a CPU's fused kernel.
        query, key, value = three.to(torch.bfloat16, memory_format=torch.contiguous_format)
        scores = query[:, :, wanted].mul_(query.shape[3] ** -0.5) @ key.mT
        return torch.matmul(scores.softmax(3), value).float()


def _linear(quantised: bool, layer: Any, norm: Any = None) -> Callable[[Tensor], Tensor]:
    if not quantised:
        return partial(F.linear, weight=layer.weight, bias=layer.bias)
    from tailwise.models.int8 import Int8Linear  # numba is slow to import

    return Int8Linear(layer.weight, layer.bias, norm)
