"""Reading samples' pictures back from their sources."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa

from tailwise.columns.view import View
from tailwise.errors import TailwiseError
from tailwise.images.decode import UnreadablePicture
from tailwise.remote import CONNECTIONS, Remote, is_remote
from tailwise.sources.sample import stamp
from tailwise.store.checksums import picture_checksum
from tailwise.tasks import prefetch, spans

AHEAD, FETCHED_AT_ONCE = 32, 1024
WIDEST_GAP, LONGEST_READ = 2**18, 2**23  # a gap costs less than another request
Result = TypeVar("Result")
Roots = Sequence[str] | Mapping[int, str]


class SourceError(TailwiseError):
    """A source no longer holds what it held when it was added."""


@dataclass(slots=True)
class Picture:
    """Where a picture lies. Calling it gives its bytes, which may have been `fetched` already.

    One that lies in the pool's own files has a `checksum` of all its bytes.
    """

    source: str
    key: str
    file: bytes | None
    offset: int
    length: int
    stamp: int
    problem: str | None
    checksum: int = field(default=-1, kw_only=True)
    fetched: bytes | None = field(default=None, kw_only=True)

    @property
    def path(self) -> str:
        return os.path.join(self.source, os.fsdecode(self.file)) if self.file else self.source

    @property
    def is_there(self) -> bool:
        return bool(self.length and not self.problem)

    def __call__(self) -> bytes:
        if not self.is_there:
            raise UnreadablePicture(self.problem or "it has a vector and no picture")
        data, self.fetched = self._read(self.length, 0), None
        if self.checksum >= 0 and picture_checksum(data) != self.checksum:
            raise SourceError(
                f"{self.key} in {self.path} is damaged, or its source has changed. Restore that "
                "file from a copy, or delete it and add its source again."
            )
        self._require(len(data), lambda count, at: data[at : at + count])
        return data

    def digest(self) -> bytes:
        """Of what now lies there."""
        return hashlib.sha256(self._read(self.length, 0) if self.is_there else b"").digest()

    def check(self) -> None:
        """Raise what reading it would. Without a checksum, that costs two small reads."""
        if self.checksum >= 0 and self.is_there:
            self()
        self._require(self.length, self._read)
        self.fetched = None

    def _read(self, count: int, at: int) -> bytes:
        if self.fetched is not None:
            return self.fetched[at : at + count]
        try:
            return read_range(self.path, self.offset + at, self.offset + at + count)
        except OSError as error:
            raise SourceError(
                f"{self.path} cannot be read: {error.strerror}. Put it back, say where it went "
                "with `tailwise relocate`, or run `tailwise curate` on the sources as they now are."
            ) from error

    def _require(self, length: int, read: Callable[[int, int], bytes]) -> None:
        if (length, stamp(read, 0, length)) != (self.length, self.stamp):
            raise SourceError(
                f"{self.key} in {self.source} has changed since it was added. Put the old file "
                "back, or run `tailwise curate` on that source to read it again and make a new "
                "plan."
            )

    def request(self) -> None:
        """Ask the system to fetch these bytes, and no others, in the background."""
        if self.length and self.fetched is None and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                _through(
                    self.path, os.posix_fadvise, self.offset, self.length, os.POSIX_FADV_WILLNEED
                )


def read_range(path: str, start: int, stop: int) -> bytes:
    if is_remote(path):
        return Remote(path).read(start, stop)
    return _through(path, os.pread, stop - start, start)


def _through(path: str, call: Callable[..., Result], *arguments: int) -> Result:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return call(descriptor, *arguments)
    finally:
        os.close(descriptor)


def pictures_of(samples: pa.Table, roots: Roots) -> list[Picture]:
    sources, *fields = samples.select(Picture.__match_args__).to_pydict().values()
    return [Picture(roots[source], *row) for source, *row in zip(sources, *fields, strict=True)]


def read_pictures(view: View, roots: Roots | None = None) -> list[Picture]:
    """For each row, a function that reads its picture. `roots` replaces the view's own."""
    pictures = pictures_of(view.samples, roots or view.pool.roots)
    if view.pool.column("picture_checksums").parts:
        for picture, value in zip(
            pictures, view.numbers("picture_checksums").tolist(), strict=True
        ):
            picture.checksum = value
    return pictures


def fetch(pictures: list[Picture]) -> list[Picture]:
    """Get those that lie in object storage, side by side, and neighbours in one request."""
    wanted = [p for p in pictures if is_remote(p.source) and p.is_there and p.fetched is None]
    runs: list[list[Picture]] = []
    for picture in sorted(wanted, key=lambda picture: (picture.path, picture.offset)):
        if runs and _joins(picture, runs[-1]):
            runs[-1].append(picture)
        else:
            runs.append([picture])
    if runs:
        list(prefetch(_fetch_run, runs, CONNECTIONS, len(runs)))
    return pictures


def _joins(picture: Picture, run: list[Picture]) -> bool:
    return (
        picture.path == run[0].path
        and picture.offset - run[-1].offset - run[-1].length <= WIDEST_GAP
        and picture.offset - run[0].offset < LONGEST_READ
    )


def _fetch_run(run: list[Picture]) -> None:
    start = run[0].offset
    with suppress(FileNotFoundError):  # each picture will say so
        data = read_range(run[0].path, start, max(p.offset + p.length for p in run))
        for picture in run:
            picture.fetched = data[picture.offset - start : picture.offset - start + picture.length]


def read_ahead(pictures: list[Picture]) -> Iterator[Picture]:
    """Each in turn, while the storage is at work on the next few."""
    for span in spans(0, len(pictures), FETCHED_AT_ONCE):
        some = fetch(pictures[span])
        for picture in some[:AHEAD]:
            picture.request()
        for i, picture in enumerate(some):
            if i + AHEAD < len(some):
                some[i + AHEAD].request()
            yield picture
