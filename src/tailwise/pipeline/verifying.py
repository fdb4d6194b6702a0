"""Checking a pool's own files, its plans and its sources. Nothing is written."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise.errors import TailwiseError
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.plans.plan import Plan
from tailwise.progress import progress
from tailwise.remote import is_remote
from tailwise.sources.picture_bytes import Picture, SourceError, read_ahead, read_pictures
from tailwise.store.manifest import Manifest
from tailwise.store.plans import SavedPlan
from tailwise.store.schemas import MISSING
from tailwise.store.snapshot import Snapshot
from tailwise.store.view import View
from tailwise.tasks import prefetch, spans

BATCH, THREADS = 2**12, 8
VECTORS = ("image", "pair_image", "pair_text", "new_text")
LENGTH_WITHIN = 0.01
RESTORE = "Restore it from a copy, or curate a new pool."


def verify(pool: str | os.PathLike[str] = "pool", *, decode: bool = False) -> dict[str, Any]:
    """The result lists the `problems`. With `decode`, every picture is also opened."""
    root = Path(pool).expanduser().absolute()
    while True:
        now = Snapshot(root, Manifest.read(root))
        problems = list(dict.fromkeys(_own_problems(now)))
        if not problems or Manifest.read(root) == now.manifest:  # a writer may have joined files
            break
    pictures, troubles = (0, []) if problems else _source_problems(now, decode)
    return {
        "pool": str(root),
        "files": sum(len(column.all_files) for column in now.manifest.columns.values()),
        "plans": sum(map(len, now.manifest.plans.values())),
        "pictures": pictures,
        "problems": problems + troubles,
    }


def _own_problems(pool: Snapshot) -> Iterator[str]:
    for name, column in pool.manifest.columns.items():
        rows = {part.file: part.rows for part in column.parts}
        for file in sorted(column.all_files):
            try:
                if not _is_sound(pool.file(file), rows.get(file), name in VECTORS):
                    yield f"{pool.root / file} is damaged. {RESTORE}"
            except TailwiseError as error:
                yield str(error)
    for version in (f"{n}@{v}" for n, versions in pool.manifest.plans.items() for v in versions):
        try:
            plan = SavedPlan(pool, version)
            if Plan(plan.strata, plan.settings, plan.pool_rows).fingerprint != plan.fingerprint:
                yield f"The plan {version} is damaged. Restore the pool, or make the plan anew."
        except TailwiseError as error:
            yield str(error)


def _is_sound(values: Any, rows: int | None, are_vectors: bool) -> bool:
    if rows is not None and len(values) != rows:
        return False
    if isinstance(values, pa.Table):
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            return False
    for span in spans(0, len(values) if are_vectors else 0, BATCH):
        lengths = np.linalg.norm(values[span].astype(np.float32), axis=1)
        if not np.all((lengths == 0) | (np.abs(lengths - 1) < LENGTH_WITHIN)):
            return False
    return True


def _source_problems(pool: Snapshot, whole: bool) -> tuple[int, list[str]]:
    """How many pictures were checked, and a line for each source with trouble."""

    def failure(picture: Picture) -> str | None:
        try:
            decode(picture(), at_least=1) if whole else picture.check()
        except UnreadablePicture as error:
            return f"{picture.key} cannot be used: {error}. A Loader replaces such a picture."
        except SourceError as error:
            return str(error)
        return None

    def check(span: slice) -> list[tuple[int, str | None]]:
        view = View(pool, span)
        sound = np.asarray(view.samples["problem"].is_null()) & ~view.retired
        sound &= np.asarray(view.picture_problem.is_null()) & (
            np.asarray(view.samples["length"]) > 0
        )
        view = View(pool, view.rows[sound])
        pictures = read_pictures(view)
        remote = any(is_remote(picture.source) for picture in pictures)
        failures = map(failure, read_ahead(pictures) if whole or remote else pictures)
        return list(zip(view.samples["source"].to_pylist(), failures, strict=True))

    checked, failed, first = Counter[int](), Counter[int](), dict[int, str]()
    parts = spans(0, pool.rows, BATCH)
    with progress("Checking", pool.rows, "samples") as advance:
        for span, results in zip(parts, prefetch(check, parts, THREADS, THREADS), strict=True):
            for source, message in results:
                checked[source] += 1
                if message:
                    failed[source] += 1
                    first.setdefault(source, message)
            advance(span.stop - span.start)
    lines = []
    for number, source in enumerate(pool.lookup("sources").select(["path", "problem"]).to_pylist()):
        if failed[number]:
            share = f"{failed[number]:,} of {checked[number]:,}"
            lines.append(f"{source['path']}: {share} pictures fail. {first[number]}")
        elif source["problem"] not in (None, MISSING) and "same samples" not in source["problem"]:
            lines.append(f"{source['path']} {source['problem']}.")
    return checked.total(), lines
