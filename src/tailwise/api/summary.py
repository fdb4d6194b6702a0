"""What a pool holds and what a plan does to it, as plain data."""

import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise import graph
from tailwise.api.duplicates import summarise_duplicates
from tailwise.columns import user
from tailwise.columns.gains import KINDS
from tailwise.columns.rules import DerivedDelta, EncoderState, Rules
from tailwise.columns.schemas import stored_table
from tailwise.columns.table import tally
from tailwise.columns.view import View, scan
from tailwise.mapped import spilling
from tailwise.methods.method import GROUP_NOUNS, Method
from tailwise.methods.table import method_named
from tailwise.models.settings import EmbedSettings, PairSettings
from tailwise.plans.settings import PlanSettings
from tailwise.steps import clean
from tailwise.steps.cluster import ClusterState
from tailwise.steps.ledger import roles
from tailwise.store.files import EXCLUDED_FOLDER
from tailwise.store.schemas import MISSING
from tailwise.store.snapshot import Snapshot
from tailwise.vectors.settings import ClusterSettings, GainSettings
from tailwise.versions.saved_plan import SavedPlan, newest_plans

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
        "own_columns": {name: _own_column(now, name) for name in user.names(now)},
        "plans": {name: _plan(now, plan) for name, plan in plans.items()},
        "plan_problems": plan_problems,
    }


def _vectors(now: Snapshot) -> dict[str, Any] | None:
    if not (column := now.column("image_vectors")).rows:
        return None
    settings, state = now.settings("embed", EmbedSettings), now.state("embed", EncoderState)
    return {
        "embeddings": settings.embeddings,
        "encoder": None if settings.embeddings else settings.encoder,
        "revision": state.revision,
        "size": state.identity.get("size"),
        "rows": column.rows,
        "width": now.file(column.parts[0].file).shape[1],
        "pair_encoder": now.settings("pair_encoder", PairSettings).pair_encoder,
    }


def _cleaning(now: Snapshot) -> dict[str, Any] | None:
    if not (rules := Rules.of(now)).cleaning:
        return None
    return asdict(clean.recorded_settings(now)) | {
        "delta": rules.delta,
        "derived_from": now.state("derive_delta", DerivedDelta).pairs or None,
        "captions": rules.scores_captions,
        "labels": bool(now.column("votes").files),
    }


def _gains(now: Snapshot) -> dict[str, Any] | None:
    if not len(gains := stored_table(now, "gains")):
        return None
    return {
        **asdict(now.settings("gain", GainSettings)),
        "scored": len(gains),
        "current": graph.is_current(now, "gain"),
        "means": {kind: pc.mean(gains[kind]).as_py() for kind in KINDS},
        "repeats": summarise_duplicates(now),
    }


def _excluded(now: Snapshot) -> dict[str, Any] | None:
    if not Rules.of(now).excluding:
        return None
    sets = Snapshot.open(now.root / EXCLUDED_FOLDER)
    return {"sources": sets.lookup("sources")["path"].to_pylist(), "pictures": sets.rows}


def _clusters(now: Snapshot) -> dict[str, Any] | None:
    if not now.step("cluster").finished:
        return None
    settings, state = now.settings("cluster", ClusterSettings), now.state("cluster", ClusterState)
    return {
        **asdict(state),
        "count": len(now.file(now.column("clusters").files["centroids"])),
        "merge": settings.merge_cosine,
        "text_weight": settings.text_weight,
        "refit_due": state.is_refit_due,
    }


def _own_column(now: Snapshot, name: str) -> dict[str, Any]:
    values = [part["value"] for part in now.parts(user.PREFIX + name)]
    return {
        "values": sum(len(part) - part.null_count for part in values),
        "computed_by": now.step(user.PREFIX + name).settings.get("class"),
        "outdated": user.is_outdated(now, name),
    }


def _plan(now: Snapshot, plan: SavedPlan) -> dict[str, Any]:
    method, drawable = method_named(plan.settings.method), len(plan.strata.members)
    by_group = method.shares_by_group(plan)
    sizes, quotas = by_group or (plan.sizes, plan.quotas)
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
        "details": _details(method, plan.settings),
        "groups": GROUP_NOUNS[method.groups or "cluster"][1],
        "current": plan.is_current(now),
        "epoch_length": plan.epoch_length,
        "epoch_lengths": plan.epoch_lengths,
        "samples": drawable,
        "filtered": plan.facts.filtered,
        "strata": len(by_size),
        "has_pictures": not plan.facts.without_picture,
        "target": "label" if _only_labels(plan) else "caption",
    }
    if not by_group:
        return described | method.summary(plan)
    return described | {
        "largest": [
            {"stratum": int(s), "about": _about(plan, starts[s], sizes[s]), **share(s[None])}
            for s in by_size[:LARGEST]
        ],
        "smallest_half": share(by_size[(len(by_size) + 1) // 2 :]),
    }


def _details(method: Method, settings: PlanSettings) -> list[str]:
    details = [*method.details(settings), settings.draw]
    if settings.order == "shards":
        details.append("order shards")
    if method.has_repeat_cap:
        details.append(f"max repeat {settings.max_repeat or 'none'}")
    return details


def _only_labels(plan: SavedPlan) -> bool:
    return bool(plan.facts.without_caption and not plan.facts.without_label)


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
