"""What rows' nearest neighbours say about their clusters. docs/plans.md gives the formulas."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Whole = NDArray[np.integer]
Reals = NDArray[np.float64]

USUAL_QUANTILE, LEAST_GAIN = 0.75, 0.1
BENEFIT_OF_DOUBT = 4  # neighbours counted as inside, since a rare concept has few of its own


class Scored(NamedTuple):
    """Some rows' clusters and gains, and the clusters at both ends of each link to a neighbour.

    A cluster of -1 or a gain of NaN does not count.
    """

    clusters: Whole
    gains: NDArray[np.floating]
    starts: Whole
    ends: Whole


@dataclass(frozen=True)
class Traits:
    """Up to 1 for each cluster. `variety` is low where its rows are near-copies of each other, and
    `cohesion` where their neighbours lie in other clusters.
    """

    variety: Reals
    cohesion: Reals

    @staticmethod
    def of(parts: Iterable[Scored], count: int) -> "Traits":
        sums, sizes = np.zeros((2, count))
        inside, links = np.full((2, count), BENEFIT_OF_DOUBT)
        for clusters, gains, starts, ends in parts:
            known = (clusters >= 0) & ~np.isnan(gains)
            sums += np.bincount(clusters[known], gains[known], count)
            sizes += np.bincount(clusters[known], minlength=count)
            held = (starts >= 0) & (ends >= 0)
            links += np.bincount(starts[held], minlength=count)
            inside += np.bincount(starts[held & (starts == ends)], minlength=count)
        shares, scored = np.ones(count), sizes > 0
        means = sums[scored] / sizes[scored]
        if len(means) and (usual := np.quantile(means, USUAL_QUANTILE)):
            shares[scored] = (means / usual).clip(LEAST_GAIN, 1)
        return Traits(shares**2, (inside / links) ** 2)

    def __getitem__(self, clusters: Whole) -> "Traits":
        return Traits(self.variety[clusters], self.cohesion[clusters])
