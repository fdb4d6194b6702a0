"""Dropping the rows that are byte-for-byte copies of pictures in a split that was left out."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tailwise import graph
from tailwise.columns.schemas import table_of
from tailwise.columns.stored import mask
from tailwise.columns.view import View, scan
from tailwise.graph import KEEP, Step
from tailwise.sources.held_out import long_stamp
from tailwise.sources.picture_bytes import SourceError, read_ahead, read_pictures
from tailwise.store.checksums import picture_checksum
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer


@dataclass(frozen=True, kw_only=True)
class Compared:
    rows: int = 0


class DropHeldOutCopies(Step):
    name = "held_out_copies"
    reads = ("samples", "held_out")
    writes = {"held_out_copies": KEEP}

    def update(self, writer: Writer) -> None:
        pool = writer.now
        rows = _copies(pool, pool.state(self.name, Compared).rows)
        graph.record_state(writer, self.name, Compared(rows=pool.rows))
        if rows:
            writer.commit({self.name: writer.appended(self.name, table_of(self.name, rows))})


def _copies(pool: Snapshot, start: int) -> list[int]:
    """Among the rows from `start` on."""
    if not len(held_out := pool.lookup("held_out")):
        return []
    stamps = pc.unique(pc.list_flatten(held_out["stamps"]))
    checksums = np.sort(np.asarray(pc.list_flatten(held_out["checksums"])))
    rows = []
    for view in scan(pool, start):
        own = long_stamp(np.asarray(view.samples["length"]), np.asarray(view.samples["stamp"]))
        is_sound = mask(view.samples["problem"].is_null()) & ~view.retired
        suspects = view.rows[mask(pc.is_in(own, stamps)) & is_sound]
        pictures = read_ahead(read_pictures(View(pool, suspects)))
        for row, picture in zip(suspects.tolist(), pictures, strict=True):
            is_copy = True  # one that cannot be read now must not come in with its source
            with suppress(SourceError):
                found = picture_checksum(picture())
                is_copy = checksums[np.searchsorted(checksums[:-1], found)] == found
            if is_copy:
                rows.append(row)
    return rows
