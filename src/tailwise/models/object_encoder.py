"""A user's own object as an image encoder."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from tailwise.errors import TailwiseError, require
from tailwise.models import int8_check
from tailwise.models.settings import Encoder, batch_size_of

BATCH_SIZE, PROBE_VALUES = 64, 256
MOST_ROUNDING = 0.1  # between unit vectors; that is a cosine of 0.995


class ObjectEncoder:
    """The object chooses its own device, so the `device` here is only that of its pictures."""

    revision, device = None, torch.device("cpu")

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._name = encoder, type(encoder).__name__
        self.batch_size = batch_size_of(encoder, BATCH_SIZE)
        self.picture_size: int | None = getattr(encoder, "picture_size", None)
        pictures = int8_check.pictures()
        probes = _unit(self._raw(pictures))
        self.width = probes.shape[1]
        require(
            np.linalg.norm(self(pictures[:2]) - probes[:2], axis=1).max() < MOST_ROUNDING,
            f"{self._name} gives one picture different vectors from batch to batch. Call eval() on "
            "its model, and leave out random crops and flips.",
        )
        values = probes.ravel()[:: -(-probes.size // PROBE_VALUES)]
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
        try:
            vectors = np.asarray(output.float().cpu() if torch.is_tensor(output) else output)
        except (ValueError, TypeError) as error:
            raise TailwiseError(
                f"{self._name}.encode gave no array of shape (pictures, width): {error}"
            ) from None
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
