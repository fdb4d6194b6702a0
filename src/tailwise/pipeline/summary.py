"""What a pool holds and what a plan does to it, as plain data."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise.pipeline.pool import Pool
from tailwise.stages import cluster
from tailwise.stages.plan import is_current
from tailwise.store.plans import SavedPlan
from tailwise.store.schemas import MISSING
from tailwise.store.snapshot import Snapshot
from tailwise.store.table import View, scan, tally

LARGEST = 3
MEMBERS_TO_NAME = 200


def summarise(pool: Pool) -> dict[str, Any]:
    now = Snapshot.open(pool.path)
    statuses: Counter[str] = Counter(kept=0, dropped=0, pending=0)
    reasons: Counter[str] = Counter()
    captioned = 0
    for view in scan(now):
        captioned += int(np.sum(~view.dropped & view.caption.is_valid()))
        statuses.update(tally(view.status))
        reasons.update(tally(view.reason))
    sources = now.lookup("sources")
    gone = pc.equal(sources["problem"], MISSING).fill_null(False)
    sources = sources.filter(
        pc.or_(pc.invert(gone), pc.list_value_length(sources["ranges"]).cast("bool"))
    )
    troubled = sources.filter(sources["problem"].is_valid()).select(["path", "problem"])
    return {
        "pool": str(pool.path),
        "rows": now.rows,
        **statuses,
        "reasons": dict(reasons.most_common()),
        "sources": len(sources),
        "source_problems": troubled.to_pylist(),
        "quick_look": now.is_quick_look,
        "captioned": captioned,
        "classes": len(now.lookup("classes")),
        "vectors": _vectors(now),
        "clusters": _clusters(now),
        "plans": {name: _plan(now, SavedPlan(now, name)) for name in now.manifest.plans},
    }


def _vectors(now: Snapshot) -> dict[str, Any] | None:
    column = now.column("image")
    if not column.rows:
        return None
    return {
        "encoder": column.made_by["settings"]["encoder"],
        "revision": column.made_by["revision"],
        "size": column.made_by["identity"]["size"],
        "rows": column.rows,
        "width": now.array("image").shape[1],
    }


def _clusters(now: Snapshot) -> dict[str, Any] | None:
    if not cluster.is_finished(now):
        return None
    column = now.column("cluster")
    count = len(now.file(column.files["centroids"]))
    return {"count": count, "merge": cluster.recorded(now).merge, **column.made_by["fit"]}


def _plan(now: Snapshot, plan: SavedPlan) -> dict[str, Any]:
    by_size = np.argsort(-plan.sizes, kind="stable")[: np.count_nonzero(plan.sizes)]
    drawable = len(plan.strata.members)

    def share(strata: np.ndarray[Any, Any]) -> dict[str, Any]:
        return {
            "strata": len(strata),
            "samples": int(plan.sizes[strata].sum()),
            "pool_share": plan.sizes[strata].sum() / drawable,
            "epoch_share": plan.quotas[strata].sum() / plan.epoch_length,
        }

    return {
        "version": plan.version,
        "settings": asdict(plan.settings),
        "current": is_current(now, plan),
        "epoch_length": plan.epoch_length,
        "samples": drawable,
        "strata": len(by_size),
        "target": "label" if _only_labels(plan) else "caption",
        "largest": [
            {"stratum": int(stratum), "about": _about(plan, stratum), **share(stratum[None])}
            for stratum in by_size[:LARGEST]
        ],
        "smallest_half": share(by_size[(len(by_size) + 1) // 2 :]),
    }


def _only_labels(plan: SavedPlan) -> bool:
    return bool(plan.facts["without_caption"] and not plan.facts["without_label"])


def _about(plan: SavedPlan, stratum: np.int64) -> str:
    """The commonest class and caption among some members; without captions, the name of one."""
    start, size = plan.strata.starts[stratum], plan.sizes[stratum]
    view = View(
        plan.pinned, plan.strata.members[start : start + size : 1 + size // MEMBERS_TO_NAME]
    )
    label, caption = (
        max(counts, key=counts.__getitem__, default="")
        for counts in (tally(view.label_name), tally(view.caption))
    )
    example = caption or str(view.samples["key"][len(view.rows) // 2]).rpartition("/")[2]
    return example if not label or (caption and label.isdecimal()) else f"{label}: {example}"
