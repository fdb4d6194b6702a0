"""The settings of clustering and scoring. They load without torch, for `--help`."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from tailwise.errors import require
from tailwise.tasks import Map, local_map

MEMORY_GIB = 4.0
PUBLISHED_MERGE = 0.7
MAX_NEIGHBOURS = 64
INDEX_NAMES = ("cells", "hnsw")
DUPLICATES = ("keep", "drop")


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Where the work runs. `memory` is a budget in GiB, and never changes the result.

    The workers of `gpus` have a GPU each.
    """

    device: str | None = None
    memory: float = MEMORY_GIB
    run: Map = local_map
    gpus: Map | None = None


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """k is `clusters`, or about 4·√N. Finer clusters are linked into k, unless `merge` is a cosine:
    then k are fitted, and those this close are merged, as DynamiCS does at 0.7.

    `text_weight` is the captions' share of the cosine between two samples.
    """

    clusters: int | None = None
    merge: float | None = None
    cluster_seed: int = 0
    text_weight: float = 0.0

    def __post_init__(self) -> None:
        require(
            self.clusters is None or (isinstance(self.clusters, Integral) and self.clusters >= 1),
            f"clusters is {self.clusters}. Give a whole number, 1 or more.",
        )
        require(
            self.merge is None or (isinstance(self.merge, Real) and 0 < self.merge <= 1),
            f"merge is {self.merge}. Give auto, or a cosine above 0 and up to 1 (no merging).",
        )
        require(
            0 <= self.text_weight <= 1,
            f"text_weight is {self.text_weight}. Give 0 (pictures alone) to 1 (captions alone).",
        )
        seed = self.cluster_seed
        require(
            isinstance(seed, Integral) and seed >= 0,
            f"The seed is {seed}. Give a whole number, 0 or more.",
        )


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """`neighbours` is the k of the gain. Pictures match from `duplicate_cosine` on."""

    neighbours: int = 4
    index: str = "cells"
    duplicates: str = "keep"
    duplicate_cosine: float = 0.95

    def __post_init__(self) -> None:
        k = self.neighbours
        require(
            isinstance(k, Integral) and 1 <= k <= MAX_NEIGHBOURS,
            f"The number of neighbours is {k}. Give 1 to {MAX_NEIGHBOURS}; the paper uses 4.",
        )
        require(
            self.index in INDEX_NAMES,
            f"There is no index {self.index!r}. Use {' or '.join(INDEX_NAMES)}.",
        )
        require(
            self.duplicates in DUPLICATES,
            f"duplicates is {self.duplicates!r}. Use {' or '.join(DUPLICATES)}.",
        )
        require(
            0.5 <= self.duplicate_cosine < 1,
            f"duplicate_cosine is {self.duplicate_cosine}. Give a cosine from 0.5 to below 1: "
            "rounding keeps even copies from 1, so use 0.999 for copies alone.",
        )


def default_k(rows: int) -> int:
    """The paper's 50,000 clusters for some 150M samples are about 4·√N."""
    return min(rows, round(4 * math.sqrt(rows)))
