"""DINOv2's class token, from the weights of transformers' model, with less work than it does.

Position embeddings are resized once, the layer scales are folded into the weights, and the last
block computes the class token alone.
"""

from typing import Any

import torch
from torch import Tensor

from tailwise.devices import prefers_int8
from tailwise.models.blocks import Affine, Block

INT8_WIDTHS = (384, 768)  # of the small and base models; no other size has been measured


def suits(config: Any) -> bool:
    plain = config.model_type == "dinov2" and config.qkv_bias and not config.use_swiglu_ffn
    return bool(plain and config.hidden_act == "gelu")


def may_quantise(config: Any, device: torch.device) -> bool:
    """If so, the model is to be loaded in float32."""
    return suits(config) and config.hidden_size in INT8_WIDTHS and prefers_int8(device)


def _block(layer: Any, quantised: bool) -> Block:
    attention, mlp, norms = layer.attention, layer.mlp, (layer.norm1, layer.norm2)
    out = _scaled(attention.o_proj, layer.layer_scale1.lambda1)
    down = _scaled(mlp.fc2, layer.layer_scale2.lambda1)
    return Block(attention, attention.num_attention_heads, out, mlp.fc1, down, norms, quantised)


class Dino:
    @torch.inference_mode()
    def __init__(self, model: Any, size: int, *, quantised: bool) -> None:
        self._filters = model.embeddings.patch_embeddings.projection.weight
        self._blank = model.embeddings(self._filters.new_zeros(1, 3, size, size))
        self._blocks = [_block(layer, quantised) for layer in model.encoder.layer]
        self._norm = model.layernorm

    def __call__(self, pixels: Tensor) -> Tensor:
        side = self._filters.shape[-1]
        patches = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5)
        tokens = self._blank.repeat(len(pixels), 1, 1)
        tokens[:, 1:] += patches.flatten(3).flatten(1, 2) @ self._filters.flatten(1).T
        for block in self._blocks[:-1]:
            tokens = block(tokens)
        vectors: Tensor = self._norm(self._blocks[-1](tokens, slice(1))[:, 0])
        return vectors


def _scaled(linear: Any, scale: Tensor) -> Affine:
    return Affine(linear.weight * scale[:, None], linear.bias * scale)
