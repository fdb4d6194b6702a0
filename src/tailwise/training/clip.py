"""CLIP, on open_clip's models."""

import json
import logging
import math
from pathlib import Path
from typing import Any

import open_clip
import torch
from safetensors.torch import save_model
from torch import Tensor, nn

from tailwise.errors import require
from tailwise.models.weights import OPEN_CLIP_CONFIG, OPEN_CLIP_WEIGHTS
from tailwise.training.objective import Chunk, Encoded, Objective, Tokenizer
from tailwise.training.recipe import Recipe, Stage, merged
from tailwise.versions.saved_plan import SavedPlan

SIGMOID_START = {"init_logit_scale": math.log(10), "init_logit_bias": -10}
MASKS = {"random": "random", "block": "simple"}
LENGTH_STEP = 4


class Clip(Objective):
    def __init__(self, folder: Path, recipe: Recipe, stage: Stage, plan: SavedPlan) -> None:
        super().__init__(folder, recipe, stage, plan)
        self._config = json.loads((folder / OPEN_CLIP_CONFIG).read_bytes())
        changes = {} if recipe.loss == "softmax" else SIGMOID_START
        name, own = f"local-dir:{folder}", self._config["model_cfg"]
        require(
            "multimodal_cfg" not in own and ("init_logit_bias" not in own or changes),
            f"{recipe.pretrained or recipe.model} is not a plain CLIP. One with a logit bias takes "
            "--set loss=sigmoid; one with a decoder is for `tailwise open-clip`.",
        )
        logging.getLogger("open_clip.factory").setLevel(logging.ERROR)  # it warns of new models
        self.model = open_clip.create_model(
            name,
            load_weights=(folder / OPEN_CLIP_WEIGHTS).exists(),
            force_image_size=stage.size,
            force_patch_dropout=stage.patch_mask,
            pretrained_text=False,
            **changes,
        )
        sizes = {"vision_cfg": {"image_size": stage.size}}
        self._config["model_cfg"] = merged(changes | own, sizes)
        preprocessing = self._config["preprocess_cfg"] = self.model.visual.preprocess_cfg
        self.mean, self.std = preprocessing["mean"], preprocessing["std"]
        if recipe.recompute:
            self.model.set_grad_checkpointing()
        towers = self.model.visual, getattr(self.model, "transformer", None)
        for tower in towers if recipe.compile else ():
            (tower or self.model.text).compile()

        # A causal model that reads its end mark never sees the padding, which can then be cut.
        self._cuts = getattr(self.model, "attn_mask", None) is not None and (
            self.model.text_pool_type == "argmax"
        )
        self._merges = not recipe.compile
        length = min(stage.tokens, self.model.context_length) if self._cuts else None
        masking = {"reduction_mask": MASKS[stage.token_mask]} if stage.token_mask in MASKS else {}
        self._words = open_clip.get_tokenizer(name, length, **masking)
        self.tokenizer = Tokenizer(self._words)

    @staticmethod
    def describe(folder: Path, recipe: Recipe, plan: SavedPlan) -> None:
        require(
            recipe.model in open_clip.list_models(),
            f"open_clip has no model {recipe.model!r}. Use one such as ViT-B-16 or ViT-B-32.",
        )
        config = open_clip.get_model_config(recipe.model)
        config["text_cfg"]["context_length"] = max(stage.tokens for stage in recipe.stages)
        (folder / OPEN_CLIP_CONFIG).write_text(
            json.dumps({"model_cfg": merged(config, recipe.config)})
        )
        _save_tokenizer(open_clip.get_tokenizer(recipe.model), folder)

    def forward(self, chunk: Chunk) -> Encoded:
        assert chunk.tokens is not None
        images, tokens = self.model.encode_image(chunk.images, normalize=True), chunk.tokens
        if not self._merges:
            return Encoded(images, self._texts(tokens.to(images.device)))
        tokens, places = tokens.unique(dim=0, return_inverse=True)
        if self._cuts:
            tokens = tokens[
                :, : math.ceil((tokens.argmax(1).max() + 1) / LENGTH_STEP) * LENGTH_STEP
            ]
        return Encoded(
            images, self._texts(tokens.to(images.device)).index_select(0, places.to(images.device))
        )

    def _texts(self, tokens: Tensor) -> Tensor:
        if not self._cuts:
            return self.model.encode_text(tokens, normalize=True)  # type: ignore[no-any-return]
        n = tokens.shape[1]
        short = {
            "positional_embedding": self.model.positional_embedding[:n],
            "attn_mask": self.model.attn_mask[:n, :n],
        }
        return torch.func.functional_call(self.model, short, (None, tokens), tie_weights=False)[1]  # type: ignore[no-any-return]

    def temperature(self) -> tuple[nn.Parameter, ...]:
        return tuple(p for p in (self.model.logit_scale, self.model.logit_bias) if p is not None)

    def save(self, folder: Path) -> None:
        save_model(self.model, str(folder / OPEN_CLIP_WEIGHTS))
        (folder / OPEN_CLIP_CONFIG).write_text(json.dumps(self._config, indent=1))
        _save_tokenizer(self._words, folder)


def _save_tokenizer(words: Any, folder: Path) -> None:
    """open_clip's own needs no files."""
    if hasattr(words, "save_pretrained"):
        words.save_pretrained(folder)
