"""Clusters for the concepts that arrive after the fit."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tailwise.vectors import kmeans
from tailwise.vectors.clustering import merge_close
from tailwise.vectors.kernels import Floats, transfer
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import PUBLISHED_MERGE, ClusterSettings, Compute, default_k

FEWEST_MEMBERS = 4
ROWS_PER_CANDIDATE = 8
LEAST_WORTH = 0.1  # in cosine, for each row that a centroid of the fit stands for


def new_centroids(
    rows: UnitRows,
    recent: int,
    centroids: Floats,
    rows_per_centroid: float,
    settings: ClusterSettings,
    compute: Compute,
) -> Floats:
    """Centroids to add for new rows. The old ones stay as they are.

    k-means proposes some among the rows beyond the merging cosine of every centroid. One is
    added if it survives the merge and raises its members' cosines by enough in all; otherwise each
    delivery would found small clusters, which a plan favours. The first `recent` rows came earlier.
    They keep their clusters, but they count, so a concept may also arrive in a trickle.
    """
    fits, merge = np.empty(len(rows), np.float32), settings.merge_cosine or PUBLISHED_MERGE
    centroids = UnitRows(centroids).read(slice(None))
    for span, nearest in kmeans.assign(rows, centroids, compute):
        fits[span] = np.einsum("ij,ij->i", rows.read(span), centroids[nearest])
    (places,) = np.nonzero(fits < merge)
    if len(places) < FEWEST_MEMBERS or places[-1] < recent:
        return centroids[:0]
    strays = replace(rows, rows=places if rows.rows is None else rows.rows[places])
    k = min(default_k(len(places)), -(-len(places) // ROWS_PER_CANDIDATE))
    fitted = kmeans.fit(strays, k, settings.cluster_seed, compute, needed=0)
    by_size = np.argsort(
        -np.bincount(fitted.clusters, minlength=len(fitted.centroids)), kind="stable"
    )
    proposed = fitted.centroids[by_size]
    if not len(proposed := proposed[merge_close(proposed, merge, centroids)]):
        return proposed

    sums, members = np.zeros(proposed.shape), np.empty(len(places), np.int64)
    for span, nearest in kmeans.assign(strays, proposed, compute):
        unit = strays.read(span)
        won = np.einsum("ij,ij->i", unit, proposed[nearest]) > fits[places[span]]
        transfer(sums, unit[won], np.full_like(nearest[won], -1), nearest[won])
        members[span] = np.where(won, nearest, len(proposed))
    sizes, before, new = (
        np.bincount(members, weights, len(proposed) + 1)[:-1]
        for weights in (None, fits[places], places >= recent)
    )
    worth = sizes * _cosine_to_the_others(sums, np.maximum(sizes, 1)) - before
    added = (sizes >= FEWEST_MEMBERS) & (new > 0) & (worth >= LEAST_WORTH * rows_per_centroid)
    means = (sums[added] / sizes[added, None]).astype(np.float32)
    return proposed[added] if settings.merge_cosine else means


def _cosine_to_the_others(
    sums: NDArray[np.float64], sizes: NDArray[np.int64]
) -> NDArray[np.float64]:
    """For groups of unit rows with these sums, about the mean cosine of one to the rest's mean."""
    squares = np.einsum("ij,ij->i", sums, sums)
    rest = np.sqrt(np.maximum(squares - 2 * squares / sizes + 1, 1e-9))
    return np.asarray((squares / sizes - 1) / rest)
