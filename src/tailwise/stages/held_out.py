"""Dropping the rows that are byte-for-byte copies of pictures in a split that was left out."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.sources.held_out import long_stamp
from tailwise.sources.picture_bytes import SourceError, read_ahead, read_pictures
from tailwise.store.checksums import picture_checksum
from tailwise.store.files import write_part
from tailwise.store.manifest import Column, Part
from tailwise.store.schemas import SCHEMAS
from tailwise.store.stored import mask
from tailwise.store.view import View, scan
from tailwise.store.writer import Writer


def drop_copies(writer: Writer) -> None:
    """New rows are compared, and all rows once the held-out pictures have changed."""
    pool, column = writer.now, writer.now.column("held_out_copies")
    made_by = {"held_out": pool.column("samples").files.get("held_out"), "rows": pool.rows}
    if not made_by["held_out"] or made_by == column.made_by:
        return
    start = column.made_by["rows"] if column.made_by.get("held_out") == made_by["held_out"] else 0
    held_out = pool.lookup("held_out")
    stamps = pc.unique(pc.list_flatten(held_out["stamps"]))
    checksums = np.sort(np.asarray(pc.list_flatten(held_out["checksums"])))
    rows = [row for row in pool.table("held_out_copies")["row"].to_pylist() if row < start]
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
    table = pa.table([rows], schema=SCHEMAS["held_out_copies"])
    parts = (Part(*write_part(pool.root, "held_out_copies", table)),) if rows else ()
    writer.commit({"held_out_copies": Column(made_by=made_by, parts=parts)})
