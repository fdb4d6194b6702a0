"""What the training loop asks of a model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tailwise.feed.batch import CLIP_MEAN, CLIP_STD
from tailwise.training.recipe import Recipe, Stage
from tailwise.versions.saved_plan import SavedPlan


class Texts(NamedTuple):
    """`kinds` (N,) is equal for equal captions, whatever was cut or masked of their `tokens`."""

    tokens: Tensor
    kinds: Tensor


@dataclass(frozen=True)
class Tokenizer:
    tokenize: Callable[[list[str]], Tensor]

    def __call__(self, captions: list[str]) -> Texts:
        places = {caption: i for i, caption in enumerate(dict.fromkeys(captions))}
        plain = (" ".join(caption.lower().split()).encode() for caption in places)
        digests = bytearray().join(hashlib.blake2b(text, digest_size=8).digest() for text in plain)
        picks = [places[caption] for caption in captions]
        kinds = torch.frombuffer(digests, dtype=torch.int64)
        return Texts(self.tokenize(list(places))[picks], kinds[picks])


class Chunk(NamedTuple):
    """A part of this rank's batch. `places` are in the global batch. Tokens are on the CPU."""

    images: Tensor
    tokens: Tensor | None
    labels: Tensor
    places: Tensor


class Encoded(NamedTuple):
    """Unit vectors for the contrastive loss, if there is one, and what the other losses need."""

    images: Tensor | None
    texts: Tensor | None
    states: Any = None


class Whole(NamedTuple):
    """The global batch. For each picture a text to mistake it for, and the reverse; -1 for none."""

    size: int
    tokens: Tensor | None = None
    hard_texts: Tensor | None = None
    hard_images: Tensor | None = None


class Objective(nn.Module):
    """Built from a model's folder. `forward` turns a Chunk into what is Encoded."""

    tokenizer: Tokenizer | None = None
    hardness: float | None = None  # of the negatives that it needs, if any
    mean: tuple[float, ...] = CLIP_MEAN
    std: tuple[float, ...] = CLIP_STD

    def __init__(self, folder: Path, recipe: Recipe, stage: Stage, plan: SavedPlan) -> None:
        super().__init__()

    @staticmethod
    def describe(folder: Path, recipe: Recipe, plan: SavedPlan) -> None:
        """Fill the folder of a model that has no weights yet."""
        raise NotImplementedError

    def temperature(self) -> tuple[nn.Parameter, ...]:
        """The logarithm of the contrastive scale, and the bias of a sigmoid loss."""
        return ()

    def losses(self, chunk: Chunk, encoded: Encoded, whole: Whole) -> dict[str, Tensor]:
        """This chunk's share of each loss other than the contrastive one."""
        return {}

    def save(self, folder: Path) -> None:
        raise NotImplementedError
