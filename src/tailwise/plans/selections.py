"""The baselines that choose T samples once, and draw them all in every epoch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.mapped import blocks, gathered, scratch
from tailwise.plans.grouping import grouped, sizes_of
from tailwise.plans.levels import Levels
from tailwise.plans.quotas import ONE, Reals, in_units
from tailwise.vectors.ranking import highest

TEMPERATURE = 0.1

Scores = NDArray[np.floating[Any]]


def top_score(scores: Scores, total: int) -> Levels:
    """The rows with the highest scores. A row with a NaN is left out."""
    among = gathered((~np.isnan(scores[span]) for span in blocks(len(scores))), len(scores), bool)
    return _chosen(highest(scores, among, total), lambda span: among[span])


def density(clusters: NDArray[np.integer], distances: Scores, gaps: Reals, total: int) -> Levels:
    """Density-based pruning (DBP): loose and isolated clusters keep more, their least typical.

    With the rows' `distances` to their centroids and the centroids' mean `gaps` to their nearest
    others, C = gap · mean distance, and the quotas are the nearest to T · softmax(C / 0.1) that
    lie between 1 and each cluster's size. A row whose cluster is negative is left out.
    """
    used = np.flatnonzero(sizes := sizes_of(clusters, len(gaps)))
    groups, sizes = np.split(grouped(clusters, sizes), np.cumsum(sizes[used])[:-1]), sizes[used]

    def own(rows: NDArray[np.integer]) -> Scores:
        return gathered((distances[rows[s]] for s in blocks(len(rows))), len(rows), distances.dtype)

    means = [own(rows).mean(dtype=np.float64) for rows in groups]
    weights = np.exp(gaps[used] * means / TEMPERATURE)
    wanted, least = total * weights / weights.sum(), int(total >= len(used))
    low, high = -float(total), float(total)
    for _ in range(64):
        shift = (low + high) / 2
        quotas = (wanted + shift).clip(least, sizes)
        low, high = (shift, high) if quotas.sum() < total else (low, shift)
    units = in_units(quotas, sizes, total, np.argsort(quotas, kind="stable"))
    counts = np.diff(np.cumsum(units) // ONE, prepend=0)
    chosen = scratch(len(clusters), bool)
    for rows, count in zip(groups, counts, strict=True):
        farthest = highest(own(rows), np.broadcast_to(True, len(rows)), int(count))
        for span in blocks(len(rows)):
            chosen[rows[span]] = farthest[span]
    return _chosen(chosen, lambda span: clusters[span] >= 0)


def _chosen(chosen: NDArray[np.bool_], among: Callable[[slice], NDArray[np.bool_]]) -> Levels:
    """Stratum 0 is drawn whole, and stratum 1 never."""
    parts = (np.where(among(span), ~chosen[span], -1) for span in blocks(len(chosen)))
    sizes = sizes_of(strata := gathered(parts, len(chosen), np.int32), 2)
    return Levels(strata, sizes, np.array([sizes[0] * ONE, 0]))
