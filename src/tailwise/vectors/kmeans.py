"""Spherical k-means: maximise the mean cosine between rows and their centroids."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
import torch

from tailwise.devices import one_core_per_thread, pick_device
from tailwise.errors import notice, require
from tailwise.tasks import spans
from tailwise.vectors import cpu_rounds, gpu_rounds, gpu_search
from tailwise.vectors.cpu_rounds import CpuRounds, part_rows
from tailwise.vectors.gpu_rounds import GpuRounds
from tailwise.vectors.kernels import Floats, Ids, Ints
from tailwise.vectors.rows import Matrix, UnitRows
from tailwise.vectors.settings import MEMORY_GIB, Compute, default_k

POINTS_PER_CENTROID = 512
ROUNDS = 12
GPU_TASK_ROWS = 2**20
PROBES_IN_ROUND = {0: 2, 3: 3}  # the other rounds look only at a centroid's neighbours
NEW_SEARCH_IN_ROUND = {0, 1, 3, 7}
PROBES_AFTER_FIT, PROBES_FOR_NEW_ROWS = 5, 10
OVERSHOOT = 0.7  # a centroid tends to go on the way it has moved, so it is sent further
SHORTEST_SUM = 4  # or every loose row would rush to each tiny cluster at once


@dataclass(frozen=True)
class KMeans:
    """Unit `centroids` (k, d), and the `assignments` (N,) of the rows: -1 for an unusable one."""

    centroids: Floats
    assignments: Ids


def kmeans(
    vectors: Matrix,
    k: int | None = None,
    seed: int = 0,
    *,
    device: str | None = None,
    memory: float = MEMORY_GIB,
) -> KMeans:
    """Cluster the rows of an array or memory map (N, d) by direction. k defaults to 4·√N.

    The fit sees at most 512 rows a centroid; then every row is assigned. On a CPU up to one row
    in a hundred gets a close centroid rather than the very nearest.
    """
    rows, compute = UnitRows.of(vectors), Compute(device=device, memory=memory)
    fitted = fit(rows, default_k(len(rows)) if k is None else k, seed, compute)
    if len(fitted.sample) == len(rows):
        found = assign(fitted.sample, fitted.centroids, compute, PROBES_AFTER_FIT, fitted.clusters)
    else:
        found = assign(rows, fitted.centroids, compute, PROBES_FOR_NEW_ROWS)
    return KMeans(fitted.centroids, collect(rows, found))


@dataclass(frozen=True)
class Fit:
    """The centroids are the unit means of the `clusters` of the `sample`'s rows.

    `lengths` are those of the clusters' sums.
    """

    centroids: Floats
    lengths: Floats
    sample: UnitRows
    clusters: Ids


def fit(
    rows: UnitRows,
    k: int,
    seed: int,
    compute: Compute,
    advance: Callable[[int], None] = lambda _: None,
    *,
    needed: int | None = None,
) -> Fit:
    """Start from k distinct rows. Each round moves rows between the clusters' sums.

    A notice says if there are fewer than k, or than those `needed`.
    """
    require(isinstance(k, Integral) and k >= 1, f"k is {k}. Give a whole number, 1 or more.")
    device, random = pick_device(compute.device), np.random.default_rng(seed)
    sample = rows.sample(POINTS_PER_CENTROID * k, random)
    with one_core_per_thread() as cores:
        if gpu_search.is_gpu(device):
            centroids = _distinct_rows(sample, k, random, partial(sample.on, device))
            rounds: CpuRounds | GpuRounds = GpuRounds(sample, centroids)
        else:
            centroids = _distinct_rows(sample, k, random, sample.read)
            rounds = CpuRounds(sample, centroids, compute, cores)
        if len(centroids) < (needed := k if needed is None else needed):
            notice(
                f"k is lowered from {needed:,} to {len(centroids):,}, the number of distinct "
                f"vectors among the {len(sample):,} that it is fitted on."
            )
        lengths = centroids.new_zeros(len(centroids))
        for number in range(ROUNDS):
            # The last round weighs cosines alone, as the assignment after it does.
            floor = SHORTEST_SUM if number < ROUNDS - 1 else np.inf
            probes, renew = PROBES_IN_ROUND.get(number), number in NEW_SEARCH_IN_ROUND
            sums = rounds(centroids, lengths.clamp(min=floor), probes, renew=renew)
            lengths = sums.norm(dim=1)
            # An empty cluster keeps its place.
            means = torch.where(lengths[:, None] < 1e-4, centroids, sums / lengths[:, None])
            if 0 < number < ROUNDS - 2:
                means = torch.nn.functional.normalize(means.lerp_(centroids, -OVERSHOOT))
            centroids = means
            advance(1)
    return Fit(centroids.cpu().numpy(), lengths.cpu().numpy(), rounds.rows, rounds.clusters)


def assign(
    rows: UnitRows,
    centroids: Floats,
    compute: Compute,
    probes: int | None = None,
    current: Ids | None = None,
) -> Iterator[tuple[slice, Ids]]:
    """The parts, with each row's centroid: the nearest, unless `probes`."""
    if compute.gpus:
        return compute.gpus(partial(_on_a_gpu, rows, centroids), spans(0, len(rows), GPU_TASK_ROWS))
    if gpu_search.is_gpu(device := pick_device(compute.device)):
        return gpu_rounds.assign(rows, centroids, device)
    return cpu_rounds.assign(rows, centroids, compute, probes, current)


def _on_a_gpu(rows: UnitRows, centroids: Floats, span: slice) -> tuple[slice, Ids]:
    own = np.arange(span.start, span.stop) if rows.rows is None else rows.rows[span]
    found = gpu_rounds.assign(replace(rows, rows=own), centroids, pick_device())
    return span, np.concatenate([clusters for _, clusters in found])


def collect(rows: UnitRows, found: Iterator[tuple[slice, Ids]]) -> Ids:
    """The assignments as one array, with a notice that names any unusable rows."""
    assignments = np.empty(len(rows), np.int32)
    for span, chosen in found:
        assignments[span] = chosen
    if len(unusable := np.flatnonzero(assignments < 0)):
        notice(f"{rows.faults(unusable)}. Their cluster is -1.")
    return assignments


def _distinct_rows(
    rows: UnitRows,
    k: int,
    random: np.random.Generator,
    read: Callable[[Ints], Floats | torch.Tensor],
) -> torch.Tensor:
    """The first k usable rows, in a random order, that differ at float16's precision."""
    order, found = random.permutation(len(rows)), []
    weights = torch.from_numpy(random.integers(2**63, size=rows.width))
    seen = np.zeros(1, np.int64)  # the hash of a row of zeros
    for span in spans(0, len(order), min(max(2 * k, 1024), part_rows(rows.width) // 4 + 1)):
        unit = torch.as_tensor(read(order[span]))
        rounded = (unit.half() + 0).view(torch.int16)  # -0 + 0 is 0
        sums = (rounded * weights.to(unit.device)).sum(1)
        hashes, firsts = np.unique(sums.cpu().numpy(), return_index=True)
        new = ~np.isin(hashes, seen, assume_unique=True)
        found.append(unit[np.sort(firsts[new])].float())
        seen = np.concatenate([seen, hashes[new]])
        if len(seen) > k:
            break
    require(
        len(seen) > 1, "Every vector is zero or holds a NaN or an infinity. Check their source."
    )
    return torch.cat(found)[:k]
