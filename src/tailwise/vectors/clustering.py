"""Clusters: k-means, then linkage or DynamiCS's merge, then every row to its best centroid."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from tailwise.devices import pick_device
from tailwise.errors import notice
from tailwise.tasks import spans
from tailwise.vectors import kmeans
from tailwise.vectors.gpu_search import is_gpu
from tailwise.vectors.kernels import Floats, Ids, Ints, transfer
from tailwise.vectors.linkage import link
from tailwise.vectors.nearest import exact
from tailwise.vectors.rows import Matrix, UnitRows
from tailwise.vectors.settings import (
    MEMORY_GIB,
    PUBLISHED_MERGE,
    ClusterSettings,
    Compute,
)

CENTRE_ABOVE = 0.4
CENTRE_SAMPLE = 2048
COPY_COSINE = 0.9
MERGE_BLOCK = 1024
FINER, MOST_FINE_VALUES = 3, 10**8  # more would not fit the default memory budget
SWALLOWS_ABOVE, SWALLOWS_FROM_ROWS = 0.5, 50


@dataclass(frozen=True)
class Merged:
    """The `centroids` left of `k`. They suit unit rows less `centre`, where there is one.

    A row's cluster is the centroid with the highest product. Linked ones are their members' means,
    not unit vectors, so that product is the row's mean cosine to the members.
    """

    centroids: Floats
    centre: Floats | None
    k: int
    fitted_on: int


@dataclass(frozen=True)
class Clusters(Merged):
    assignments: Ids


def find_clusters(
    vectors: Matrix,
    k: int | None = None,
    seed: int = 0,
    *,
    merge: float | None = None,
    device: str | None = None,
    memory: float = MEMORY_GIB,
) -> Clusters:
    """What `tailwise cluster` does, for an array or memory map (N, d)."""
    rows, compute = UnitRows.of(vectors), Compute(device=device, memory=memory)
    settings = ClusterSettings(
        clusters="auto" if k is None else k,
        merge="auto" if merge is None else merge,
        cluster_seed=seed,
    )
    merged = fit(rows, settings, compute)
    rows = replace(rows, centre=merged.centre)
    assignments = kmeans.collect(rows, kmeans.assign(rows, merged.centroids, compute))
    check_balance(np.bincount(assignments[assignments >= 0]), merge)
    return Clusters(**vars(merged), assignments=assignments)


def fit(
    rows: UnitRows,
    settings: ClusterSettings,
    compute: Compute,
    advance: Callable[[int], None] = lambda _: None,
) -> Merged:
    k, seed = settings.k_for(len(rows)), settings.cluster_seed
    centre = shared_direction(rows, seed)
    fine = k if settings.merge_cosine else max(k, min(FINER * k, MOST_FINE_VALUES // rows.width))
    fitted = kmeans.fit(replace(rows, centre=centre), fine, seed, compute, advance, needed=k)
    sizes = np.bincount(fitted.clusters)
    used = np.flatnonzero(sizes)
    centroids = fitted.centroids[used]
    if settings.merge_cosine:
        kept = centroids[merge_close(centroids, settings.merge_cosine)]
    else:
        kept = _linked(centroids * fitted.lengths[used, None], sizes[used], k, compute)
    return Merged(kept, centre, min(k, len(fitted.centroids)), len(fitted.sample))


def _linked(sums: Floats, sizes: Ints, k: int, compute: Compute) -> Floats:
    """The means of at most k groups of the clusters that have these sums and sizes.

    A flood that has most of the clusters is left in pieces by linkage, so close groups then merge.
    """
    device = pick_device(compute.device)
    groups = link(_means(sums, sizes), k, device if is_gpu(device) else torch.device("cpu"))
    sums, sizes = _pooled(sums, sizes, groups)
    order = np.argsort(-sizes, kind="stable")
    directions = UnitRows(sums, order)
    unit = directions.read(slice(None))
    kept = np.flatnonzero(merge_close(unit, PUBLISHED_MERGE))
    homes = np.searchsorted(kept, exact(unit, directions, kept, 1).ids[:, 0])
    return _means(*_pooled(sums[order], sizes[order], homes))


def _pooled(sums: Floats, sizes: Ints, groups: Ints) -> tuple[Floats, Ints]:
    totals = np.zeros((groups.max() + 1, sums.shape[1]))
    transfer(totals, sums, np.full(len(sums), -1, np.int32), groups.astype(np.int32))
    return totals.astype(np.float32), np.bincount(groups, sizes).astype(np.int64)


def _means(sums: Floats, sizes: Ints) -> Floats:
    return sums / sizes.clip(1).astype(np.float32)[:, None]


def shared_direction(rows: UnitRows, seed: int) -> Floats | None:
    """The rows' mean if their mean cosine is above 0.4: all centroids would then look alike.

    Near-copies share one vote. A flood of them also raises the mean cosine, but subtracting it
    would give all the other rows a direction in common.
    """
    unit = torch.from_numpy(
        rows.sample(CENTRE_SAMPLE, np.random.default_rng(seed)).read(slice(None))
    )
    unit = unit[unit.any(1)]
    if len(unit) < 2:
        return None
    cosines = unit @ unit.T
    votes = 1 / (cosines > COPY_COSINE).sum(1)
    pairs = torch.outer(votes, votes).fill_diagonal_(0)
    mean_cosine = (cosines * pairs).sum() / pairs.sum()
    # Where all rows are the same, only rounding would be left of them.
    return (votes @ unit / votes.sum()).numpy() if CENTRE_ABOVE < mean_cosine < 0.9999 else None


def merge_close(centroids: Floats, cosine: float, old: Floats | None = None) -> NDArray[np.bool_]:
    """Walk the centroids in order; keep one unless its cosine to a kept one is `cosine` or more.

    The `old` ones count as kept before these.
    """
    keep = np.ones(len(centroids), bool)
    if cosine >= 1:
        return keep
    kept = [] if old is None else list(torch.split(torch.from_numpy(old), MERGE_BLOCK))
    for span in spans(0, len(centroids), MERGE_BLOCK):
        block, free = torch.from_numpy(centroids[span]), keep[span]
        for earlier in kept:
            free &= (block @ earlier.T < cosine).all(1).numpy()
        apart = (block @ block.T < cosine).numpy()
        for i in range(len(block)):
            if free[i]:
                free[i + 1 :] &= apart[i, i + 1 :]
        kept.append(block[torch.from_numpy(free)])
    return keep


def check_balance(sizes: Ints, merge: float | None) -> None:
    if sizes.sum() >= SWALLOWS_FROM_ROWS and sizes.max() > SWALLOWS_ABOVE * sizes.sum():
        remedy = f"merge at a cosine above {merge:g}, or " if merge else ""
        notice(
            f"One cluster holds {sizes.max() / sizes.sum():.0%} of the samples, and a plan cannot "
            f"balance inside it. Unless they are truly alike, {remedy}use more clusters or a "
            "stronger encoder."
        )
