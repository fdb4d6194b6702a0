"""Which rows of a plan the pool has withdrawn or dropped since the plan was made."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns import inputs
from tailwise.columns.stored import Mask
from tailwise.columns.table import tally
from tailwise.columns.view import scan
from tailwise.store.snapshot import Snapshot

NO_ROWS = np.empty(0, np.int64)


class Drops(NamedTuple):
    """`unmatched` counts the rows that have yet to be compared with the evaluation sets."""

    rows: NDArray[np.int64] = NO_ROWS
    reason: str = ""  # the commonest
    unmatched: int = 0


def withdrawn_rows(pool: Snapshot) -> NDArray[np.int64]:
    return np.concatenate([NO_ROWS, *(view.rows[view.withdrawn] for view in scan(pool))])


def dropped_among(pool: Snapshot, members: Mask) -> Drops:
    """`members` is a mask over the pool's first rows. Withdrawn rows are not counted."""
    rows, reasons, unmatched = [NO_ROWS], Counter[str](), 0
    for view in scan(pool, stop=len(members)):
        own = members[view.rows] & ~view.withdrawn
        unmatched += int(np.sum(own & ~view.dropped & view.unmatched))
        if (dropped := own & view.dropped).any():
            rows.append(view.rows[dropped])
            reasons.update(tally(pc.filter(view.reason, dropped)))
    return Drops(np.concatenate(rows), max(reasons, key=reasons.__getitem__, default=""), unmatched)


def verdicts_key(pool: Snapshot, rows: int) -> int:
    """A cache key for which of the first `rows` rows are dropped. New rows do not change it."""
    by_row = ("picture_problems", "pair_problems", "caption_scores", "matches", "votes")
    return inputs.digest(
        [inputs.version(pool, name).generation for name in (*inputs.KEPT, *by_row)],
        [min(pool.column(name).rows, rows) for name in by_row],
        [inputs.version(pool, name) for name in ("removals", "recaption_scores", "duplicates")],
    )
