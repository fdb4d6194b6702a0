"""Linear layers in 8-bit integers, which a CPU multiplies twice as fast as its fastest floats."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailwise.jit import kernel

Floats = NDArray[np.float32]


class Int8Linear:
    """Each token gets its own range, so a token with an outlier coarsens no other.

    A layer `norm` before it tells each input's usual size. As in SmoothQuant, inputs and weights
    are scaled against each other until their sizes are equally uneven.
    """

    def __init__(self, weight: Tensor, bias: Tensor, norm: Any = None) -> None:
        weight, bias = weight.detach().float(), bias.detach().float()
        sizes = (weight / _largest(weight)[:, None]).norm(dim=0) / len(weight) ** 0.5
        inputs = (
            1 if norm is None else (norm.weight.abs() + norm.bias.abs() / 3).detach().float() + 1e-3
        )
        balance = (inputs / sizes.clamp(min=1e-4)).sqrt()
        self._shrink, self._bias, weight = (
            (1 / balance).numpy(),
            bias.numpy(),
            weight * balance,
        )
        self._steps = _largest(weight) / _highest_level()
        levels = weight.div_(self._steps[:, None]).round_()
        self._sums = (levels.sum(1) * self._steps).numpy()
        self._packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)

    def __call__(self, tokens: Tensor) -> Tensor:
        levels, lows, steps = _quantise(tokens.flatten(0, -2).contiguous().numpy(), self._shrink)
        products = _product(torch.from_numpy(levels), self._packed, self._steps)
        _restore(products.numpy(), lows, steps, self._sums, self._bias)
        return products.view(*tokens.shape[:-1], -1)


def _largest(weight: Tensor) -> Tensor:
    return torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-20)


def _product(levels: Tensor, packed: Tensor, steps: Tensor) -> Tensor:
    weights = packed, steps, torch.zeros(len(steps), dtype=torch.int64)
    products: Tensor = torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, 0, *weights, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return products


@cache
def _highest_level() -> int:
    """Without VNNI, two products are added in 16 bits, and full weights would overflow them."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    products = _product(torch.full((64, 64), 255, dtype=torch.uint8), packed, torch.ones(64))
    return 127 if products[0, 0] == 64 * 255 * 127 else 64


@kernel
def _quantise(tokens: Floats, shrink: Floats) -> tuple[NDArray[np.uint8], Floats, Floats]:
    """token · shrink ≈ low + step · level."""
    count, width = tokens.shape
    levels, row = np.empty((count, width), np.uint8), np.empty(width, np.float32)
    lows, steps = np.empty(count, np.float32), np.empty(count, np.float32)
    bits, ends = row.view(np.int32), np.empty(2, np.int32)
    for i in range(count):
        token, out = tokens[i], levels[i]
        for t in range(width):
            row[t] = token[t] * shrink[t]
        # Floats of one sign are ordered as their bits are, and a maximum of integers vectorises.
        high, low = np.int32(0), np.uint32(0x80000000)
        for t in range(width):
            high, low = max(high, bits[t]), max(low, np.uint32(bits[t]))
        ends[0], ends[1] = low, high
        least, most = ends.view(np.float32)[0], ends.view(np.float32)[1]
        lows[i], steps[i] = least, (most - least) / 255 + 1e-20
        scale = np.float32(1) / steps[i]
        for t in range(width):
            out[t] = np.int32((row[t] - least) * scale + np.float32(0.5))
    return levels, lows, steps


@kernel
def _restore(products: Floats, lows: Floats, steps: Floats, sums: Floats, bias: Floats) -> None:
    for i in range(len(products)):
        row, low, step = products[i], lows[i], steps[i]
        for t in range(len(row)):
            row[t] = row[t] * step + low * sums[t] + bias[t]
