"""A user's own object as an image encoder."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from tailwise.errors import require
from tailwise.models import int8_check
from tailwise.models.settings import Encoder

BATCH_SIZE, PROBE_VALUES = 64, 256


class ObjectEncoder:
    """The object chooses its own device, so the `device` here is only that of its pictures."""

    revision, device = None, torch.device("cpu")

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._name = encoder, type(encoder).__name__
        self.batch_size: int = getattr(encoder, "batch_size", BATCH_SIZE)
        self.picture_size: int | None = getattr(encoder, "picture_size", None)
        if isinstance(encoder, torch.nn.Module):
            require(
                not any(module.training for module in encoder.modules()),
                f"{self._name} is in training mode, where a picture's vector may depend on chance "
                "or on its batch. Call its eval() first.",
            )
        probes = self._raw(list(int8_check.pictures()))
        self.width = probes.shape[1]
        values = _unit(probes).ravel()[:: -(-probes.size // PROBE_VALUES)]
        self.identity = {"width": self.width, "probe": values.astype(float).round(5).tolist()}

    def __call__(self, pictures: list[Image.Image]) -> NDArray[np.float16]:
        """Unit vectors. A picture whose vector has no direction gets zeros."""
        vectors = self._raw(pictures)
        require(
            vectors.shape[1] == self.width,
            f"{self._name}.encode gave vectors {self.width} and {vectors.shape[1]} wide. Give all "
            "pictures one width.",
        )
        return _unit(vectors).astype(np.float16)

    def _raw(self, pictures: list[Image.Image]) -> NDArray[np.float32]:
        with torch.no_grad():
            output: Any = self._encoder.encode(pictures)
        vectors = np.asarray(output.float().cpu() if torch.is_tensor(output) else output)
        require(
            vectors.ndim == 2 and len(vectors) == len(pictures) and vectors.dtype.kind in "fiu",
            f"{self._name}.encode gave {vectors.dtype} of shape {vectors.shape} for "
            f"{len(pictures)} pictures. It must give one vector of numbers for each.",
        )
        return vectors.astype(np.float32)


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    is_sound = np.isfinite(lengths) & (lengths > 0)
    return np.asarray(np.divide(vectors, lengths, out=np.zeros_like(vectors), where=is_sound))
