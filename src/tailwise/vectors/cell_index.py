"""Nearest earlier rows by blocked search: each cell is multiplied with the rows that probe it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tailwise.devices import one_core_per_thread
from tailwise.tasks import Map, local_map, spans
from tailwise.vectors.kernels import Floats, Ids, Ints, group, pick_rows
from tailwise.vectors.nearest import BLOCK_ROWS, Neighbours, exact
from tailwise.vectors.partition import Partition
from tailwise.vectors.products import STEP, padded, products
from tailwise.vectors.rows import UnitRows

ERROR_AIM, ERROR_LIMIT = 0.0007, 0.00095  # in the mean gain of a batch
FIRST_PROBES, FEWEST_PROBES = 16, 8
EXACT_FROM_SHARE = 0.4  # of the cells
GROWTH, SMALLEST_BATCH, STEERING_BATCH = 0.3, 2048, 512
BATCH_VALUES, BATCH_PROBES, CROWD = 2**26, 2**23, 8192
TASK_VALUES, TASK_SCORES = 2**21, 2**24
TIERS, SLOWEST_FALL = 3, 0.15


class CellIndex:
    """Holds row numbers alone, and reads their vectors where they lie.

    The number of probes follows the data. Each search shows how much its last two doublings of
    probes improved the gains, and so how much the unprobed cells would.
    """

    def __init__(
        self, vectors: UnitRows, state: Mapping[str, NDArray[Any]], run: Map = local_map
    ) -> None:
        self._run = run
        self._parts = Partition(
            vectors,
            np.array(state.get("centroids", np.zeros((1, vectors.width), np.float32))),
            state.get("rows", np.empty(0, np.int64)),
            state.get("cells", np.empty(0, np.int32)),
        )
        self._probes = int(state.get("probes", [FIRST_PROBES])[0])

    def state(self) -> dict[str, NDArray[Any]]:
        arrays = {name: getattr(self._parts, name) for name in ("centroids", "rows", "cells")}
        return arrays | {"probes": np.array([self._probes])}

    def follow(self, vectors: UnitRows) -> None:
        self._parts.vectors = vectors

    def insert(self, rows: Ints) -> None:
        with one_core_per_thread() as cores:
            while len(rows):
                unit, near = self._batch(rows, 1, cores)
                self._parts.insert(rows[: len(unit)], near[:, 0], cores)
                rows = rows[len(unit) :]

    def add(self, rows: Ints, k: int) -> Neighbours:
        return self._search(rows, k, adding=True)

    def others(self, rows: Ints, k: int) -> Neighbours:
        """For rows that are in the index, the k nearest other rows, earlier or later."""
        found = self._search(rows, k + 1, adding=False)
        order = np.argsort(found.ids == rows[:, None], axis=1, kind="stable")[:, :k]
        return Neighbours(
            np.take_along_axis(found.cosines, order, 1), np.take_along_axis(found.ids, order, 1)
        )

    def _search(self, rows: Ints, k: int, *, adding: bool) -> Neighbours:
        nearest, done, parts = Neighbours.none(len(rows), k), 0, self._parts
        while done < len(rows):
            # Too few rows tell little about the error, so they get more probes to be safe.
            probes = self._probes * (2 if len(rows) - done < STEERING_BATCH else 1)
            found, error = None, 0.0
            while found is None or error > ERROR_LIMIT:
                pruned = probes < EXACT_FROM_SHARE * len(parts.centroids)
                with one_core_per_thread() as cores:
                    unit, near = self._batch(rows[done:], probes if pruned else 1, cores)
                batch = rows[done : done + len(unit)]
                members, cells, before = parts.rows, parts.cells, np.full_like(batch, 2**62)
                if adding:
                    members, cells = np.append(members, batch), np.append(cells, near[:, 0])
                    before = batch
                if pruned:
                    tiers = Neighbours.none(TIERS * len(unit), k)
                    task = Probe(parts.vectors, unit, before, probes, tiers)
                    found, error = _probe(
                        task, near, members, cells, len(parts.centroids), self._run
                    )
                    probes = max(FEWEST_PROBES, round(probes * _steer(error)))
                else:
                    found, error = exact(unit, parts.vectors, np.sort(members), k, before), 0.0
            if len(batch) >= STEERING_BATCH:
                self._probes = probes
            if adding:
                with one_core_per_thread() as cores:
                    parts.insert(batch, near[:, 0], cores)
            nearest[done : done + len(batch)].merge(found)
            done += len(batch)
        return nearest

    def _batch(self, rows: Ints, probes: int, threads: int) -> tuple[Floats, Ids]:
        """The vectors and nearest cells of as many of the rows as the cells can take unsplit."""
        parts = self._parts
        size = max(SMALLEST_BATCH, int(GROWTH * len(parts.rows)))
        size = min(size, BATCH_VALUES // parts.vectors.width, BATCH_PROBES // probes, len(rows))
        units, nears, crowds = [], [], np.zeros(len(parts.centroids), np.int64)
        task = parts.nearest_cells(probes)

        def blocks() -> Iterator[Floats]:
            for span in spans(0, size, task.block_rows):
                units.append(parts.vectors.read(rows[span]))
                yield units[-1]

        for near in self._run(task, blocks(), threads=threads):
            nears.append(near)
            np.add.at(crowds, near[:, 0], 1)
            if len(nears) * task.block_rows % CROWD == 0 and crowds.max() >= CROWD:
                break
        return np.concatenate(units[: len(nears)]), np.concatenate(nears)


@dataclass(frozen=True)
class Probe:
    """The task for some cells: (each one's members, and the probes that reach it).

    Probe number p is row p // `probes` of the batch. What it finds goes to one of that row's three
    lists: for the first quarter of its probes, the second quarter, or the last half. `tiers`
    holds them as far as other tasks have got, which spares work and changes no result.
    """

    vectors: UnitRows
    unit: Floats
    before: Ints
    probes: int
    tiers: Neighbours

    def __call__(self, cells: list[tuple[Ints, Ids]]) -> tuple[Ints, Neighbours]:
        torch.init_num_threads()
        ids = [np.sort(members) for members, _ in cells]
        table = torch.from_numpy(self.vectors.read(np.concatenate([*ids, ids[0][:1].repeat(STEP)])))
        blocks = [table[start:] for start in np.cumsum([0, *map(len, ids[:-1])]).tolist()]
        rows, ranks = np.divmod(np.concatenate([probes for _, probes in cells]), self.probes)
        tiers = (ranks >= self.probes // 4).astype(np.int64) + (ranks >= self.probes // 2)
        lists, slots = np.unique(rows * TIERS + tiers, return_inverse=True)
        found = Neighbours.none(len(lists), self.tiers.ids.shape[1])
        floors = self.tiers.cosines[:, -1]
        found.cosines[:] = np.maximum(floors[lists], floors[lists - lists % TIERS])[:, None]
        picked = torch.zeros(BLOCK_ROWS // 2, self.vectors.width)
        buffer = picked.numpy()
        start = 0
        for members, block, (_, probes) in zip(ids, blocks, cells, strict=True):
            for first in range(start, start + len(probes), BLOCK_ROWS // 2):
                some = slice(first, min(first + BLOCK_ROWS // 2, start + len(probes)))
                ends = np.searchsorted(members, self.before[rows[some]])
                if end := int(ends[-1]):
                    count = len(pick_rows(self.unit, rows[some], buffer))
                    scores = products(picked[: padded(count)], block[: padded(end)])
                    found.offer(scores, slots[some], members, ends)
            start += len(probes)
        return lists, found


def _probe(
    task: Probe, near: Ids, members: Ints, cells: Ids, count: int, run: Map
) -> tuple[Neighbours, float]:
    """The batch's neighbours in its `near` cells, and the likely mean error in its gains."""
    tiers = task.tiers
    with one_core_per_thread() as cores:
        parts = _shares(near, members, cells, count, task.vectors.width)
        for lists, found in run(task, parts, threads=cores):
            tiers.merge(found, lists)
    nearest, means = Neighbours.none(len(near), tiers.ids.shape[1]), []
    for tier in range(TIERS):
        nearest.merge(tiers[tier::TIERS])
        means.append(float(nearest.gains().mean(dtype=np.float64)))
    return nearest, _error(means, task.probes) if nearest.ids.min() >= 0 else 1.0


def _error(means: list[float], probes: int) -> float:
    """What is left of an error A·p^-s, given the mean gains after p/4, p/2 and p probes."""
    marks = np.log([probes // 4, probes // 2, probes])
    first, second = np.maximum(-np.diff(means), 1e-9) / np.diff(marks)
    power = max(2 * np.log(first / second) / (marks[2] - marks[0]), SLOWEST_FALL)
    return float((means[1] - means[2]) / np.expm1(power * (marks[2] - marks[1])))


def _shares(
    near: Ids, members: Ints, cells: Ids, count: int, width: int
) -> Iterator[list[tuple[Ints, Ids]]]:
    """The probed cells, cut into tasks of bounded memory and like cost."""
    places, starts = group(cells, count)
    probes, probe_starts = group(np.where(near < 0, count, near).ravel(), count + 1)
    sizes, probed = np.diff(starts), np.diff(probe_starts)[:count].astype(np.int64)
    used = np.flatnonzero(sizes * probed)
    loads = np.cumsum(sizes[used] * (width / TASK_VALUES + probed[used] / TASK_SCORES)).astype(int)
    for start, stop in pairwise([*np.flatnonzero(np.diff(loads, prepend=-1)), len(used)]):
        yield [
            (
                members[places[starts[c] : starts[c + 1]]],
                probes[probe_starts[c] : probe_starts[c + 1]],
            )
            for c in used[start:stop]
        ]


def _steer(error: float) -> float:
    """By how much to change the probes, to bring the error to its aim."""
    factor = float(np.clip((max(error, 0) / ERROR_AIM) ** 0.4, 0.7, 4))
    return max(factor, 1.5) if error > ERROR_LIMIT else factor
