"""Telling whether a pool's file still holds what was written to it."""

import re
import threading
import weakref
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from tailwise.errors import TailwiseError

IN_NAME = re.compile(r"\.([0-9a-f]{16})\.\w+$")
CHECKED_AT_ONCE_BYTES, SMALL_FILE_BYTES = 2**27, 2**20


class DamagedFile(TailwiseError):
    """One of the pool's own files is missing, or differs from what was written."""

    def __init__(self, path: Path, fault: str = "damaged") -> None:
        super().__init__(f"{path} is {fault}. Restore it from a copy, or curate a new pool.")
        self.path, self.fault = path, fault

    def __reduce__(self) -> tuple[Any, ...]:
        return DamagedFile, (self.path, self.fault)


def checksum(data: Any) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def picture_checksum(data: bytes) -> int:
    """It is never negative, so a column of numbers can use -1 for none."""
    return xxhash.xxh3_64_intdigest(data) >> 1


def checksum_in(name: str) -> str | None:
    """A file's checksum is the last word of its name, before the suffix."""
    return found[1] if (found := IN_NAME.search(name)) else None


class Checker:
    """Checks files as they are first used.

    Reading all files of a large pool would hold up a job's start for minutes. So beyond the first
    128 MiB, a thread checks them while the job runs, and the job calls `finish` before it lets
    anything last: a commit, an export, or the end of an epoch.
    """

    def __init__(self) -> None:
        self._allowance = CHECKED_AT_ONCE_BYTES
        self._waiting: deque[tuple[Path, Any, str]] = deque()
        self._damaged: list[Path] = []
        self._thread: threading.Thread | None = None
        weakref.finalize(self, self._waiting.clear)

    def check(self, path: Path, data: Any, expected: str) -> None:
        if len(data) <= max(self._allowance, SMALL_FILE_BYTES):
            self._allowance -= len(data)
            if checksum(data) != expected:
                raise DamagedFile(path)
            return
        self._waiting.append((path, data, expected))
        if not (self._thread and self._thread.is_alive()):
            work = self._waiting, self._damaged
            self._thread = threading.Thread(target=_check_all, args=work, daemon=True)
            self._thread.start()

    def raise_if_damaged(self) -> None:
        """Report what the thread has found so far."""
        if self._damaged:
            raise DamagedFile(self._damaged[0])

    def finish(self) -> None:
        _check_all(self._waiting, self._damaged)
        if self._thread:
            self._thread.join()
        self.raise_if_damaged()


def _check_all(waiting: deque[tuple[Path, Any, str]], damaged: list[Path]) -> None:
    with suppress(IndexError):  # another thread may take the last file
        while not damaged:
            path, data, expected = waiting.popleft()
            if checksum(data) != expected:
                damaged.append(path)
