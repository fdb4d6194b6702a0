"""Telling which pool rows a table means, by its column uid, key or row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from tailwise import mapped
from tailwise.columns import uids
from tailwise.columns.stored import Values
from tailwise.columns.table import table
from tailwise.errors import require
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import spans

NAMING_COLUMNS = ("uid", "key", "row")


@dataclass(frozen=True)
class Naming:
    """`entries` are values of the column `name`. `sources` tells equal keys apart."""

    pool: Snapshot
    name: str
    entries: Values
    sources: Values | None = None

    @cached_property
    def theirs(self) -> Values:
        """The entries, in the form that `ours` gives the pool's rows."""
        if self.name == "uid":
            return uids.parsed(self.entries)
        entries = self.entries.cast(pa.int64() if self.name == "row" else pa.string())
        if not self._is_by_source:
            return entries
        return pc.binary_join_element_wise(self._source_paths(), entries, "\0")

    def ours(self) -> Iterator[tuple[slice, Values]]:
        """Each lookup hashes the entries anew, so a block of rows is no shorter than they are."""
        pool = self.pool
        for span in spans(0, pool.rows, max(mapped.BLOCK_VALUES, len(self.entries))):
            if self.name == "uid":
                yield span, uids.of_rows(pool, span)
            elif self._is_by_source:
                columns = table(pool, ["source", "key"], span).columns
                yield span, pc.binary_join_element_wise(*columns, "\0")
            else:
                yield span, table(pool, self.name, span)[self.name]

    @property
    def _is_by_source(self) -> bool:
        return self.name == "key" and self.sources is not None

    def _source_paths(self) -> Values:
        """The pool's path for each source that is named by its path, or by the end of it."""
        assert self.sources is not None
        ends: dict[str, str | None] = {}
        for path in self.pool.lookup("sources")["path"].to_pylist():
            for start in [0, *(slash.end() for slash in re.finditer("/", path))]:
                ends[path[start:]] = None if path[start:] in ends else path
        names = pc.unique(self.sources).cast(pa.string())
        paths = pa.array([ends.get(name) for name in names.to_pylist()], pa.string())
        require(paths.null_count < len(paths), f"its source {names[0]} names none of the pool's")
        return paths.take(pc.index_in(self.sources.cast(pa.string()), names))
