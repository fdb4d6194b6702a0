"""The pictures that a pool repeats most."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from tailwise.columns.schemas import stored_table
from tailwise.columns.stored import Mask
from tailwise.columns.view import View, scan
from tailwise.mapped import blocks, gathered, scratch
from tailwise.store.snapshot import Snapshot
from tailwise.vectors.ranking import commonest

Ints = NDArray[np.int64]


def largest_groups(
    pool: Snapshot, counted: Callable[[View], Mask], groups: int, members: int
) -> list[tuple[int, int, Ints]]:
    """For each: its original, the number of its duplicates that are `counted`, and some, evenly."""
    sizes = scratch(pool.rows, np.uint32)

    def pairs() -> Iterator[Ints]:
        for view in scan(pool):
            repeats = View(pool, view.rows[np.asarray(view.duplicate_of.is_valid())])
            found = np.c_[repeats.rows, np.asarray(repeats.duplicate_of, np.int64)][
                counted(repeats)
            ]
            np.add.at(sizes, found[:, 1], 1)
            yield found.ravel()

    gains = stored_table(pool, "gains")
    every = gathered(pairs(), 2 * (len(gains) - gains["original"].null_count), np.int64)
    originals = commonest(sizes, groups).tolist()
    shown, passed = {o: list[int]() for o in originals}, dict.fromkeys(originals, 0)
    for span in blocks(len(every)):
        rows, own = every[span].reshape(-1, 2).T
        rows, own = rows[wanted := np.isin(own, originals)], own[wanted]
        for original in originals:
            some, size = rows[own == original], int(sizes[original])
            picks = np.unique(np.arange(members) * size // members) - passed[original]
            shown[original] += some[picks[(picks >= 0) & (picks < len(some))]].tolist()
            passed[original] += len(some)
    return [(o, int(sizes[o]), np.array(shown[o], np.int64)) for o in originals]
