"""What each stretch of arrivals and each source has brought that was new."""

from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise.columns.gains import gain
from tailwise.columns.table import tally
from tailwise.columns.view import View, scan
from tailwise.reports.groups import Groups
from tailwise.reports.pictures import Pictures, shortened
from tailwise.store.snapshot import Snapshot

POINTS, FEWEST_IN_POINT, EXAMPLES, ENDS = 60, 25, 8, 10


def growth(pool: Snapshot, pictures: Pictures) -> dict[str, Any] | None:
    total, paths = pool.column("gains").rows, pool.lookup("sources")["path"].to_pylist()
    points = np.clip(total // FEWEST_IN_POINT, 2, POINTS)
    by_stretch, by_source = np.zeros((4, points)), np.zeros((2, len(paths)))
    rows, gains = np.empty(0, np.int64), np.empty(0, np.float32)  # the lowest and the highest
    for view in scan(pool):
        corrected, raw = (gain(view, "distance", raw=raw) for raw in (False, True))
        scored = ~np.isnan(corrected) & ~view.dropped
        arrivals, corrected = view.arrival[scored], corrected[scored]
        stretches, sources = arrivals * points // max(total, 1), np.asarray(view.samples["source"])
        by_stretch += [
            np.bincount(stretches, own, points) for own in (None, arrivals, corrected, raw[scored])
        ]
        by_source += [np.bincount(sources[scored], own, len(paths)) for own in (None, corrected)]
        rows, gains = np.append(rows, view.rows[scored]), np.append(gains, corrected)
        rows, gains = rows[order := ends(np.argsort(gains, kind="stable"))], gains[order]
    if len(rows) < 2:
        return None
    filled = by_stretch[:, by_stretch[0] > 0]
    arrivals, corrected, raw = filled[1:] / filled[0]
    counts, means = by_source[0], by_source[1] / by_source[0].clip(1)
    held = np.flatnonzero(counts)
    ranked = [
        {
            "name": "/".join(PurePath(paths[n]).parts[-2:]),
            "samples": int(counts[n]),
            "gain": means[n],
        }
        for n in ends(held[np.argsort(-means[held], kind="stable")])
    ]
    extremes = {"highest": slice(None, -EXAMPLES - 1, -1), "lowest": slice(EXAMPLES)}
    return {
        "arrivals": arrivals.astype(int).tolist(),
        "corrected": corrected.round(4).tolist(),
        "raw": raw.round(4).tolist(),
        "sources": ranked if len(held) > 1 else [],
        "source_count": len(held),
        **{
            n: pictures.cards(View(pool, rows[i]), gain=gains[i].tolist())
            for n, i in extremes.items()
        },
    }


def classes(pool: Snapshot, groups: Groups) -> dict[str, Any]:
    """The largest and the smallest: as they came, in the plan, and in an epoch."""
    shown = ends(np.arange(len(groups.sizes)))
    labels = groups.numbers[shown]
    came = tally(pool.samples["label"])
    names = shortened(View(pool, []).name_of(pa.array(labels, pa.int32())))
    columns = (
        names,
        [came[label] for label in labels.tolist()],
        groups.sizes[shown].tolist(),
        groups.draws[shown].tolist(),
    )
    return {"count": len(groups.sizes), "rows": list(zip(*columns, strict=True))}


def ends(ranked: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return ranked if len(ranked) <= 2 * ENDS else np.append(ranked[:ENDS], ranked[-ENDS:])
