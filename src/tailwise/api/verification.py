"""Checking a pool's own files, its plans and its sources. Nothing is written."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from tailwise.columns.rules import Rules
from tailwise.columns.view import View
from tailwise.errors import TailwiseError
from tailwise.exports import log
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.options import POOL, Option, PoolFolder
from tailwise.progress import progress
from tailwise.remote import is_remote
from tailwise.sources.picture_bytes import Picture, SourceError, read_ahead, read_pictures
from tailwise.store.checksums import DamagedFile, checksum_in
from tailwise.store.files import EXCLUDED_FOLDER
from tailwise.store.manifest import Manifest
from tailwise.store.plan_records import PlanRecord, all_versions
from tailwise.store.schemas import MISSING
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import prefetch, spans
from tailwise.versions.saved_plan import DamagedPlan, SavedPlan

BATCH, THREADS = 2**12, 8
VECTORS = ("image", "pair_image", "pair_text", "new_text")  # as format 1 names their files
LENGTH_WITHIN = 0.01


def verify(
    pool: PoolFolder = POOL, *, decode: Annotated[bool, Option("Also open every picture.")] = False
) -> dict[str, Any]:
    """The result lists the `problems`. With `decode`, every picture is also opened."""
    root = Path(pool).expanduser().absolute()
    found = {"pool": str(root), "files": 0, "plans": 0, "pictures": 0}
    try:
        now, files, problems = _own_problems(root)
    except DamagedFile as error:  # without the manifest, nothing else can be checked
        return found | {"problems": [str(error)]}
    problems += log.read(now)[1].values()
    if Rules.of(now).excluding:
        try:
            problems += _own_problems(root / EXCLUDED_FOLDER)[2]
        except TailwiseError as error:
            problems.append(str(error))
    pictures = 0
    with suppress(DamagedFile):  # it is among the problems already
        pictures, troubles = _source_problems(now, decode)
        problems += troubles
    plans = len(list(all_versions(now.manifest)))
    return found | {"files": files, "plans": plans, "pictures": pictures, "problems": problems}


def _own_problems(root: Path) -> tuple[Snapshot, int, list[str]]:
    """The commit that was checked, its number of files, and a line for each damaged one."""
    while True:
        pool = Snapshot.open(root)
        files: dict[str, str | None] = dict.fromkeys(sorted(pool.manifest.column_files))
        for version, record in all_versions(pool.manifest):
            files[record] = version
            with suppress(DamagedFile):
                files = dict.fromkeys(sorted(PlanRecord.read(pool, record).files), version) | files
        problems = []
        with progress("Checking", len(files), "files") as advance:
            for file, user in files.items():
                if damage := _damage(pool, file):
                    problems.append(str(DamagedPlan.of(user, damage) if user else damage))
                advance(1)
        for version, _ in () if problems else all_versions(pool.manifest):
            try:
                SavedPlan(pool, version).check_fingerprint()
            except DamagedPlan as error:
                problems.append(str(error))
        if not problems or Manifest.read(root) == pool.manifest:  # a writer may have joined files
            return pool, len(files), problems


def _damage(pool: Snapshot, file: str) -> DamagedFile | None:
    alone = Snapshot(pool.root, pool.manifest)
    try:
        content = alone.file(file)
        alone.checker.finish()
    except DamagedFile as error:
        return error
    return (
        None if checksum_in(file) or _looks_sound(file, content) else DamagedFile(pool.root / file)
    )


def _looks_sound(file: str, content: Any) -> bool:
    """A file of format 1 has no checksum, or one that was taken long after it was written."""
    if isinstance(content, pa.Table):
        try:
            content.validate(full=True)
        except pa.ArrowInvalid:
            return False
    elif Path(file).name.partition("-")[0] in VECTORS:
        for span in spans(0, len(content), BATCH):
            lengths = np.linalg.norm(content[span].astype(np.float32), axis=1)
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
