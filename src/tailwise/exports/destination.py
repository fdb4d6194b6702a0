"""Where an export may go, and how it gets there whole or not at all."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from tailwise import remote
from tailwise.errors import TailwiseError, require
from tailwise.remote import Place, Remote, is_within
from tailwise.store.files import size_of, sync_folder
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import local_map

LARGE_BYTES = 10**9
RECORD, UNFINISHED = "tailwise.json", "unfinished"
OURS = re.compile(rf"{RECORD}|{UNFINISHED}|epoch-\d+(/(\d+\.tar|sizes\.json))?|(.*/)?\.DS_Store")


def check(path: Place, pool: Snapshot, *, is_folder: bool, overwrite: bool) -> None:
    sources = pool.lookup("sources")["path"].to_pylist()
    remote.forget()
    for kind, place in ("pool", pool.root.resolve()), *(("source", s) for s in sources):
        require(
            not (is_within(path, place) or is_within(place, path)),
            f"An export to {path} would write into or over the {kind} {place}. Name another place.",
        )
    if not path.exists():
        return
    require(
        path.is_dir() if is_folder else path.is_file(),
        f"{path} is there already, and is not a {'folder' if is_folder else 'plain file'}, which "
        "this format needs. Name another place.",
    )
    if is_folder:
        if not (inside := _inside(path)):
            return
        require(
            {RECORD, UNFINISHED} & set(inside) and all(map(OURS.fullmatch, inside)),
            f"{path} holds files that are no part of an export. Name a new or empty folder.",
        )
        overwrite |= RECORD not in inside
    require(overwrite, f"{path} is there already. Name another place, or give --overwrite.")


def _inside(folder: Place) -> list[str]:
    if isinstance(folder, Remote):
        return list(folder.files())
    return [str(file.relative_to(folder)) for file in folder.rglob("*")]


def size(path: Place) -> int:
    if isinstance(path, Path):
        return size_of(path)
    remote.forget()
    return sum(size for size, _ in path.files().values()) if path.is_dir() else path.survey()[0]


def announce(path: Place, estimated_bytes: float) -> None:
    size = decimal(int(estimated_bytes))
    if isinstance(path, Path):
        free = shutil.disk_usage(next(folder for folder in path.parents if folder.exists())).free
        require(
            estimated_bytes < free,
            f"This export takes about {size}, and {path.parent} has {decimal(free)} free. Export "
            "fewer epochs or to another disk. A Loader trains from the plan with no export.",
        )
    if estimated_bytes >= LARGE_BYTES:
        print(f"This export will take about {size}.", file=sys.stderr, flush=True)


@contextmanager
def arriving(folder: Place, name: str) -> Iterator[Path]:
    """Yield a file to write, which then comes to the folder. So a task may run twice."""
    with tempfile.TemporaryDirectory(
        dir=folder.parent if isinstance(folder, Path) else None
    ) as own:
        yield (draft := Path(own, "draft"))
        if isinstance(target := folder / name, Remote):
            target.upload(draft)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)


@contextmanager
def whole_or_absent(path: Place, is_folder: bool, is_free: Callable[[], None]) -> Iterator[Place]:
    """Yield a place to write to, which then becomes `path`, if that still `is_free`."""
    if isinstance(path, Remote) and is_folder:
        with _in_place(path):
            yield path
        return
    with _drafting(path) if isinstance(path, Path) else arriving(path.parent, path.name) as draft:
        yield draft
        is_free()


@contextmanager
def _in_place(prefix: Remote) -> Iterator[None]:
    """A prefix cannot be renamed. Its record, which goes first and comes last, marks it whole."""
    old = sorted(prefix.files().keys() - {UNFINISHED}, key=lambda name: name != RECORD)
    with arriving(prefix, UNFINISHED) as path:
        path.write_text("An export is being written here, or was stopped. Run it again.\n")
    for names in old[:1], old[1:]:
        list(local_map(Remote.delete, [prefix / n for n in names], threads=remote.CONNECTIONS))
    yield
    (prefix / UNFINISHED).delete()


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """A killed run's draft is cleared."""
    work = path.with_name(f".{path.name}.partial")
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise TailwiseError(f"Another export is writing {path}. Wait for it to end.") from None
    try:
        shutil.rmtree(work / "files", ignore_errors=True)
        (work / "files").mkdir()
        draft = work / "files" / "new"
        yield draft
        for written in [*draft.rglob("*"), draft]:
            sync_folder(written)
        if path.is_dir():
            path.rename(work / "files" / "old")
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        shutil.rmtree(work, ignore_errors=True)
        lock.release()
