"""Lists of rows and masks over them, which may be too long for memory."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tailwise import mapped
from tailwise.columns.stored import Mask
from tailwise.columns.view import View, scan
from tailwise.store.files import write_array
from tailwise.store.snapshot import Snapshot


def rows_where(pool: Snapshot, pick: Callable[[View], Mask], start: int = 0) -> NDArray[np.int64]:
    """For the pool's writer. A long list gets a file, for workers to map and the sweep to clear."""
    picked = (view.rows[pick(view)] for view in scan(pool, start))
    rows = mapped.gathered(picked, max(pool.rows - start, 0), np.int64)
    if rows.nbytes <= mapped.IN_MEMORY_BYTES:
        return rows
    return mapped.map_array(pool.root / write_array(pool.root, "rows", rows))


def mask_where(pool: Snapshot, pick: Callable[[View], Mask]) -> Mask:
    return mapped.gathered(map(pick, scan(pool)), pool.rows, bool)
