"""What a pool holds and what a plan does to it, as plain data."""

import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise.mapped import spilling
from tailwise.pipeline.duplicates import summarise_duplicates
from tailwise.plans.levels import CLUSTER_LEVELS
from tailwise.plans.plan import BY_GAIN_ALONE
from tailwise.plans.settings import SELECTIONS
from tailwise.stages import clean, cluster, embed, score
from tailwise.stages.ledger import roles
from tailwise.stages.plan import is_current
from tailwise.store.gains import KINDS
from tailwise.store.plans import SavedPlan, newest_plans
from tailwise.store.schemas import MISSING
from tailwise.store.snapshot import EXCLUDED_FOLDER, Snapshot
from tailwise.store.table import tally
from tailwise.store.view import View, scan

LARGEST = 3
MEMBERS_TO_NAME = 200


@spilling()
def summarise(pool: os.PathLike[str] | Snapshot) -> dict[str, Any]:
    now = pool if isinstance(pool, Snapshot) else Snapshot.open(Path(pool))
    statuses: Counter[str] = Counter(kept=0, dropped=0, pending=0)
    reasons: dict[str, Counter[str]] = {status: Counter() for status in statuses}
    captioned = 0
    for view in scan(now):
        captioned += int(np.sum(~view.dropped & view.has_caption))
        status, reason = view.status, view.reason
        statuses.update(tally(status))
        for name, counts in reasons.items():
            counts.update(tally(reason.filter(pc.equal(status, name))))
    sources = now.lookup("sources")
    gone = pc.equal(sources["problem"], MISSING).fill_null(False)
    sources = sources.filter(
        pc.or_(pc.invert(gone), pc.list_value_length(sources["ranges"]).cast("bool"))
    )
    troubled = sources.filter(sources["problem"].is_valid()).select(["path", "problem"])
    plans, plan_problems = newest_plans(now)
    return {
        "pool": str(now.root),
        "rows": now.rows,
        **statuses,
        "reasons": dict(reasons["dropped"].most_common()),
        "changes": dict(reasons["kept"].most_common()),
        "waiting": dict(reasons["pending"].most_common()),
        "sources": len(sources),
        "source_problems": troubled.to_pylist(),
        "read": roles(now),
        "quick_look": now.is_quick_look,
        "captioned": captioned,
        "classes": len(now.lookup("classes")),
        "vectors": _vectors(now),
        "cleaning": _cleaning(now),
        "gains": _gains(now),
        "excluded": _excluded(now),
        "clusters": _clusters(now),
        "plans": {name: _plan(now, plan) for name, plan in plans.items()},
        "plan_problems": plan_problems,
    }


def _vectors(now: Snapshot) -> dict[str, Any] | None:
    column = now.column("image")
    if not column.rows:
        return None
    return {
        "embeddings": (settings := embed.recorded(now)).embeddings,
        "encoder": None if settings.embeddings else settings.encoder,
        "revision": column.made_by["revision"],
        "size": column.made_by["identity"].get("size"),
        "rows": column.rows,
        "width": now.file(column.parts[0].file).shape[1],
        "pair_encoder": embed.recorded_pair(now),
    }


def _cleaning(now: Snapshot) -> dict[str, Any] | None:
    if not now.cleaning:
        return None
    derived = now.column("clean").made_by["derived"]
    return asdict(clean.recorded(now)) | {
        "delta": now.delta,
        "derived_from": derived and derived["pairs"],
        "captions": bool(now.column("fits").made_by),
        "labels": bool(now.column("votes").files),
    }


def _gains(now: Snapshot) -> dict[str, Any] | None:
    if not len(gains := now.table("gains")):
        return None
    return {
        **asdict(score.recorded(now)),
        "scored": len(gains),
        "current": score.is_finished(now),
        "means": {kind: pc.mean(gains[kind]).as_py() for kind in KINDS},
        "repeats": summarise_duplicates(now),
    }


def _excluded(now: Snapshot) -> dict[str, Any] | None:
    if not now.column("matches").made_by:
        return None
    sets = Snapshot.open(now.root / EXCLUDED_FOLDER)
    return {"sources": sets.lookup("sources")["path"].to_pylist(), "pictures": sets.rows}


def _clusters(now: Snapshot) -> dict[str, Any] | None:
    if not cluster.is_finished(now):
        return None
    column = now.column("cluster")
    count = len(now.file(column.files["centroids"]))
    settings = cluster.recorded(now)
    return {
        **column.made_by["fit"],
        "count": count,
        "merge": settings.merge,
        "text_weight": settings.text_weight,
        "joined": column.made_by["joined"],
        "refit_due": cluster.is_refit_due(now),
    }


def _plan(now: Snapshot, plan: SavedPlan) -> dict[str, Any]:
    sizes, quotas, drawable = plan.sizes, plan.quotas, len(plan.strata.members)
    if plan.settings.method == "combined":  # shown by cluster, not by level
        sizes, quotas = (values.reshape(-1, CLUSTER_LEVELS).sum(1) for values in (sizes, quotas))
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    starts = np.cumsum(sizes) - sizes

    def share(strata: np.ndarray[Any, Any]) -> dict[str, Any]:
        return {
            "strata": len(strata),
            "samples": int(sizes[strata].sum()),
            "pool_share": sizes[strata].sum() / drawable,
            "epoch_share": quotas[strata].sum() / quotas.sum(),
        }

    described = {
        "version": plan.version,
        "settings": asdict(plan.settings),
        "current": is_current(now, plan),
        "epoch_length": plan.epoch_length,
        "epoch_lengths": plan.epoch_lengths,
        "samples": drawable,
        "filtered": plan.facts.get("filtered", 0),
        "strata": len(by_size),
        "has_pictures": not plan.facts.get("without_picture"),
        "target": "label" if _only_labels(plan) else "caption",
    }
    if plan.settings.method in BY_GAIN_ALONE:
        return described | {"quarters": _quarters(plan)}
    if plan.settings.method in SELECTIONS:
        return described
    return described | {
        "largest": [
            {"stratum": int(s), "about": _about(plan, starts[s], sizes[s]), **share(s[None])}
            for s in by_size[:LARGEST]
        ],
        "smallest_half": share(by_size[(len(by_size) + 1) // 2 :]),
    }


def _quarters(plan: SavedPlan) -> list[list[float]]:
    """For each phase, the share of an epoch that goes to each quarter, from the highest gain."""
    ends, marks = np.append(0, np.cumsum(plan.sizes)), np.linspace(0, plan.sizes.sum(), 5)
    drawn = (np.append(0, np.cumsum(quotas)) / quotas.sum() for quotas in plan.strata.phases)
    return [np.diff(np.interp(marks, ends, shares)).tolist() for shares in drawn]


def _only_labels(plan: SavedPlan) -> bool:
    return bool(plan.facts["without_caption"] and not plan.facts["without_label"])


def _about(plan: SavedPlan, start: int, size: int) -> str:
    """The commonest class and caption among some members; without captions, the name of one."""
    view = View(
        plan.pinned, plan.strata.members[start : start + size : 1 + size // MEMBERS_TO_NAME]
    )
    label, caption = (
        max(counts, key=counts.__getitem__, default="")
        for counts in (tally(view.name_of(view.label)), tally(view.caption))
    )
    example = caption or str(view.samples["key"][len(view.rows) // 2]).rpartition("/")[2]
    return example if not label or (caption and label.isdecimal()) else f"{label}: {example}"
