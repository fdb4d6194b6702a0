"""Following a pool from a job that runs for days, while others write to it or move it."""

import os
import weakref
from pathlib import Path

from tailwise.errors import TailwiseError, notice
from tailwise.store.manifest import MANIFEST, Manifest
from tailwise.store.snapshot import Snapshot

HEAD_BYTES = 64  # a manifest begins with its checksum


class Watch:
    """`pool` is the newest commit that `update` has seen."""

    def __init__(self, pool: Snapshot) -> None:
        self.pool = pool
        self._seen: tuple[Path, bytes, int] | None = None
        self._is_lost = False
        self._folder = os.open(pool.root, os.O_RDONLY)
        weakref.finalize(self, os.close, self._folder)

    def update(self) -> Snapshot:
        """While nothing has changed, this costs one small read."""
        try:
            self._update_from(self.pool.root)
        except (TailwiseError, OSError) as error:
            try:
                # Linux knows where an open folder has been moved to.
                self._update_from(Path(os.readlink(f"/proc/self/fd/{self._folder}")))
            except (TailwiseError, OSError):
                self._tell_loss(error)
        return self.pool

    def _update_from(self, root: Path) -> None:
        with open(root / MANIFEST, "rb", buffering=0) as file:
            mark = root, file.read(HEAD_BYTES), os.fstat(file.fileno()).st_mtime_ns
        if mark == self._seen:
            return
        if self.pool.manifest.id not in (None, Manifest.read(root).id):
            raise TailwiseError("another pool has taken its place")
        self.pool, self._seen = self.pool.newest(root), mark

    def _tell_loss(self, error: Exception) -> None:
        """The job has all that it needs, so it goes on."""
        if not self._is_lost:
            self._is_lost = True
            notice(
                f"The pool {self.pool.root} can no longer be read ({error}). This job goes on, but "
                "later withdrawals and exclusions do not reach it. Restart it from the pool."
            )
