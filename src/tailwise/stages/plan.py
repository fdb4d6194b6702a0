"""Plan: sort the rows into strata by one method, and save the result as a new version."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tailwise.errors import notice, require
from tailwise.plans.plan import Plan
from tailwise.plans.settings import PlanSettings
from tailwise.stages import cluster
from tailwise.store.plans import SavedPlan, write_version
from tailwise.store.snapshot import Snapshot
from tailwise.store.table import View, scan
from tailwise.store.writer import Writer

DEFAULT = "default"

# For each method: a row's stratum, and what to tell the user about rows that have none.
STRATA: dict[str, tuple[Callable[[View], pa.Array | pa.ChunkedArray], str]] = {
    "dynamics": (
        lambda view: view.cluster,
        "have no cluster yet; `tailwise curate` gives them one",
    ),
    "classes": (lambda view: view.label, "have no label from a class subfolder or a .cls file"),
    "random": (lambda view: pa.array(np.zeros(len(view.rows), np.int32)), ""),
}


def check_name(name: str) -> None:
    require(
        re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII),
        f"A plan cannot be named {name!r}. Use up to 64 letters, digits, dots, - and _.",
    )


def recorded(pool: Snapshot, name: str) -> PlanSettings:
    """The settings of the newest version of `name`, or else of the default plan."""
    known = [n for n in (name, DEFAULT) if n in pool.manifest.plans]
    return SavedPlan(pool, known[0]).settings if known else PlanSettings()


def plan(writer: Writer, name: str, settings: PlanSettings) -> None:
    pool = writer.now
    require(pool.rows, f"{pool.root} has no samples. Add some with `tailwise add SOURCE`.")
    require(
        settings.method != "dynamics" or cluster.is_finished(pool),
        f"{pool.root} has no clusters yet. Run `tailwise curate`, or use --method classes or "
        "--method random, which need none.",
    )
    if name in pool.manifest.plans:
        newest = SavedPlan(pool, name)
        if newest.settings == settings and is_current(pool, newest):
            return

    stratum_of, lack = STRATA[settings.method]
    strata = np.empty(pool.rows, np.int32)
    counts = dict.fromkeys(["left_out", "without_label", "without_caption", "unopened"], 0)
    for view in scan(pool):
        strata[view.rows] = np.where(view.dropped, -1, stratum_of(view).fill_null(-1))
        drawn = strata[view.rows] >= 0
        counts["left_out"] += int(np.sum(~drawn & ~view.dropped))
        counts["without_label"] += int(np.sum(drawn & view.label.is_null()))
        counts["without_caption"] += int(np.sum(drawn & view.caption.is_null()))
        counts["unopened"] += int(np.sum(drawn[view.rows >= pool.column("pictures").rows]))
    if counts["left_out"]:
        require((strata >= 0).any(), f"All {counts['left_out']:,} samples {lack}.")
        notice(f"The plan leaves out {counts['left_out']:,} samples that {lack}.")
    if counts["unopened"]:
        notice(
            f"{counts['unopened']:,} pictures in this plan have not been opened yet. `tailwise "
            "embed` drops those that are unreadable; in training, one would stop the run."
        )
    made = Plan.from_strata(strata, settings)
    facts = counts | {"inputs": _inputs(pool, settings)}
    writer.commit({}, plans=pool.manifest.plans | {name: write_version(pool, name, made, facts)})


def is_current(pool: Snapshot, plan: SavedPlan) -> bool:
    """Whether the pool is still as it was when the plan was made."""
    return bool(plan.facts["inputs"] == _inputs(pool, plan.settings))


def _inputs(pool: Snapshot, settings: PlanSettings) -> dict[str, object]:
    centroids = pool.column("cluster").files.get("centroids")
    return pool.extent("samples") | {
        "centroids": centroids if settings.method == "dynamics" else None
    }
