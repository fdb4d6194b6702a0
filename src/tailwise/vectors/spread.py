"""How loose clusters are, and how far apart."""

import numpy as np
from numpy.typing import NDArray

from tailwise.mapped import scratch
from tailwise.tasks import spans
from tailwise.vectors.kernels import Floats, Ids
from tailwise.vectors.nearest import exact
from tailwise.vectors.rows import UnitRows

NEAREST_CENTROIDS, PART_ROWS = 20, 2**14


def spread(rows: UnitRows, clusters: Ids, centroids: Floats) -> tuple[Floats, NDArray[np.float64]]:
    """Each row's cosine distance to its centroid, and each centroid's mean to its 20 nearest.

    A row whose cluster is negative gets 0.
    """
    table, distances = UnitRows(centroids), scratch(len(clusters), np.float32)
    unit = table.read(slice(None))
    for span in spans(0, len(clusters), PART_ROWS):
        some = span.start + np.flatnonzero(clusters[span] >= 0)
        distances[some] = 1 - np.einsum("ij,ij->i", rows.read(some), unit[clusters[some]])
    near = exact(unit, table, np.arange(len(unit)), NEAREST_CENTROIDS + 1)
    return distances, near[:, 1:].gains().astype(np.float64)
