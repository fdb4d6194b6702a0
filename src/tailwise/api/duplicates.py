"""Counting duplicates, and telling placeholder pictures among them."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise.columns.duplicates import largest_groups
from tailwise.columns.schemas import stored_table
from tailwise.columns.stored import Mask, first, floats
from tailwise.columns.view import View
from tailwise.mapped import scratch
from tailwise.store.snapshot import Snapshot

SAME_PICTURE = 0.99
FEWEST_CAPTIONS = 10
GROUPS_TO_READ, MEMBERS_TO_READ, SHOWN = 100, 1000, 5


def _same_picture(view: View) -> Mask:
    return floats(first(view.field("gains", "cosines", view.arrival))) >= SAME_PICTURE


def summarise_duplicates(pool: Snapshot) -> dict[str, Any]:
    """A placeholder is one picture that came with many different captions."""
    gains = stored_table(pool, "gains")
    if not (count := len(gains) - gains["original"].null_count):
        return {"count": 0, "originals": 0, "placeholders": []}
    repeated = scratch(pool.rows, bool)
    for originals in gains["original"].chunks:
        repeated[np.asarray(originals.drop_null())] = True
    placeholders = []
    for original, size, copies in largest_groups(
        pool, _same_picture, GROUPS_TO_READ, MEMBERS_TO_READ
    ):
        if size + 1 < FEWEST_CAPTIONS:
            break
        members = View(pool, np.append(original, copies))
        captions = pc.count_distinct(first(members.samples["captions"])).as_py()
        if captions >= max(FEWEST_CAPTIONS, len(members.rows) / 4):
            about = {"key": members.samples["key"][0].as_py(), "source": members.source[0].as_py()}
            placeholders.append(about | {"row": original, "samples": size + 1})
    return {
        "count": count,
        "originals": int(np.count_nonzero(repeated)),
        "placeholders": placeholders[:SHOWN],
    }
