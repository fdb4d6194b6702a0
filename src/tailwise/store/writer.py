"""The one writer of a pool: its lock, its commits, and its clearing up."""

import os
import re
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, require
from tailwise.store.checksums import DamagedFile
from tailwise.store.files import (
    BATCH_BYTES,
    PART_NAME,
    PARTS,
    UNPACKED,
    sync_folder,
    write_array,
    write_joined,
    write_part,
)
from tailwise.store.manifest import MANIFEST, Column, Manifest, Part
from tailwise.store.plan_records import pinned_files
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import by_part
from tailwise.tasks import spans

Change = Callable[[Any, NDArray[np.int64], NDArray[np.int64]], Any]

LOCK, HOLDER = "lock", "lock.holder"
JOIN_PARTS = 8
LARGE_PART_ROWS, LARGE_PART_BYTES = JOIN_PARTS**6, 2**26  # a part that is both is not joined
FILLED_PART_ROWS = 2**20


class Writer:
    """`now` is the pool as of the last commit, with any changes that are staged for the next."""

    def __init__(self, root: Path) -> None:
        self.now = Snapshot.open(root)
        self.root, self._committed = self.now.root, self.now.manifest
        self._lent: set[str] = set()
        if self.now.manifest.id is None:
            from tailwise import format_1

            self.stage(format_1.upgraded(self.now))
            self.commit({})

    @contextmanager
    def lending(self) -> Iterator[Snapshot]:
        """The pool as it is now, for tasks that may open its files after later commits."""
        lent = self._lent = self.now.manifest.column_files
        try:
            yield self.now
        finally:
            self._lent = set()
        self._delete(lent)

    def extended(self, name: str, part: Part, column: Column | None = None) -> Column:
        """The column with one more part, ready to commit."""
        by_bytes = LARGE_PART_BYTES * part.rows // (self.root / part.file).stat().st_size
        column = column or self.now.column(name)
        return self._joined(name, column, part, max(LARGE_PART_ROWS, by_bytes))

    def appended(self, name: str, values: pa.Table | NDArray[Any]) -> Column:
        """Long texts go into several parts, so that each part can be rewritten as one array."""
        if (count := 1 + values.nbytes // BATCH_BYTES) == 1:
            return self.extended(name, Part(*write_part(self.root, name, values)))
        column, pieces = self.now.column(name), spans(0, len(values), 1 + len(values) // count)
        parts = (Part(*write_part(self.root, name, values[piece])) for piece in pieces)
        return replace(column, parts=(*column.parts, *parts))

    def changed(
        self, name: str, rows: NDArray[np.int64], change: Change, column: Column | None = None
    ) -> Column:
        """The column with each part that holds some of `rows` written again.

        `change(old, local, places)` gets the part, those rows in it, and their places in `rows`.
        It may give back the old part itself.
        """
        column = column or self.now.column(name)
        parts = list(column.parts)
        for number, places, local in by_part(rows, np.cumsum([0, *(p.rows for p in parts)])):
            old = self.now.file(parts[number].file)
            if (new := change(old, local, places)) is not old:
                parts[number] = Part(*write_part(self.root, name, new))
        return replace(column, parts=tuple(parts))

    def filled(self, name: str, rows: NDArray[np.int64], values: NDArray[Any]) -> Column:
        """A column of numbers with these at the ascending `rows`, and -1 in any gap before them."""

        def fill(old: NDArray[Any], local: NDArray[np.int64], places: NDArray[np.int64]) -> Any:
            array = old.copy()
            array[local] = values[places]
            return array

        column = self.changed(name, rows, fill)
        for span in spans(column.rows, int(rows[-1]) + 1 if len(rows) else 0, FILLED_PART_ROWS):
            own = slice(*np.searchsorted(rows, [span.start, span.stop]))
            array = np.full(span.stop - span.start, -1, values.dtype)
            array[rows[own] - span.start] = values[own]
            part = Part(*write_part(self.root, name, array))
            column = self._joined(name, column, part, LARGE_PART_ROWS)  # they are often rewritten
        return column

    def saved(self, label: str, arrays: dict[str, NDArray[Any]]) -> dict[str, str]:
        """The arrays as the `files` of a column."""
        return {n: write_array(self.root, f"{label}-{n}", array) for n, array in arrays.items()}

    def _joined(self, name: str, column: Column, part: Part, large: int) -> Column:
        """Eight small parts of like size are joined into one, so that frequent commits leave few
        files, and a row is rewritten only a few times.
        """
        parts = [*column.parts, part]
        while (run := _small_run(parts, large)) >= JOIN_PARTS:
            contents = [self.now.file(small.file) for small in parts[-run:]]
            if sum(content.nbytes for content in contents) > BATCH_BYTES:
                break
            joined = write_joined(self.root, name, contents)
            (self.root / parts[-1].file).unlink()  # the one that no commit has named
            parts[-run:] = [Part(joined, sum(small.rows for small in parts[-run:]))]
        return replace(column, parts=tuple(parts))

    def stage(self, manifest: Manifest) -> None:
        """Take this for the pool's manifest, and write it with the next commit."""
        self.now = self.now.after(manifest)

    def stage_columns(self, columns: dict[str, Column]) -> None:
        self.now = self.now.with_columns(columns)

    @contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        """After an error, forget what was staged meanwhile and not committed."""
        staged, committed = self.now.manifest, self._committed
        try:
            yield
        except BaseException:
            self.stage(staged if self._committed is committed else self._committed)
            raise

    def commit(self, columns: dict[str, Column], **fields: Any) -> None:
        """Make these columns, and any other fields of the manifest, part of the pool at once."""
        before, staged = self._committed, self.now.manifest
        after = replace(staged, columns=staged.columns | columns, **fields)
        if after != before:
            self.now.checker.finish()  # nothing that was made from a damaged file may last
            sync_folder(self.root / PARTS)
            after.write(self.root)
            self._committed = after
        self.stage(after)
        self._delete(before.column_files)

    def sweep(self) -> None:
        """Commit what is staged, and delete the files that no commit names. No task may run."""
        self.commit({})
        names = os.listdir(self.root / PARTS)
        self._delete({f"{PARTS}/{name}" for name in names if PART_NAME.fullmatch(name)})
        for path in set(map(str, (self.root / UNPACKED).glob("*"))) - set(self.now.roots):
            os.unlink(path)

    def _delete(self, files: set[str]) -> None:
        unused = files - self.now.manifest.column_files - self._lent
        if not unused:
            return
        with suppress(DamagedFile):  # a damaged plan may pin any file, so all stay until it goes
            for name in unused - pinned_files(self.now):
                (self.root / name).unlink(missing_ok=True)


def _small_run(parts: list[Part], large: int) -> int:
    """How many of the last parts are below the next power of eight above the very last."""
    bound = JOIN_PARTS
    while bound <= parts[-1].rows:
        bound *= JOIN_PARTS
    bound = min(bound, large)
    return next((i for i, part in enumerate(reversed(parts)) if part.rows >= bound), len(parts))


@contextmanager
def writing(root: Path, *, create: bool = False) -> Iterator[Writer]:
    """Hold the pool's lock. The system frees it when the process ends, however that happens."""
    require(
        not re.match(r"\w\w+:/", f"{root}/"),
        "A pool cannot lie in object storage. Name a folder with --pool; for several machines, one "
        "that they share.",
    )
    if create and not (root / MANIFEST).exists():
        ours = {LOCK, HOLDER, f".{MANIFEST}.draft", "lost+found", ".DS_Store"}
        require(
            not root.exists() or (root.is_dir() and set(os.listdir(root)) <= ours),
            f"{root} is not a pool, and not an empty folder. Name a new folder with --pool.",
        )
        root.mkdir(parents=True, exist_ok=True)
    else:
        Manifest.read(root)
    lock = FileLock(root / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        holder = "another process"
        with suppress(OSError):
            holder = (root / HOLDER).read_text() or holder
        raise TailwiseError(
            f"{root} is being written by {holder}. Wait for it to end; reading needs no wait."
        ) from None
    try:
        (root / HOLDER).write_text(f"process {os.getpid()} on {socket.gethostname()}")
        if not (root / MANIFEST).exists():
            Manifest(id=uuid.uuid4().hex).write(root)
        (root / PARTS).mkdir(exist_ok=True)
        writer = Writer(root)
        writer.sweep()
        try:
            yield writer
        except TailwiseError:
            with suppress(TailwiseError):
                writer.sweep()  # what was unpacked in vain may hold a withdrawn picture
            raise
        writer.sweep()
    finally:
        (root / HOLDER).unlink(missing_ok=True)
        lock.release()
