"""A rank's local copies of the pieces in its window, which its workers share."""

import fcntl
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tailwise.columns.view import View
from tailwise.errors import TailwiseError
from tailwise.plans.quotas import Ints
from tailwise.remote import CONNECTIONS
from tailwise.sources.picture_bytes import Picture, read_range
from tailwise.tasks import prefetch
from tailwise.versions.saved_plan import SavedPlan

PREFIX = "tailwise-cache-"
BACKGROUND_READS = 8


class PieceCache:
    """A file for each piece. Whoever copies it holds its lock, and it is whole at its full size."""

    def __init__(self, plan: SavedPlan, parent: str | os.PathLike[str] | None) -> None:
        self._plan, within = plan, Path(parent or tempfile.gettempdir()).expanduser().absolute()
        try:
            within.mkdir(parents=True, exist_ok=True)
            _clear_abandoned(within)
            unclaimed = Path(tempfile.mkdtemp(dir=within))
            claim = _locked(unclaimed)
            self.folder = unclaimed.rename(within / f"{PREFIX}{unclaimed.name}")
        except OSError as error:
            raise _unwritable(within, error) from None
        weakref.finalize(self, _remove, self.folder, claim, os.getpid())

    def pieces_of(self, rows: Ints) -> Ints:
        return np.searchsorted(self._plan.strata.pieces[0], rows, "right") - 1

    def fill(self, pieces: list[int]) -> None:
        """In the background. A fault there shows when the piece is needed."""
        for piece, path in self._lacking(pieces):
            _background(os.getpid()).submit(self._copy, piece, path)

    def serve(self, pictures: list[Picture], rows: Ints) -> None:
        """Give the pictures their bytes. One that gets none will read its source, and say why."""
        pieces = self.pieces_of(rows)
        lacking = self._lacking(np.unique(pieces).tolist())
        list(prefetch(lambda own: self._copy(*own), lacking, CONNECTIONS, len(lacking)))
        _, starts, stops = self._plan.strata.pieces[:, pieces].tolist()
        for picture, piece, start, stop in zip(pictures, pieces, starts, stops, strict=True):
            if stop and picture.is_there:
                with suppress(FileNotFoundError):
                    at = picture.offset - start
                    data = read_range(f"{self.folder}/{piece}", at, at + picture.length)
                    picture.fetched = data if len(data) == picture.length else None

    def keep_only(self, pieces: Collection[int]) -> None:
        for name in os.listdir(self.folder):
            if int(name) not in pieces:
                (self.folder / name).unlink()

    def _lacking(self, pieces: list[int]) -> list[tuple[int, str]]:
        """With the paths of their sources."""
        plan = self._plan
        _, starts, stops = plan.strata.pieces[:, pieces]
        sizes = zip(pieces, (stops - starts).tolist(), strict=True)
        if not (lacking := [piece for piece, size in sizes if self._size(piece) != size]):
            return []
        sources = View(plan.pinned, plan.strata.pieces[0, lacking]).field("samples", "source")
        return [
            (piece, plan.roots[n]) for piece, n in zip(lacking, sources.to_pylist(), strict=True)
        ]

    def _size(self, piece: int) -> int:
        try:
            return os.path.getsize(f"{self.folder}/{piece}")
        except FileNotFoundError:
            return 0

    def _copy(self, piece: int, source: str) -> None:
        _, start, stop = self._plan.strata.pieces[:, piece].tolist()
        try:
            with open(f"{self.folder}/{piece}", "ab") as file, _alone_with(file):
                start += os.fstat(file.fileno()).st_size
                try:
                    data = read_range(source, start, stop) if start < stop else b""
                except OSError:
                    return
                file.write(data)
                file.flush()
        except OSError as error:
            raise _unwritable(self.folder, error) from None


@contextmanager
def _alone_with(file: BinaryIO) -> Iterator[None]:
    """Closing it would not free the lock if this process had forked meanwhile."""
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)


@cache
def _background(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(BACKGROUND_READS)


def _unwritable(folder: Path, error: OSError) -> TailwiseError:
    return TailwiseError(
        f"The cache in {folder} cannot be written: {error.strerror}. Name a folder on a local disk "
        "with 10 GB free, as Loader(cache=...) or in TMPDIR."
    )


def _locked(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _clear_abandoned(parent: Path) -> None:
    """Those of jobs that were killed."""
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            _remove(folder, _locked(folder), os.getpid())


def _remove(folder: Path, claim: int, owner: int) -> None:
    if owner == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)
        os.close(claim)
