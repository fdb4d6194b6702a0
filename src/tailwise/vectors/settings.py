"""The settings of clustering. They load without torch, for `--help`."""

import math
from dataclasses import dataclass
from numbers import Integral

from tailwise.errors import require

MEMORY_GIB = 4.0


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """`clusters` is k before merging; without it, k is about 4·√N."""

    clusters: int | None = None
    merge: float = 0.7
    cluster_seed: int = 0

    def __post_init__(self) -> None:
        require(
            self.clusters is None or (isinstance(self.clusters, Integral) and self.clusters >= 1),
            f"clusters is {self.clusters}. Give a whole number, 1 or more.",
        )
        require(
            0 < self.merge <= 1,
            f"merge is {self.merge}. Give a cosine above 0 and up to 1; 1 merges nothing.",
        )
        seed = self.cluster_seed
        require(
            isinstance(seed, Integral) and seed >= 0,
            f"The seed is {seed}. Give a whole number, 0 or more.",
        )


def default_k(rows: int) -> int:
    """The paper's 50,000 clusters for some 150M samples are about 4·√N."""
    return min(rows, round(4 * math.sqrt(rows)))
