"""The pool that users hold."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from tailwise.errors import require
from tailwise.store.manifest import Manifest
from tailwise.store.plans import SavedPlan
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import Rows, StackedArray
from tailwise.store.table import table

VECTOR_COLUMNS = ("image",)


class Pool:
    """Reads a pool. Each call sees its newest commit, also while another process writes to it."""

    def __init__(self, path: str | os.PathLike[str] = "pool") -> None:
        Manifest.read(Path(path).expanduser())
        self.path = Path(path).expanduser().absolute()

    def __fspath__(self) -> str:
        return str(self.path)

    def __len__(self) -> int:
        return Snapshot.open(self.path).rows

    def __repr__(self) -> str:
        return f"Pool({str(self.path)!r}, {len(self):,} rows)"

    def table(self, columns: Sequence[str] | None = None, rows: Rows | None = None) -> pa.Table:
        """Row i is pool row i, unless `rows` picks some: a slice, row numbers or a mask."""
        return table(Snapshot.open(self.path), columns, rows)

    def vectors(self, name: str = "image") -> StackedArray:
        """A unit float16 vector for each pool row; zeros where a picture was not embedded."""
        pool = Snapshot.open(self.path)
        require(name in VECTOR_COLUMNS, f"There are no vectors named {name!r}, only 'image'.")
        require(pool.column(name).rows, f"{self.path} has no vectors. Run `tailwise embed` first.")
        return pool.array(name).padded(pool.rows)

    def plan(self, name: str = "default") -> SavedPlan:
        """The newest version of a plan, or one version, as in "default@3"."""
        return SavedPlan(Snapshot.open(self.path), name)
