"""What a Loader gives, and how its pictures become a model's input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tailwise.errors import require

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


class Batch(NamedTuple):
    """`images` is uint8 (N, 3, H, W), or what the transform made of the pictures, collated.

    A missing caption is "" and a missing label -1. `tokens` is the tokenizer's result, if any.
    `columns` has those that the Loader was asked for, by name.
    """

    images: Any
    captions: list[str]
    labels: torch.Tensor
    rows: torch.Tensor
    tokens: Any
    columns: dict[str, Any]


def normalize(
    images: torch.Tensor,
    device: torch.device | str | int | None = None,
    *,
    mean: Sequence[float] = CLIP_MEAN,
    std: Sequence[float] = CLIP_STD,
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """(images / 255 - mean) / std. The images travel to `device` as bytes, without waiting."""
    require(
        images.dtype == torch.uint8 and images.shape[-3:-2] == (3,),
        f"normalize takes uint8 images of shape (N, 3, H, W), not {images.dtype} of shape "
        f"{tuple(images.shape)}. Images that a transform has made into floats need no normalize.",
    )
    images = images.to(device, non_blocking=True)
    means, deviations = (torch.tensor(values).reshape(-1, 1, 1) for values in (mean, std))
    shift, scale = (
        values.to(images.device, non_blocking=True)
        for values in (-means / deviations, 1 / (255 * deviations))
    )
    return images.float().mul_(scale).add_(shift).to(dtype)
