"""Small probes on stored vectors: linear for labels, contrastive for captions."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

LINEAR_LR, PICTURE_LR, WORD_LR = 0.01, 0.01, 0.1
SMALLEST_BATCH, LARGEST_BATCH, STEPS = 128, 1024, 1000
JOINT_WIDTH, SHARPNESS = 128, 10.0
MOST_WORDS, LONGEST_CAPTION = 50_000, 300
UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"

Vectors = NDArray[np.floating[Any]]
Targets: TypeAlias = pa.Array  # labels, or captions


def words(captions: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """All the captions' words, and the caption that each belongs to."""
    texts = pc.utf8_lower(pc.utf8_slice_codeunits(captions, 0, LONGEST_CAPTION))
    lists = pc.split_pattern_regex(
        pc.replace_substring_regex(texts, UNSPACED, r" \1 "), r"[^\pL\pM\pN]+"
    )
    real = np.asarray(pc.not_equal(pc.list_flatten(lists), ""))
    return pc.list_flatten(lists).filter(real), np.asarray(pc.list_parent_indices(lists))[real]


class Probe:
    """`seen` are some of the pool's vectors, which set the origin and the scale of its input."""

    optimisers: list[torch.optim.Optimizer]

    def __init__(self, seen: Vectors) -> None:
        sample = torch.tensor(seen, dtype=torch.float32)
        self._centre, self._spread = sample.mean(0), sample.var(0).mean().sqrt().clamp(min=1e-6)

    def learn(self, batches: Iterable[tuple[Vectors, Targets]], samples: int) -> None:
        """One pass over that many samples, with a learning rate that falls as a cosine."""
        batch = max(min(SMALLEST_BATCH, samples // 20), min(samples // STEPS, LARGEST_BATCH), 2)
        groups = [(g, g["lr"]) for optimiser in self.optimisers for g in optimiser.param_groups]
        done = 0
        for vectors, targets in batches:
            for start in range(0, len(vectors), batch):
                for group, rate in groups:
                    group["lr"] = rate * (1 + math.cos(math.pi * done / samples)) / 2
                some = slice(start, start + batch)
                self._loss(self._inputs(vectors[some]), targets[some]).backward()
                for optimiser in self.optimisers:
                    optimiser.step()
                    optimiser.zero_grad()
                done += len(targets[some])

    @torch.no_grad()
    def ranks(self, vectors: Vectors, choices: Targets, right: NDArray[np.int64]) -> Tensor:
        """For each vector, how many of the other choices score as high as its `right` one."""
        scores = self._scores(self._inputs(vectors), choices)
        return (scores >= scores[np.arange(len(right)), right][:, None]).sum(1) - 1

    def _inputs(self, vectors: Vectors) -> Tensor:
        return (torch.tensor(vectors).float() - self._centre) / self._spread

    def _scores(self, inputs: Tensor, choices: Targets) -> Tensor:
        raise NotImplementedError

    def _loss(self, inputs: Tensor, targets: Targets) -> Tensor:
        raise NotImplementedError


class LinearProbe(Probe):
    def __init__(self, seen: Vectors, classes: int, rate: float = LINEAR_LR) -> None:
        super().__init__(seen)
        self._weights = torch.zeros(classes, seen.shape[1], requires_grad=True)
        self._biases = torch.zeros(classes, requires_grad=True)
        self.optimisers = [torch.optim.Adam([self._weights, self._biases], rate, fused=True)]

    @torch.no_grad()
    def chances(self, vectors: Vectors) -> NDArray[np.float32]:
        return F.linear(self._inputs(vectors), self._weights, self._biases).softmax(1).numpy()

    def _scores(self, inputs: Tensor, choices: Targets) -> Tensor:
        return F.linear(inputs, self._weights, self._biases)[:, _numbers(choices)]

    def _loss(self, inputs: Tensor, targets: Targets) -> Tensor:
        return F.cross_entropy(F.linear(inputs, self._weights, self._biases), _numbers(targets))


class PairProbe(Probe):
    """A linear map of the picture's vector against the sum of a caption's word vectors.

    The words start from nothing, so a rare one is learned only if the plan draws it.
    """

    def __init__(self, seen: Vectors, captions: pa.Array, seed: int) -> None:
        super().__init__(seen)
        counts = pc.value_counts(words(captions)[0])
        commonest = np.argsort(-np.asarray(counts.field("counts")), kind="stable")[:MOST_WORDS]
        self._known, random = counts.field("values").take(commonest), torch.Generator()
        random.manual_seed(seed)
        self._map, self._words = (
            (torch.randn(rows, JOINT_WIDTH, generator=random) * 0.1).requires_grad_()
            for rows in (seen.shape[1], len(self._known))
        )
        self.optimisers = [
            torch.optim.Adam([self._map], PICTURE_LR, fused=True),
            torch.optim.SparseAdam([self._words], WORD_LR),
        ]

    def _scores(self, inputs: Tensor, choices: Targets) -> Tensor:
        found, owners = words(choices)
        numbers = pc.index_in(found, self._known)
        starts = np.searchsorted(owners[np.asarray(numbers.is_valid())], np.arange(len(choices)))
        texts = F.embedding_bag(
            _numbers(numbers.drop_null()), self._words, torch.tensor(starts), sparse=True
        )
        return SHARPNESS * F.normalize(inputs @ self._map) @ F.normalize(texts).T

    def _loss(self, inputs: Tensor, targets: Targets) -> Tensor:
        """Symmetric InfoNCE. Equal captions are not each other's negatives."""
        kinds = _numbers(pc.dictionary_encode(targets).indices)
        alike = (kinds[:, None] == kinds).fill_diagonal_(False)
        scores, own = (
            self._scores(inputs, targets).masked_fill(alike, -1e4),
            torch.arange(len(kinds)),
        )
        return F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)


def _numbers(values: pa.Array) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.int64)
