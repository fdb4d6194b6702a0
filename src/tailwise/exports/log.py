"""A pool's list of the exports that were made from it, which a withdrawal cannot reach."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, notice
from tailwise.remote import Place
from tailwise.store.checksums import DamagedFile
from tailwise.store.files import EXPORTS, write_json
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan

OF_ALL_ROWS = ("parquet", "dynamics-json", "report")


@contextmanager
def noting(pool: Path, path: Place, format: str, plan: str | None, rows: int) -> Iterator[None]:
    """The note comes first, so that a withdrawal lists an export that is still being written.

    It takes no lock, and a pool that is read-only keeps no list.
    """
    time = datetime.now(UTC).isoformat(timespec="seconds")
    note = {"path": str(path), "format": format, "plan": plan, "rows": rows, "time": time}
    name = None
    with suppress(OSError):
        (pool / EXPORTS).mkdir(exist_ok=True)
        name = write_json(pool, "export", note, EXPORTS)
    try:
        yield
    except TailwiseError:
        if name and isinstance(path, Path):  # there, an export that fails leaves nothing
            (pool / name).unlink(missing_ok=True)
        raise


def read(pool: Snapshot) -> tuple[list[dict[str, Any]], dict[Path, str]]:
    """The notes, and what to say about each one that is damaged."""
    notes, damaged = [], {}
    for path in sorted((pool.root / EXPORTS).glob("*.json")):
        try:
            notes.append(pool.file(f"{EXPORTS}/{path.name}"))
        except DamagedFile:
            damaged[path] = (
                f"{path} is damaged, so a withdrawal cannot list the export that it noted. "
                "`tailwise prune` deletes it."
            )
    return notes, damaged


def holding(pool: Snapshot, rows: NDArray[np.int64]) -> list[dict[str, Any]]:
    """Those that may hold some of these rows, each place once."""

    def may_hold(note: dict[str, Any]) -> bool:
        with suppress(TailwiseError):  # its plan may have been deleted
            if note["format"] not in OF_ALL_ROWS:
                return bool(np.isin(SavedPlan(pool, note["plan"]).strata.members, rows).any())
        return bool(np.any(rows < note["rows"]))

    notes, damaged = read(pool)
    for problem in damaged.values():
        notice(problem)
    held = sorted(filter(may_hold, notes), key=lambda note: note["time"])
    return list({note["path"]: note for note in held}.values())
