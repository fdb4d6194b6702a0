"""The rounds of k-means on CPUs: a task for each part, and sums in float64, in row order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from tailwise.devices import one_core_per_thread
from tailwise.errors import require
from tailwise.tasks import spans
from tailwise.vectors.kernels import Floats, Ids, transfer
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.search import CellSearch
from tailwise.vectors.settings import Compute

PART_VALUES = 2**24


class CpuRounds:
    def __init__(
        self, rows: UnitRows, centroids: torch.Tensor, compute: Compute, cores: int
    ) -> None:
        self._threads, cache_bytes = _share_out(compute.memory, centroids.numpy(), cores)
        self.rows = replace(rows, cache_bytes=cache_bytes)
        self.clusters = np.full(len(rows), -1, np.int32)
        self._sums, self._run = np.zeros(centroids.shape), compute.run

    def __call__(
        self, centroids: torch.Tensor, lengths: torch.Tensor, probes: int | None, *, renew: bool
    ) -> torch.Tensor:
        """The clusters' sums after one round. With `renew`, the search is built afresh."""
        if renew:
            self._search = CellSearch(centroids.numpy(), self._threads)
        task = Round(self.rows, self._search.moved(centroids.numpy()), probes, lengths.numpy())
        parts = ((span, self.clusters[span]) for span in _parts(self.rows))
        for moved, chosen, unit in self._run(task, parts, threads=self._threads):
            transfer(self._sums, unit, self.clusters[moved], chosen)
            self.clusters[moved] = chosen
        return torch.from_numpy(self._sums).float()


@dataclass(frozen=True)
class Round:
    """The task for one part in one round. It returns the rows that change cluster."""

    rows: UnitRows
    search: CellSearch
    probes: int | None
    lengths: Floats

    def __call__(self, part: tuple[slice, Ids]) -> tuple[NDArray[np.int64], Ids, Floats]:
        span, current = part
        unit = self.rows.part(span)
        if self.probes:
            chosen = self.search.nearest(unit, self.probes, current if current[0] >= 0 else None)
        else:
            chosen = self.search.improve(unit, current, self.lengths)
        moved = np.flatnonzero(chosen != current)
        return span.start + moved, chosen[moved], unit if len(moved) == len(unit) else unit[moved]


@dataclass(frozen=True)
class Assign:
    """The task that gives one part's rows their centroids."""

    rows: UnitRows
    search: CellSearch
    probes: int | None

    def __call__(self, part: tuple[slice, Ids | None]) -> tuple[slice, Ids]:
        span, current = part
        unit = self.rows.part(span)
        chosen = self.search.nearest(unit, self.probes, current)
        suspects = np.flatnonzero(unit[:, 0] == 0)
        chosen[suspects[~unit[suspects].any(1)]] = -1
        return span, chosen


def assign(
    rows: UnitRows, centroids: Floats, compute: Compute, probes: int | None, current: Ids | None
) -> Iterator[tuple[slice, Ids]]:
    with one_core_per_thread() as cores:
        threads, _ = _share_out(compute.memory, centroids, cores)
        task = Assign(rows, CellSearch(centroids, threads), probes)
        parts = ((span, None if current is None else current[span]) for span in _parts(rows))
        yield from compute.run(task, parts, threads=threads)


def part_rows(width: int) -> int:
    return max(1, min(2**18, PART_VALUES >> (width - 1).bit_length()))


def _parts(rows: UnitRows) -> list[slice]:
    return spans(0, len(rows), part_rows(rows.width))


def _share_out(gib: float, centroids: Floats, cores: int) -> tuple[int, int]:
    """How many parts to work on at once, and the bytes left over to keep rows between rounds."""
    memory, width = int(gib * 2**30), centroids.shape[1]
    # A part as stored, as unit rows, and its moved rows; the sums, and some copies of centroids.
    per_thread, fixed = 3 * 4 * part_rows(width) * (width + 8), 8 * centroids.nbytes
    require(
        memory >= fixed + 2 * per_thread,
        f"{len(centroids):,} centroids of width {width} need a memory budget of at least "
        f"{(fixed + 2 * per_thread) / 2**30 + 0.05:.1f} GiB. Raise it with --memory, or lower k.",
    )
    threads = min(cores, (memory - fixed) // per_thread - 1)
    return threads, min(memory - fixed - (threads + 1) * per_thread, memory // 4)
