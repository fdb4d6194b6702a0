"""Writing a pool's report."""

import hashlib
import json
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from tailwise.api.pool import Pool
from tailwise.api.summary import summarise
from tailwise.columns.rules import withdrawal_count
from tailwise.errors import require
from tailwise.exports import destination, log
from tailwise.options import POOL, Option, PathName, PlanName, PoolFolder
from tailwise.store.files import REPORT, replace_file
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan

START = "<!doctype html><!-- tailwise"


def report(
    pool: PoolFolder = POOL,
    out: Annotated[
        PathName | None, Option("The file to write.", "FILE", "report.html in the pool")
    ] = None,
    *,
    plan: PlanName = None,
) -> Path:
    """Write one HTML file, by default report.html in the pool. It replaces an earlier report."""
    now = Snapshot.open(Pool(pool).path)
    path = Path(out).expanduser().resolve() if out else now.root / REPORT
    if elsewhere := path.resolve() != (now.root / REPORT).resolve():
        destination.check(path, now, is_folder=False, overwrite=True)
        require(
            not path.exists() or _begins(path, START),
            f"{path} is there already, and is not a report. Name another file.",
        )
    name = plan or (
        "default" if "default" in now.manifest.plans else next(iter(now.manifest.plans), None)
    )
    with log.noting(now.root, path, "report", name, now.rows) if elsewhere else nullcontext():
        _write(now, name, path)
        # A withdrawal deletes the pool's report, and may have done so while this one was made.
        while withdrawal_count(later := now.newest(now.root)) != withdrawal_count(now):
            _write(now := later, name, path)
    return path


def refresh(now: Snapshot, plan: str) -> None:
    """The pool's own report, unless that shows the pool as it is."""
    if not _begins(now.root / REPORT, f"{START} {_stamp(now, plan)} "):
        _write(now, plan, now.root / REPORT)


def _write(now: Snapshot, plan: str | None, path: Path) -> None:
    from tailwise.reports.page import page  # a run with nothing to do needs no Jinja

    require(now.rows, f"{now.root} has no samples. Add some with `tailwise curate SOURCE`.")
    chosen = SavedPlan(now, plan) if plan else None
    text = page(now, chosen, summarise(now), f"tailwise {_stamp(now, plan)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, text.encode("utf-8", "replace"))


def _stamp(now: Snapshot, plan: str | None) -> str:
    return hashlib.sha256(
        json.dumps([str(now.root), asdict(now.manifest), plan], sort_keys=True).encode()
    ).hexdigest()[:16]


def _begins(path: Path, start: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) == start.encode()
