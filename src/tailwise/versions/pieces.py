"""Cutting a plan's rows into pieces: runs whose pictures one read can fetch."""

from dataclasses import replace

import numpy as np

from tailwise.columns.view import scan
from tailwise.mapped import blocks, scratch
from tailwise.plans.epoch import Strata
from tailwise.store.snapshot import Snapshot

PIECE_BYTES = 2**21
LOOSE_ROWS = 64  # for pictures that have a file each, or none


def with_pieces(strata: Strata, pool: Snapshot) -> Strata:
    count = len(strata.members)
    places = scratch(pool.rows, np.uint32 if count < 2**32 else np.int64)
    for span in blocks(count):
        places[strata.members[span]] = np.arange(span.start, span.stop) + 1
    pieces = []
    for view in scan(pool):
        if not len(drawn := np.flatnonzero(places[view.rows])):
            continue
        sources, offsets, lengths, packed = (
            np.asarray(values)[drawn]
            for values in (
                *view.samples.select(["source", "offset", "length"]).columns,
                view.samples["file"].is_null(),
            )
        )
        packed &= lengths > 0
        runs = np.where(packed, offsets // PIECE_BYTES, -1 - drawn // LOOSE_ROWS)
        (firsts,) = np.nonzero(np.append(True, np.diff(runs) | np.diff(sources)))
        starts = np.minimum.reduceat(offsets * packed, firsts)
        stops = np.maximum.reduceat((offsets + lengths) * packed, firsts)
        pieces.append(np.stack([view.rows[drawn[firsts]], starts, stops]))
    return replace(strata, places=places, pieces=np.hstack(pieces))
