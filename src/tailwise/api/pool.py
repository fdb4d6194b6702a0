"""The pool that users hold."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa

from tailwise.api.explanation import explain
from tailwise.columns.table import table
from tailwise.columns.vectors import vectors
from tailwise.options import Option, PathName
from tailwise.store.manifest import Manifest
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import Selection, StackedArray
from tailwise.versions.saved_plan import SavedPlan, open_plan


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

    def _repr_html_(self) -> str:
        from tailwise.api.summary import summarise
        from tailwise.reports.page import templates

        return templates().get_template("summary.html").render(summary=summarise(self))

    def table(
        self, columns: Sequence[str] | None = None, rows: Selection | None = None
    ) -> pa.Table:
        """Row i is pool row i, unless `rows` picks some: a slice, row numbers or a mask."""
        return table(Snapshot.open(self.path), columns, rows)

    def vectors(self, name: str = "image") -> StackedArray:
        """A unit float16 vector for each pool row; zeros where there is none.

        "text" is the final caption and "pair_image" the picture, both by the pair encoder.
        """
        return vectors(Snapshot.open(self.path), name)

    def explain(
        self,
        key: Annotated[
            str, Option("A webdataset key, or a picture's path in its folder.", positional=True)
        ],
        source: Annotated[PathName | None, Option("Its source, where keys repeat.", "PATH")] = None,
    ) -> list[dict[str, Any]]:
        """For each sample with this key: its verdict, scores, neighbours, cluster and rates."""
        return explain(Snapshot.open(self.path), str(key), os.fspath(source) if source else None)

    def plan(self, name: str = "default") -> SavedPlan:
        """The newest version of a plan, or one version, as in "default@3".

        Under its bare name, or as "default@3+", it leaves out what the pool has dropped since.
        """
        return open_plan(Snapshot.open(self.path), name)
