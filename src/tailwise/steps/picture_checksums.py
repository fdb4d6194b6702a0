"""Checksums for the pictures that lie in the pool's own files.

A withdrawal overwrites pictures in those files, and a Stream appends to them. So each picture has
a checksum, and not each file.
"""

from contextlib import suppress

import numpy as np

from tailwise.columns.view import View
from tailwise.sources.picture_bytes import SourceError, read_pictures
from tailwise.store.checksums import picture_checksum
from tailwise.store.files import STREAM, UNPACKED
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import spans

COLUMN = "picture_checksums"
ROWS_AT_ONCE = 2**16


def with_checksums(writer: Writer, pool: Snapshot) -> dict[str, Column]:
    """The column to commit with `pool`, if that has new pictures of its own."""
    done, rows, checksums = pool.column(COLUMN).rows, [], []
    for source in pool.lookup("sources").select(["kind", "root", "ranges"]).to_pylist():
        if source["kind"] != STREAM and not (source["root"] or "").startswith(f"{UNPACKED}/"):
            continue
        for start, stop in source["ranges"]:
            for span in spans(max(start, done), stop, ROWS_AT_ONCE):
                rows.append(np.arange(span.start, span.stop))
                checksums.append(_checksums(View(pool, span)))
    if not rows:
        return {}
    order = np.argsort(all_rows := np.concatenate(rows))
    return {COLUMN: writer.filled(COLUMN, all_rows[order], np.concatenate(checksums)[order])}


def _checksums(view: View) -> np.ndarray:
    checksums = np.full(len(view.rows), -1)
    for place, picture in enumerate(read_pictures(view)):
        if picture.is_there:
            with suppress(SourceError):
                checksums[place] = picture_checksum(picture())
    return checksums
