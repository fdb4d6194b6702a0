"""The note in a training run's folder that keeps it on the plan version that it began with."""

import json
from pathlib import Path
from typing import Any

from tailwise.errors import require
from tailwise.store.files import replace_file
from tailwise.store.plan_records import FOLLOWING, find_version
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan, open_plan

FILE = "tailwise.json"


def read(run: Path) -> dict[str, Any] | None:
    path = run / FILE
    return dict(json.loads(path.read_bytes()), path=path) if path.is_file() else None


def write(run: Path, plan: SavedPlan, **more: Any) -> None:
    record = {"pool": str(plan.pool.root), "plan": plan.version, "fingerprint": plan.fingerprint}
    replace_file(run / FILE, json.dumps(record | more, indent=1).encode())


def plan_of(pool: Snapshot, wanted: str | None, record: dict[str, Any] | None) -> SavedPlan:
    """A run goes on with its version. It keeps dropped samples only if `wanted` is that version."""
    if record is None:
        return open_plan(pool, wanted or "default")
    began = record["plan"].removesuffix(FOLLOWING)
    name = began + FOLLOWING if wanted in (None, began.partition("@")[0]) else str(wanted)
    plan = open_plan(pool, name)
    require(
        (find_version(pool, name)[0], plan.fingerprint) == (began, record["fingerprint"]),
        f"This run began with {began} of {record['pool']}, as {record['path']} says, not with "
        f"{plan.version} of {pool.root}. Resume with that pool and --plan {began}, or start a new "
        "run, with this one's weights as the pretrained ones.",
    )
    return plan
