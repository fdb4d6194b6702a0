"""Reading one source: the task of `add`."""

import errno
import gc
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tailwise.remote import Place, Remote, is_remote
from tailwise.sources import folders, held_out, img2dataset, splits, tables, tars, vector_files
from tailwise.sources.discovery import Found
from tailwise.sources.sample import READ_SCHEMA, Reading, survey, to_table
from tailwise.sources.settings import FIELDS, Context, Mistaken

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
FILE_READERS: dict[str, Callable[[Path, Context], Reading]] = {
    "tar": tars.read,
    "table": tables.read,
    "vectors": vector_files.read,
}


@dataclass(frozen=True)
class Job:
    """`fingerprint` is the source's when it was last read whole."""

    found: Found
    fingerprint: str | None
    context: Context


@dataclass(frozen=True)
class Indexed:
    """A source as just read. `contents` is a digest of its samples, or "" if it has none."""

    job: Job
    reading: Reading
    size: int = 0
    fingerprint: str = ""
    contents: str = ""
    readable: bool = True


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A reader makes many objects and no cycles. Looking for those takes a fifth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def index(job: Job) -> Indexed | None:
    """None if the source is as it was."""
    kind, path = job.found.kind, job.found.path

    def unread(problem: str, *, mistaken: bool = False) -> Indexed:
        return Indexed(job, Reading(to_table([]), problem, mistaken=mistaken), readable=False)

    if not job.found.wanted:
        return _left_out(job)
    try:
        size, fingerprint = folders.survey(path) if kind == "folder" else survey(path)
        if fingerprint == job.fingerprint:
            return None
        if kind != "table" and isinstance(path, Path) and img2dataset.is_unfinished(path):
            return unread(img2dataset.UNFINISHED)
        with _without_collecting():
            reading = _read(path, kind, job.context)
    except Mistaken as error:
        return unread(str(error), mistaken=True)
    except OSError as error:
        if error.errno in NO_ROOM:  # the pool's trouble, and not the source's
            raise
        return unread(f"cannot be read ({error}). Mend that and rerun the same command")
    sound = reading.samples.select(READ_SCHEMA.names).filter(reading.samples["problem"].is_null())
    digest = hashlib.sha256()
    for batch in sound.to_batches():
        digest.update(batch.serialize())
    # Rows that have neither a picture nor a caption may be alike in two different sources.
    telling = len(sound) and (sound["length"][0].as_py() or sound["captions"][0].as_py())
    contents = digest.hexdigest()[:32] if telling else ""
    return Indexed(job, reading, size, fingerprint if reading.settled else "", contents)


def _left_out(job: Job) -> Indexed | None:
    """A source of another split gives no samples. A test set's pictures are often not public."""
    nothing = Reading(to_table([]))
    if not job.found.guarded:
        return Indexed(job, nothing)
    settings = replace(job.context.settings, split=splits.ALL)
    context = replace(job.context, settings=settings, typed=set(job.context.typed) - set(FIELDS))
    whole = index(Job(replace(job.found, wanted=True), job.fingerprint, context))
    if whole is None:
        return None
    root = whole.reading.root or str(job.found.path)
    root = root if is_remote(root) else os.path.join(context.pool, root)
    pictures = held_out.of_samples(whole.reading.samples, root)
    return Indexed(job, replace(nothing, held_out=pictures), fingerprint=whole.fingerprint)


def _read(path: Place, kind: str, context: Context) -> Reading:
    if kind == "folder":
        return folders.read(path, context)
    if isinstance(path, Path):
        return FILE_READERS[kind](path, context)
    # Headers lie between the pictures, so nearly every byte of a shard is needed.
    with tempfile.TemporaryDirectory() as folder:
        for own in {path, *filter(Remote.is_file, [path.with_suffix(".parquet")])}:
            own.download(Path(folder, own.name))
        context = replace(context, folder=str(path.parent))
        reading = FILE_READERS[kind](Path(folder, path.name), context)
    return replace(reading, notices=[n.replace(folder, str(path.parent)) for n in reading.notices])
