"""SigLIP's towers in 8-bit integers on a CPU. SmolVLM sees through one of them too."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from tailwise.devices import one_core_per_thread
from tailwise.models import int8_check
from tailwise.models.blocks import Block
from tailwise.models.weights import Weights
from tailwise.tasks import local_map

ENCODERS = ("SiglipEncoder", "Idefics3Encoder", "SmolVLMEncoder")
WIDTH = 768  # of the base model; no other size has been measured
TOKENS_AT_ONCE = 512


class Tower(torch.nn.Module):
    """Stands for all of an encoder's layers. Each core takes a few samples through them."""

    def __init__(self, layers: Any) -> None:
        super().__init__()
        self._plain, self._blocks = layers, list(map(_block, layers))

    def forward(self, tokens: Tensor, mask: Tensor | None = None, **options: Any) -> Tensor:
        if mask is not None:  # of padded pictures, or from a tokenizer that gives one
            for layer in self._plain:
                tokens = layer(tokens, mask, **options)
            return tokens
        parts = tokens.split(-(-TOKENS_AT_ONCE // tokens.shape[1]))
        with one_core_per_thread() as cores:
            return torch.cat([*local_map(self._through, parts, threads=cores)]).to(tokens.dtype)

    @torch.inference_mode()
    def _through(self, tokens: Tensor) -> Tensor:
        torch.init_num_threads()
        tokens = tokens.float()
        for block in self._blocks:
            tokens = block(tokens)
        return tokens


def quantise(model: Any, weights: Weights, run_check_batch: Callable[[], Tensor]) -> None:
    """Put the towers inside `model` into 8 bits, unless that changes the check batch's vectors."""
    encoders = [module for module in model.modules() if _suits(module)]
    choices = [(e, e.layers, torch.nn.ModuleList([Tower(e.layers)])) for e in encoders]

    def switch(quantised: bool) -> None:
        for encoder, plain, tower in choices:
            encoder.layers = tower if quantised else plain

    def vectors(quantised: bool) -> Tensor:
        switch(quantised)
        return run_check_batch()

    if encoders:
        switch(int8_check.passes(weights, vectors))


def _suits(module: Any) -> bool:
    if type(module).__name__ not in ENCODERS:
        return False
    config = module.config
    return bool(config.hidden_size == WIDTH and config.hidden_act == "gelu_pytorch_tanh")


@torch.inference_mode()
def _block(layer: Any) -> Block:
    attention, mlp = layer.self_attn, layer.mlp
    norms = [deepcopy(norm).float() for norm in (layer.layer_norm1, layer.layer_norm2)]
    return Block(attention, attention.num_heads, attention.out_proj, mlp.fc1, mlp.fc2, norms, True)
