"""Finding each row's centroid: by pruned search on a CPU, by brute force on a GPU."""

import copy
import math
import threading
from typing import Protocol, Self

import numpy as np
import torch

from tailwise.devices import fastest_dtype
from tailwise.tasks import local_map, spans
from tailwise.vectors.kernels import Floats, Ids, closer, group, keep_best, step

NEIGHBOURS = 32  # a multiple of 4, as `step` needs
NEIGHBOUR_PROBES = 6
ONE_CELL_UP_TO = 256
CELL_ROUNDS = 4
CPU_BLOCK_ROWS = 512
GPU_BLOCK_SCORES = 2**28
GPU_TURN = (
    threading.Lock()
)  # threads prepare rows side by side, but share one device and its memory


class Search(Protocol):
    def nearest(self, unit: Floats, probes: int | None, current: Ids | None = None) -> Ids:
        """Each row's nearest centroid. With `probes`, a close one, no worse than `current`."""

    def improve(self, unit: Floats, current: Ids, lengths: Floats) -> Ids:
        """A cheap round: a cluster for each row that suits it no worse than `current`."""

    def moved(self, centroids: Floats) -> Self:
        """The search to `improve` with after the centroids have moved a little."""


def search_for(centroids: Floats, device: torch.device, threads: int) -> Search:
    if device.type == "cpu":
        return CellSearch(centroids, threads)
    return DenseSearch(centroids, device)


class DenseSearch:
    """Compares every row with every centroid, in float16, which resolves 8× finer than bfloat16."""

    def __init__(self, centroids: Floats, device: torch.device) -> None:
        self._centroids = torch.from_numpy(centroids).to(device, torch.float16)

    def nearest(self, unit: Floats, probes: int | None, current: Ids | None = None) -> Ids:
        rows = torch.from_numpy(unit).half()
        with GPU_TURN:
            size = max(1, GPU_BLOCK_SCORES // len(self._centroids))
            blocks = torch.split(rows.to(self._centroids.device), size)
            found = torch.cat([(block @ self._centroids.T).argmax(1) for block in blocks])
            return found.int().cpu().numpy()

    def improve(self, unit: Floats, current: Ids, lengths: Floats) -> Ids:
        return self.nearest(unit, None)

    def moved(self, centroids: Floats) -> Self:
        return type(self)(centroids, self._centroids.device)


class CellSearch:
    """Splits the centroids into about √k cells, and lists each centroid's nearest neighbours.

    `nearest` multiplies a row with the centroids of its `probes` nearest cells, in the CPU's
    fastest number type, then steps to the best of the winner's neighbours in float32. That step
    mends both the rounding and most of what the unprobed cells held. `improve` is the step alone.
    """

    def __init__(self, centroids: Floats, threads: int) -> None:
        self._centroids = centroids
        self._dtype = fastest_dtype(torch.device("cpu"))
        centres, cell_of = _cells(torch.from_numpy(centroids))
        self._centres = centres.to(self._dtype)
        self._tour, starts = group(cell_of, len(centres))
        self._cells = np.split(self._tour, starts[1:-1])
        self._blocks = [torch.from_numpy(centroids[ids]).to(self._dtype) for ids in self._cells]

        count = min(NEIGHBOURS, -(-len(centroids) // 4) * 4)

        def neighbours(span: slice) -> Ids:
            near = self._best(centroids[span], count, NEIGHBOUR_PROBES)
            own = np.arange(span.start, span.stop, dtype=np.int32)[:, None]
            # A centroid leads its own list, so that a row stays where there is a tie.
            others = np.take_along_axis(near, np.argsort(near == own, kind="stable"), 1)[:, :-1]
            return np.hstack([own, np.where(others < 0, own, others)])

        parts = spans(0, len(centroids), 8 * CPU_BLOCK_ROWS)
        self._neighbours = np.concatenate(list(local_map(neighbours, parts, threads=threads)))

    def nearest(self, unit: Floats, probes: int | None, current: Ids | None = None) -> Ids:
        found = self._best(unit, 1, probes).ravel()
        if current is not None:
            found = closer(unit, self._centroids, current, found)
        return self.improve(unit, found, np.full(len(self._centroids), np.inf, np.float32))

    def improve(self, unit: Floats, current: Ids, lengths: Floats) -> Ids:
        return step(unit, self._centroids, lengths, self._neighbours, self._tour, current)

    def moved(self, centroids: Floats) -> Self:
        search = copy.copy(self)
        search._centroids = centroids
        return search

    def _best(self, unit: Floats, count: int, probes: int | None) -> Ids:
        """The `count` best centroids for each row in its nearest cells, or in all; else -1."""
        torch.init_num_threads()  # or a new thread's first product ignores torch's thread count
        rows = torch.from_numpy(unit).to(self._dtype)
        top = _Top(len(rows), count)
        if probes is None or probes >= len(self._cells):
            for span in spans(0, len(rows), CPU_BLOCK_ROWS):
                for ids, block in zip(self._cells, self._blocks, strict=True):
                    top.offer(rows[span] @ block.T, _numbers(span.start, span.stop), ids)
            return top.ids

        probed = _Top(len(rows), probes)
        probed.offer(rows @ self._centres.T, _numbers(0, len(rows)), _numbers(0, len(self._cells)))
        places, starts = group(probed.ids.ravel(), len(self._cells))
        buffer = torch.empty(CPU_BLOCK_ROWS, rows.shape[1], dtype=self._dtype)
        for cell, (ids, block) in enumerate(zip(self._cells, self._blocks, strict=True)):
            members = places[starts[cell] : starts[cell + 1]] // probes
            for span in spans(0, len(members), CPU_BLOCK_ROWS):
                some = members[span]
                picked = torch.index_select(
                    rows, 0, torch.from_numpy(some), out=buffer[: len(some)]
                )
                top.offer(picked @ block.T, some, ids)
        return top.ids


class _Top:
    """For each row, the ids with the highest scores offered so far, best first."""

    def __init__(self, rows: int, count: int) -> None:
        self._scores = np.full((rows, count), -2, np.float32)
        self.ids = np.full((rows, count), -1, np.int32)

    def offer(self, scores: torch.Tensor, rows: Ids, ids: Ids) -> None:
        keep_best(scores.float().numpy(), rows, ids, self._scores, self.ids)


def _numbers(start: int, stop: int) -> Ids:
    return np.arange(start, stop, dtype=np.int32)


def _cells(centroids: torch.Tensor) -> tuple[torch.Tensor, Ids]:
    """A few rounds of k-means over the centroids, which are in random order."""
    centres = centroids[: 1 if len(centroids) <= ONE_CELL_UP_TO else math.isqrt(len(centroids))]
    for _ in range(CELL_ROUNDS):
        used, cell_of = torch.unique((centroids @ centres.T).argmax(1), return_inverse=True)
        sums = torch.zeros(len(used), centroids.shape[1]).index_add_(0, cell_of, centroids)
        centres = torch.nn.functional.normalize(sums)
    return centres, cell_of.int().numpy()
