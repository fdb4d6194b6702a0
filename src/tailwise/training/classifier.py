"""Plain classification, on timm's models."""

import json
from pathlib import Path
from typing import Any

import timm
import torch.nn.functional as F
from torch import Tensor

from tailwise.errors import require
from tailwise.training.objective import Chunk, Encoded, Objective, Whole
from tailwise.training.recipe import Recipe, Stage
from tailwise.versions.saved_plan import SavedPlan


class Classifier(Objective):
    def __init__(self, folder: Path, recipe: Recipe, stage: Stage, plan: SavedPlan) -> None:
        super().__init__(folder, recipe, stage, plan)
        self._classes, self._size = plan.classes, stage.size
        self._masks = bool(stage.patch_mask)
        has_weights = (folder / "model.safetensors").exists()
        name = f"local-dir:{folder}" if has_weights else recipe.model
        known = _preprocessing(folder) if has_weights else timm.get_pretrained_cfg(name).to_dict()
        options = recipe.config | (
            {"img_size": stage.size} if known.get("fixed_input_size") else {}
        )
        if stage.patch_mask:
            options["patch_drop_rate"] = stage.patch_mask
        self.model: Any = timm.create_model(
            name, has_weights, num_classes=len(self._classes), **options
        )
        self.mean, self.std = known["mean"], known["std"]
        if recipe.recompute:
            self.model.set_grad_checkpointing()
        if recipe.compile:
            self.model.compile()

    @staticmethod
    def describe(folder: Path, recipe: Recipe, plan: SavedPlan) -> None:
        require(
            timm.is_model(recipe.model),
            f"timm has no model {recipe.model!r}. Use one such as resnet50.",
        )

    def forward(self, chunk: Chunk) -> Encoded:
        return Encoded(None, None, self.model(chunk.images))

    def losses(self, chunk: Chunk, encoded: Encoded, whole: Whole) -> dict[str, Tensor]:
        loss = F.cross_entropy(encoded.states.float(), chunk.labels, reduction="sum")
        return {"classification": loss / whole.size}

    def save(self, folder: Path) -> None:
        timm.models.save_for_hf(
            self.model,
            str(folder),
            model_config={"label_names": self._classes},
            model_args={"patch_drop_rate": 0.0} if self._masks else None,
            data_config={"input_size": (3, self._size, self._size), "crop_pct": 1.0},
            safe_serialization=True,
        )


def _preprocessing(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "config.json").read_bytes())["pretrained_cfg"])
