"""The table that users see. Status, reason, caption and label are derived here and nowhere else."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.errors import require
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import Rows, row_numbers, take
from tailwise.tasks import spans

RETIRED = "changed or gone from its source"
SOURCE_MISSING = "its source is missing"
SCAN_ROWS = 2**20


class View:
    """Some rows of a pool. Each column is computed when it is asked for."""

    def __init__(self, pool: Snapshot, rows: Rows = slice(None)) -> None:
        self.pool = pool
        self.rows = row_numbers(rows, pool.rows).ravel()
        self._picker = rows if isinstance(rows, slice) else self.rows

    @cached_property
    def samples(self) -> pa.Table:
        """The rows as the add stage stored them."""
        return take(self.pool.table("samples"), self._picker)

    @cached_property
    def reason(self) -> pa.ChunkedArray:
        return pc.coalesce(self.source_problem, self.picture_problem)

    @property
    def source_problem(self) -> pa.ChunkedArray:
        """The reasons that the add stage knows of, before any picture is opened."""
        retired = pc.if_else(self.retired, RETIRED, None)
        missing = pc.if_else(self.missing, SOURCE_MISSING, None)
        return pc.coalesce(retired, self.samples["problem"], missing)

    @property
    def picture_problem(self) -> pa.ChunkedArray:
        seen = self._reached("pictures")
        return _spread(take(self.pool.table("pictures"), self.rows[seen])["problem"], seen)

    @property
    def missing(self) -> NDArray[np.bool_]:
        return np.isin(self.samples["source"].to_numpy(), self.pool.missing_sources)

    @cached_property
    def retired(self) -> NDArray[np.bool_]:
        return np.isin(self.rows, self.pool.table("retired")["row"].to_numpy())

    @cached_property
    def dropped(self) -> NDArray[np.bool_]:
        return np.asarray(self.reason.is_valid())

    @property
    def status(self) -> pa.Array:
        """A row is pending while the pool's encoder has yet to see it."""
        waiting = ~self._reached("pictures") & ("pictures" in self.pool.manifest.columns)
        return pc.if_else(self.dropped, "dropped", pc.if_else(waiting, "pending", "kept"))

    @property
    def caption(self) -> pa.ChunkedArray:
        captions = self.samples["captions"]
        return pc.list_element(pc.list_slice(captions, 0, 1, return_fixed_size_list=True), 0)

    @property
    def label(self) -> pa.ChunkedArray:
        return self.samples["label"]

    @property
    def label_name(self) -> pa.ChunkedArray:
        classes = self.pool.lookup("classes")
        return classes["name"].take(pc.index_in(self.label, classes["label"].combine_chunks()))

    @property
    def source(self) -> pa.ChunkedArray:
        return self.pool.lookup("sources")["path"].take(self.samples["source"])

    @property
    def cluster(self) -> pa.Array:
        clusters = np.full(len(self.rows), -1, np.int32)
        if (seen := self._reached("cluster")).any():
            clusters[seen] = self.pool.array("cluster")[self.rows[seen]]
        return pa.array(clusters, mask=(clusters < 0) | self.dropped)

    def _reached(self, column: str) -> NDArray[np.bool_]:
        return self.rows < self.pool.column(column).rows


COLUMNS: dict[str, Callable[[View], pa.Array | pa.ChunkedArray]] = {
    "key": lambda view: view.samples["key"],
    "source": lambda view: view.source,
    "occurrence": lambda view: view.samples["occurrence"],
    "caption": lambda view: view.caption,
    "captions": lambda view: view.samples["captions"],
    "original_caption": lambda view: view.caption,
    "label": lambda view: view.label,
    "label_name": lambda view: view.label_name,
    "original_label": lambda view: view.samples["label"],
    "status": lambda view: view.status,
    "reason": lambda view: view.reason,
    "cluster": lambda view: view.cluster,
}


def _spread(values: pa.ChunkedArray, where: NDArray[np.bool_]) -> pa.ChunkedArray:
    """`values` at the true places of `where`, and nulls between."""
    return values.take(pa.array(np.cumsum(where) - 1, mask=~where))


def table(pool: Snapshot, columns: Sequence[str] | None, rows: Rows | None) -> pa.Table:
    names = [columns] if isinstance(columns, str) else list(columns or COLUMNS)
    for name in names:
        require(name in COLUMNS, f"There is no column {name!r}. Choose from: {', '.join(COLUMNS)}.")
    views = [View(pool, rows)] if rows is not None else list(scan(pool)) or [View(pool)]
    return pa.concat_tables(pa.table({n: COLUMNS[n](view) for n in names}) for view in views)


def scan(pool: Snapshot) -> Iterator[View]:
    """The whole pool, a million rows at a time."""
    return (View(pool, span) for span in spans(0, pool.rows, SCAN_ROWS))


def tally(values: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """How often each value occurs, nulls aside."""
    counts = pc.value_counts(values.drop_null()).to_pylist()
    return Counter({count["values"]: count["counts"] for count in counts})
