"""Any transformers vision model as an image encoder."""

import inspect
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from tailwise.devices import fastest_dtype, prefers_int8
from tailwise.errors import TailwiseError, require
from tailwise.images.framing import Framing
from tailwise.models import dino, int8_check, siglip
from tailwise.models.pretrained import load_model, loading
from tailwise.models.settings import ENCODER
from tailwise.models.weights import Weights


class VisionEncoder:
    """Turns framed pictures into unit vectors: for DINOv2, the class token.

    Vectors of two encoders may be mixed only if their `identity` is equal. `picture_identity` is
    the part of it that concerns pictures. Without `quantise`, SigLIP stays in floats.
    """

    def __init__(
        self, weights: Weights, size: int | None, device: torch.device, *, quantise: bool = True
    ) -> None:
        self.weights, self.device, self._dtype = weights, device, fastest_dtype(device)
        self.revision = weights.revision
        with loading(weights, "vision model", ENCODER):
            processor = transformers.AutoImageProcessor.from_pretrained(
                weights.folder, trust_remote_code=False, backend="pil"
            )
            config = transformers.AutoConfig.from_pretrained(
                weights.folder, trust_remote_code=False
            )
            # AutoModel would give BLIP's retrieval weights a class with other projections.
            retrieval = config.architectures == ["BlipForImageTextRetrieval"]
            loader = transformers.BlipForImageTextRetrieval if retrieval else transformers.AutoModel
            if dino.may_quantise(config, device):
                self._dtype = torch.float32
            model, missing = load_model(weights, loader, self._dtype)
            self.framing = _framing(processor, size)

        # Classifiers are saved without a pooler, and transformers makes up a random one.
        made_up = {key for key in missing if "mask_token" not in key}
        self._has_pooler = not made_up
        require(
            all("pooler" in key for key in made_up),
            f"{weights.name} lacks weights that its model needs, such as {min(made_up, default='')}"
            ". Name another encoder.",
        )
        if hasattr(model.config, "mask_ratio"):  # MAE would hide patches at random
            model.config.mask_ratio = 0
        self.model = model.to(device)
        self._quantises_siglip = quantise and prefers_int8(device)
        self._dino: dino.Dino | None = None
        self._forward = getattr(model, "get_image_features", model.forward)
        self._project = None
        if retrieval:
            self._forward, self._project = model.vision_model.forward, model.vision_proj
        resizable = "interpolate_pos_encoding" in inspect.signature(self._forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}

        scale = processor.rescale_factor if processor.do_rescale else 1.0
        mean, std = (
            (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        )
        self._shift, self._divisor = (
            torch.tensor(value, device=device).view(-1, 1, 1) / scale for value in (mean, std)
        )
        self.width = self._try_once()
        self.identity = self.picture_identity = {
            "weights": weights.digest,
            **asdict(self.framing),
            "mean": np.ravel(mean).tolist(),
            "std": np.ravel(std).tolist(),
        }

    @torch.inference_mode()
    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """uint8 (N, 3, size, size) -> (N, width) in float16. A GPU may still be at work on it."""
        pixels = pixels.to(self.device, non_blocking=self.device.type == "cuda")
        pixels = ((pixels - self._shift) / self._divisor).to(self._dtype)
        vectors = self._dino(pixels) if self._dino else self._pooled(pixels)
        return torch.nn.functional.normalize(vectors.flatten(1).float()).half()

    def checked(self, vectors: NDArray[np.float16]) -> NDArray[np.float16]:
        require(
            np.isfinite(vectors).all(),
            f"{self.weights.name} overflows on {self.device}. Try --device cpu, or another "
            "encoder.",
        )
        return vectors

    def _pooled(self, pixels: torch.Tensor) -> Any:
        output = self._forward(pixel_values=pixels, **self._options)
        if self._project:
            return self._project(output.last_hidden_state[:, 0])
        if self._has_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean((2, 3))

    def _try_once(self) -> int:
        size = self.framing.size
        try:
            if dino.suits(self.model.config):
                self._use_dino_blocks()
            elif self._quantises_siglip:
                tower = getattr(self.model, "vision_model", self.model)
                siglip.quantise(tower, self.weights, self._check_pictures)
            return self(torch.zeros(1, 3, size, size, dtype=torch.uint8)).shape[1]
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise TailwiseError(
                f"{self.weights.name} does not run on {size} px pictures on {self.device} "
                f"({error}). Choose another --embed-size or encoder."
            ) from error

    def _use_dino_blocks(self) -> None:
        def vectors(quantised: bool) -> torch.Tensor:
            self._dino = dino.Dino(self.model, self.framing.size, quantised=quantised)
            return self._check_pictures()

        quantised = dino.may_quantise(self.model.config, self.device) and int8_check.passes(
            self.weights, vectors
        )
        if not quantised:  # It may have been loaded in float32 for the sake of the 8-bit blocks.
            self._dtype = fastest_dtype(self.device)
            self.model.to(self._dtype)
        self._dino = dino.Dino(self.model, self.framing.size, quantised=quantised)

    def _check_pictures(self) -> torch.Tensor:
        frames = np.stack([np.asarray(self.framing(picture)) for picture in int8_check.pictures()])
        # One at a time, since a large --embed-size takes much memory.
        return torch.cat([*map(self, torch.from_numpy(frames).permute(0, 3, 1, 2).split(1))])


def _framing(processor: Any, size: int | None) -> Framing:
    """The processor's own resize and crop, scaled to `size`."""
    shorter = processor.size.shortest_edge
    if shorter and (share := getattr(processor, "crop_pct", None)):  # ConvNeXt and ResNet
        own, shorter = shorter, int(shorter / share) if shorter < 384 else None
    elif getattr(processor, "do_center_crop", False):
        own = processor.crop_size.height
        shorter = max(shorter or processor.size.height, own)
    else:
        own = shorter or processor.size.height
    size = size or own
    return Framing(
        size=size,
        shorter_side=shorter and round(shorter * size / own),
        resample=int(processor.resample),
    )
