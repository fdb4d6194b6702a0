"""The columns that users attach or compute.

Each is stored as a table with the row's `value`, and whether the row is `done`. Its step has the
same name as the stored column.
"""

import pyarrow as pa

from tailwise.columns import inputs
from tailwise.columns.stored import Mask, Stored, Values, mask
from tailwise.errors import require
from tailwise.store.snapshot import Snapshot

PREFIX = "user."


def names(pool: Snapshot) -> list[str]:
    return [step.removeprefix(PREFIX) for step in pool.manifest.steps if step.startswith(PREFIX)]


def is_outdated(pool: Snapshot, name: str) -> bool:
    """Whether something that the column was computed from has been replaced."""
    record = pool.step(PREFIX + name)
    return not record.inputs or inputs.is_stale(pool, record.inputs)


def require_up_to_date(pool: Snapshot, name: str) -> None:
    require(
        not is_outdated(pool, name),
        f"The column {name} was computed from values that have been replaced since. Run "
        "`tailwise.compute` with its step again.",
    )


def read(rows: Stored, name: str) -> Values:
    """An outdated column has no values, until it is computed again."""
    if not rows.pool.column(PREFIX + name).rows:
        return pa.nulls(len(rows.rows), pa.float64())
    values = rows.field(PREFIX + name, "value")
    return pa.nulls(len(values), values.type) if is_outdated(rows.pool, name) else values


def is_done(rows: Stored, name: str) -> Mask:
    if not rows.pool.column(PREFIX + name).rows:
        return rows.reached(PREFIX + name)
    return mask(rows.field(PREFIX + name, "done").fill_null(False))
