"""Rows sorted into cells of bounded size. A full cell splits, so growth never needs a rebuild."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from tailwise.tasks import local_map
from tailwise.vectors.kernels import Floats, Ids, Ints, group, halve
from tailwise.vectors.nearest import BLOCK_ROWS, Cells, Neighbours
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import MAX_NEIGHBOURS

FULL_CELL = 256
SPLIT_ROUNDS = 6
FLAT_UP_TO = 2048  # centroids that a row is compared with, at the least
CENTROIDS_PER_PROBE = 32
COPY_COSINE = 0.9999


@dataclass(frozen=True)
class NearestCells:
    """The task for a block of rows. It gives (N, count), best first; -1 where there are no more."""

    centroids: Cells | Floats
    count: int
    probes: int

    @property
    def block_rows(self) -> int:
        return BLOCK_ROWS * (4 if isinstance(self.centroids, Cells) else 1)

    def __call__(self, unit: Floats) -> Ids:
        if isinstance(self.centroids, Cells):
            return self.centroids.best(unit, self.count, self.probes)
        torch.init_num_threads()
        scores = torch.from_numpy(unit) @ torch.from_numpy(self.centroids).T
        top = Neighbours.none(len(scores), self.count)
        top.offer(scores, np.arange(len(scores)), np.arange(len(self.centroids)))
        return top.ids.astype(np.int32)


class Partition:
    """`rows` are in the order they came, and `cells` holds the cell of each."""

    def __init__(self, vectors: UnitRows, centroids: Floats, rows: Ints, cells: Ids) -> None:
        self.vectors, self.centroids, self.rows, self.cells = vectors, centroids, rows, cells
        self._coarse: Cells | None = None

    def nearest_cells(self, count: int) -> NearestCells:
        cells = len(self.centroids)
        compared = max(FLAT_UP_TO, CENTROIDS_PER_PROBE * count)
        if cells > 1.5 * compared and not self._coarse:
            self._coarse = Cells(self.centroids, torch.float32)
        probes = compared // math.isqrt(cells) + 1
        return NearestCells(self._coarse or self.centroids, count, probes)

    def insert(self, rows: Ints, cells: Ids, threads: int) -> None:
        self.rows, self.cells = np.append(self.rows, rows), np.append(self.cells, cells)
        full = np.flatnonzero(np.bincount(self.cells) > FULL_CELL)
        if not len(full):
            return
        places, starts = group(self.cells, len(self.centroids))
        members = [places[starts[cell] : starts[cell + 1]] for cell in full]
        pieces = local_map(self._split, members, threads=threads)
        self.centroids = self.centroids.copy()
        added: list[Floats] = []
        for cell, own, parts in zip(full, members, pieces, strict=True):
            self.cells[own] = -1
            (self.centroids[cell], first), *rest = parts
            self.cells[first] = cell
            for centroid, part in rest:
                self.cells[part] = len(self.centroids) + len(added)
                added.append(centroid)
        self.centroids, self._coarse = np.vstack([self.centroids, *added]), None
        if not (kept := self.cells >= 0).all():
            self.rows, self.cells = self.rows[kept], self.cells[kept]

    def _split(self, places: Ids) -> list[tuple[Floats, Ids]]:
        """Halve a cell until no piece is full; give each piece's centroid and members.

        A flood of copies cannot be halved. Its earliest few answer every search, so the rest go.
        """
        places = places[np.argsort(self.rows[places])]
        pieces, waiting = [], [(places, self.vectors.read(self.rows[places]))]
        while waiting:
            places, unit = waiting.pop()
            second, centroids = halve(unit, SPLIT_ROUNDS)
            for side, centroid in zip((~second, second), centroids, strict=True):
                (half,) = np.nonzero(side)
                if len(half) > FULL_CELL // 2:
                    copies = np.einsum("ij,j->i", unit, centroid)[half] > COPY_COSINE
                    half = half[~copies | (np.cumsum(copies) <= MAX_NEIGHBOURS)]
                if FULL_CELL < len(half) < len(places):
                    waiting.append((places[half], unit[half]))
                elif len(half):
                    pieces.append((centroid, places[half]))
        return pieces
