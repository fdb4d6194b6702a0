"""InfoGrowth's gain: how far each row lies from the rows that came before it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from tailwise.devices import one_core_per_thread, pick_device
from tailwise.errors import notice
from tailwise.tasks import local_map, spans
from tailwise.vectors import gpu_search
from tailwise.vectors.cell_index import CellIndex
from tailwise.vectors.hnsw_index import HnswIndex
from tailwise.vectors.kernels import Floats, Ints, match_originals
from tailwise.vectors.nearest import Neighbours
from tailwise.vectors.rows import Matrix, UnitRows
from tailwise.vectors.settings import Compute, GainSettings, IndexName

PART_ROWS = 2**20
CHECK_ROWS = 2**13
DENSE_UP_TO = 2**25  # the cost of exact search grows with the square


class Index(Protocol):
    """A growing set of rows of a matrix."""

    def add(self, rows: Ints, k: int) -> Neighbours:
        """Take in these ascending rows, and give each one's k nearest earlier rows."""

    def insert(self, rows: Ints) -> None:
        """Take in rows whose neighbours are known already."""

    def follow(self, vectors: UnitRows) -> None:
        """Read from this longer copy of the matrix from now on."""

    def state(self) -> dict[str, NDArray[Any]]: ...


def open_index(
    name: str, vectors: UnitRows, state: Mapping[str, NDArray[Any]], compute: Compute, size: int
) -> Index:
    """For a set that will come to `size` rows. A GPU needs no cells, up to a point."""
    if name == "hnsw":
        return HnswIndex(vectors, state)
    if "cells" in state:
        return CellIndex(vectors, state, compute.run)
    rows, chosen = state.get("rows", np.empty(0, np.int64)), pick_device(compute.device)
    if gpu_search.is_gpu(chosen) and size <= DENSE_UP_TO:
        return gpu_search.DenseIndex(vectors, rows, chosen)
    index = CellIndex(vectors, {}, compute.run)
    index.insert(rows)
    return index


def information_gain(
    vectors: Matrix,
    k: int = GainSettings.neighbours,
    *,
    index: IndexName = GainSettings.index,
    device: str | None = None,
) -> Floats:
    """For each row of (N, d), the mean cosine distance to its k nearest earlier rows.

    With fewer than k earlier rows, those there are count, and the first row's gain is 1. A row
    with a NaN, an infinity or only zeros gets 0, and is no row's neighbour.
    """
    GainSettings(neighbours=k, index=index)
    gains = np.zeros(len(vectors), np.float32)
    if not len(gains):
        return gains
    rows = UnitRows.of(vectors)
    parts, threads = spans(0, len(rows), CHECK_ROWS), torch.get_num_threads()
    with one_core_per_thread():
        usable = np.hstack([*local_map(lambda s: rows.read(s).any(1), parts, threads=threads)])
    if not usable.all():
        notice(f"{rows.faults(np.flatnonzero(~usable))}. Their gain is 0.")
    search = open_index(index, rows, {}, Compute(device=device), len(rows))
    for span in spans(0, len(rows), PART_ROWS):
        some = span.start + np.flatnonzero(usable[span])
        gains[some] = search.add(some, k).gains()
    return gains


def entropy_gains(labels: NDArray[np.integer], votes: NDArray[np.integer]) -> Floats:
    """1 - p, where p is the share of a row's `votes` (N, k) that go to its label (N,).

    -1 is no vote, and a row with none gets 1.
    """
    agreed = np.sum(votes == labels[:, None], 1) / np.maximum(np.sum(votes >= 0, 1), 1)
    return np.asarray(1 - agreed, np.float32)


def find_originals(
    vectors: UnitRows,
    rows: Ints,
    found: Neighbours,
    threshold: float,
    known: Callable[[Ints], Ints],
) -> Ints:
    """For each of the ascending `rows`, the earlier row that it is a duplicate of, or -1.

    An original is no duplicate itself, so a chain of small steps does not collapse into one row.
    `known` gives the originals of rows that were matched before these.
    """
    originals = np.full(len(rows), -1)
    suspects = np.flatnonzero(found.cosines[:, 0] >= threshold)
    for span in spans(0, len(suspects), CHECK_ROWS // found.ids.shape[1]):
        some = suspects[span]
        near = np.where(found.cosines[some] >= threshold, found.ids[some], -1)
        met = np.unique(near[near >= 0])
        places = np.searchsorted(rows, met).clip(max=len(rows) - 1)
        ours = rows[places] == met
        theirs = originals[places]
        theirs[~ours] = known(met[~ours])

        # The kernel works on places in one small table of all the rows involved; -1 is place 0.
        involved = np.unique(np.concatenate([[-1], rows[some], met, theirs]))
        own, near, met, theirs = (
            np.searchsorted(involved, ids) - 1 for ids in (rows[some], near, met, theirs)
        )
        pointers = np.full(len(involved) - 1, -1)
        pointers[met] = theirs
        match_originals(vectors.read(involved[1:]), own, near, pointers, threshold)
        originals[some] = involved[pointers[own] + 1]
    return originals
