"""The settings of clustering and of gain."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from tailwise.errors import require
from tailwise.options import Auto, Option, Settings
from tailwise.tasks import Map, local_map

MEMORY_GIB = 4.0
PUBLISHED_MERGE = 0.7
MAX_NEIGHBOURS = 64

IndexName = Literal["cells", "hnsw"]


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
class ClusterSettings(Settings):
    GROUP = "Clustering"

    clusters: Annotated[int | Auto, Option("The most clusters. auto is 4·√N.", "K|auto")] = "auto"
    merge: Annotated[
        float | Auto,
        Option(
            "Merge centroids this close, as DynamiCS does at 0.7. auto links finer clusters.",
            "COSINE|auto",
        ),
    ] = "auto"
    text_weight: Annotated[
        float, Option("The captions' share in how alike two samples are, 0 to 1.", "W")
    ] = 0.0
    cluster_seed: Annotated[int, Option("Seeds k-means.", "N")] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.clusters == "auto" or self.clusters >= 1,
            f"clusters is {self.clusters}. Give a whole number, 1 or more.",
        )
        require(
            self.merge == "auto" or 0 < self.merge <= 1,
            f"merge is {self.merge}. Give auto, or a cosine above 0 and up to 1 (no merging).",
        )
        require(
            0 <= self.text_weight <= 1,
            f"text_weight is {self.text_weight}. Give 0 (pictures alone) to 1 (captions alone).",
        )
        require(
            self.cluster_seed >= 0,
            f"The seed is {self.cluster_seed}. Give a whole number, 0 or more.",
        )

    @property
    def merge_cosine(self) -> float | None:
        """None where clusters are linked."""
        return None if self.merge == "auto" else self.merge

    def k_for(self, samples: int) -> int:
        return default_k(samples) if self.clusters == "auto" else self.clusters


@dataclass(frozen=True, kw_only=True)
class GainSettings(Settings):
    GROUP = "Gain and duplicates"

    neighbours: Annotated[
        int, Option("A sample's gain is its distance to this many nearest earlier ones.", "K")
    ] = 4
    index: Annotated[IndexName, Option("The nearest-neighbour index.")] = "cells"
    duplicates: Annotated[
        Literal["keep", "drop"], Option("What to do with near-duplicate pictures.")
    ] = "keep"
    duplicate_cosine: Annotated[
        float, Option("Pictures this close are near-duplicates.", "COSINE")
    ] = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            1 <= self.neighbours <= MAX_NEIGHBOURS,
            f"The number of neighbours is {self.neighbours}. Give 1 to {MAX_NEIGHBOURS}; the "
            "paper uses 4.",
        )
        require(
            0.5 <= self.duplicate_cosine < 1,
            f"duplicate_cosine is {self.duplicate_cosine}. Give a cosine from 0.5 to below 1: "
            "rounding keeps even copies from 1, so use 0.999 for copies alone.",
        )


def default_k(rows: int) -> int:
    """The paper's 50,000 clusters for some 150M samples are about 4·√N."""
    return min(rows, round(4 * math.sqrt(rows)))
