"""The settings of clustering. They load without torch, for `--help`."""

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
        require(self.cluster_seed >= 0, f"The seed is {self.cluster_seed}. Give 0 or more.")
