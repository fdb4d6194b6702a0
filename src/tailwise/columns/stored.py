"""The stored values of some rows, whichever of them each step has reached."""

from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.schemas import stored_table
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import Selection, row_numbers, take

Mask = NDArray[np.bool_]
Values: TypeAlias = pa.Array | pa.ChunkedArray


class Stored:
    def __init__(self, pool: Snapshot, rows: Selection = slice(None)) -> None:
        self.pool = pool
        self.rows = row_numbers(rows, pool.rows).ravel()
        self.selection = rows if isinstance(rows, slice) else self.rows

    @cached_property
    def samples(self) -> pa.Table:
        """The rows as `add` stored them."""
        return take(self.pool.samples, self.selection)

    def reached(self, column: str) -> Mask:
        return self.rows < self.pool.column(column).rows

    def field(self, column: str, name: str, places: NDArray[np.int64] | None = None) -> Values:
        """A field of a table, at these rows or at other `places`. Null where there is none."""
        table = stored_table(self.pool, column).select([name])
        if (
            places is None
            and isinstance(self.selection, slice)
            and self.selection.step in (None, 1)
        ):
            start = int(self.rows[0]) if len(self.rows) else 0
            values = table[name][start : start + len(self.rows)]
            return pa.chunked_array(
                [*values.chunks, pa.nulls(len(self.rows) - len(values), values.type)]
            )
        places = self.rows if places is None else places
        held = (places >= 0) & (places < len(table))
        some = places[held]
        in_a_run = len(some) and np.all(np.diff(some) == 1)  # as a scan's arrivals mostly are
        values = take(table, slice(some[0], some[-1] + 1) if in_a_run else some)[name]
        return values if held.all() else values.take(pa.array(np.cumsum(held) - 1, mask=~held))

    def numbers(self, column: str) -> NDArray[np.int64]:
        """A column of whole numbers, with -1 where it has none."""
        numbers = np.full(len(self.rows), -1)
        if (seen := self.reached(column)).any():
            numbers[seen] = self.pool.array(column)[self.rows[seen]]
        return numbers

    @cached_property
    def recaption_place(self) -> NDArray[np.int64]:
        return self.numbers("recaption_places")

    @cached_property
    def arrival(self) -> NDArray[np.int64]:
        """How many samples had been accepted before this one; -1 until it is scored."""
        return self.numbers("arrivals")


def first(lists: Values) -> Values:
    return pc.list_element(pc.list_slice(lists, 0, 1, return_fixed_size_list=True), 0)


def floats(values: Values) -> NDArray[np.float32]:
    """With NaN for null."""
    return np.asarray(values, np.float32)


def mask(values: Values | Mask) -> Mask:
    return np.asarray(values, bool)
