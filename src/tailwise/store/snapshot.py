"""A pool as it stood at one commit."""

import json
import os
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise.mapped import map_array, map_file
from tailwise.remote import is_remote
from tailwise.store.checksums import Checker, DamagedFile, checksum_in
from tailwise.store.manifest import Column, Manifest
from tailwise.store.schemas import MISSING, SCHEMAS
from tailwise.store.stacked import StackedArray

EXCLUDED_FOLDER = "excluded"  # the evaluation sets, as a pool inside the pool


class Snapshot:
    """Reads columns. It needs no lock, and never sees a later commit.

    A file is checked when it is first used, so damage stops only the work that needs that file.
    Workers are not `checked`: they read what their parent has checked.
    """

    def __init__(self, root: Path, manifest: Manifest, checked: bool = True) -> None:
        self.root = root
        self.manifest = manifest
        self.checker, self._checked = Checker(), checked
        self._buffers: dict[str, Any] = {}
        self._contents: dict[str, Any] = {}
        self._tables: dict[str, pa.Table] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.root, self.manifest, False)

    @staticmethod
    def open(root: Path) -> "Snapshot":
        return Snapshot(root, Manifest()).newest(root.absolute())

    def newest(self, root: Path) -> "Snapshot":
        """The pool's newest commit. Its files are mapped at once, so a writer may delete them."""
        while True:
            snapshot = self.after(Manifest.read(root))
            snapshot.root = root
            if snapshot.map_all() or Manifest.read(root) == snapshot.manifest:
                return snapshot

    def after(self, manifest: Manifest) -> "Snapshot":
        """A later commit, which need not map or check again what the two share."""
        later, files = Snapshot(self.root, manifest, self._checked), manifest.column_files
        later.checker = self.checker
        later._buffers = {name: self._buffers[name] for name in files & self._buffers.keys()}
        later._contents = {name: self._contents[name] for name in files & self._contents.keys()}
        return later

    def with_columns(self, columns: dict[str, Column]) -> "Snapshot":
        """The pool as it would be after a commit of these columns."""
        return self.after(replace(self.manifest, columns=self.manifest.columns | columns))

    def map_all(self) -> bool:
        """Whether all the columns' files are there."""
        for name in (files := self.manifest.column_files):
            with suppress(DamagedFile):
                self._buffer(name)
        return files <= self._buffers.keys()

    @property
    def rows(self) -> int:
        return self.column("samples").rows

    @property
    def is_quick_look(self) -> bool:
        """Whether some source has only a sample of itself in the pool."""
        return any(self.lookup("sources")["sampled"].to_pylist())

    @cached_property
    def roots(self) -> list[str]:
        """For each source, the file or folder that its pictures lie in. It may be the pool's."""
        sources = self.lookup("sources").select(["root", "path"]).to_pydict().values()
        return [self.place(root or path) for root, path in zip(*sources, strict=True)]

    def place(self, recorded: str) -> str:
        return recorded if is_remote(recorded) else os.path.join(self.root, recorded)

    @cached_property
    def missing_sources(self) -> list[int]:
        problems = self.lookup("sources")["problem"].to_pylist()
        return [number for number, problem in enumerate(problems) if problem == MISSING]

    @property
    def delta_suits(self) -> bool:
        """Whether the recorded δ is on the scale of the pair encoder that the pool now has."""
        meant_for = self.column("clean").made_by.get("encoder")
        return meant_for in (None, self.column("fits").made_by.get("identity"))

    @cached_property
    def delta(self) -> float | None:
        """The least score of a caption that fits: the user's, or else the derived one."""
        made_by = self.column("clean").made_by
        if not (made_by and made_by["settings"]["clean"] and self.delta_suits):
            return None
        delta: float | None = (made_by["derived"] or made_by["settings"])["delta"]
        return delta

    @cached_property
    def cleaning(self) -> dict[str, Any] | None:
        """The settings that decide the cleaner's verdicts, if it is on."""
        settings = self.column("clean").made_by.get("settings", {})
        if not settings.get("clean"):
            return None
        return {
            "delta": self.delta,
            "recaptioning": settings["captioner"] != "none",
            "wrong_labels": settings["wrong_labels"],
            "editions": [self.column(n).made_by.get("edition", 0) for n in ("recaptions", "votes")],
        }

    @property
    def drops_duplicates(self) -> bool:
        return bool(self.column("score").made_by.get("settings", {}).get("duplicates") == "drop")

    @property
    def rules(self) -> dict[str, Any]:
        """While these are equal, a row that was accepted stays so, with the same caption."""
        return {"cleaning": self.cleaning, "excluding": self.column("matches").made_by}

    def extent(self, *columns: str) -> dict[str, Any]:
        """Equal at two commits if these columns are, and, under the same rules, all verdicts."""
        deciding = ("pictures", "fits", "matches", "refits", "votes")
        lengths = {name: self.column(name).rows for name in (*columns, *deciding)}
        gone = self.column("retired").rows + self.withdrawals
        return lengths | {"losses": [gone, self.absent_rows_key]}

    @property
    def withdrawals(self) -> int:
        return int(self.column("blocked").made_by.get("rows", 0))

    @property
    def absent_rows_key(self) -> int:
        """A cache key for the rows that `add` has dropped, and may bring back."""
        ranges = self.lookup("sources")["ranges"].to_pylist() if self.missing_sources else []
        missing = [ranges[number] for number in self.missing_sources if ranges[number]]
        copies = np.asarray(self.table("held_out_copies")["row"])
        return zlib.crc32(repr(missing).encode() + copies.tobytes())

    def column(self, name: str) -> Column:
        return self.manifest.columns.get(name, Column())

    def file(self, name: str) -> Any:
        """A table, an array or a JSON record, by the file's suffix."""
        if name not in self._contents:
            path, data = self.root / name, self._buffer(name)
            if self._checked and (expected := self.checksum_of(name)):
                self.checker.check(path, data, expected)
            try:
                self._contents[name] = _parsed(path, data)
            except (ValueError, OSError) as error:
                raise DamagedFile(path) from error
        return self._contents[name]

    def checksum_of(self, name: str) -> str | None:
        return checksum_in(name) or self.manifest.checksums.get(name)

    def _buffer(self, name: str) -> Any:
        if name not in self._buffers:
            try:
                self._buffers[name] = map_file(self.root / name)
            except FileNotFoundError:
                raise DamagedFile(self.root / name, "missing") from None
        return self._buffers[name]

    def table(self, name: str) -> pa.Table:
        if name not in self._tables:
            parts = [self.file(part.file) for part in self.column(name).parts]
            self._tables[name] = pa.concat_tables(parts or [SCHEMAS[name].empty_table()])
        return self._tables[name]

    def array(self, name: str) -> StackedArray:
        if name == "pair_image" and self.column("fits").made_by.get("given"):
            name = "image"
        return StackedArray([self.file(part.file) for part in self.column(name).parts])

    def lookup(self, name: str) -> pa.Table:
        """One of the tables that go with the samples: `sources`, `classes` or `held_out`."""
        file = self.column("samples").files.get(name)
        tables = [SCHEMAS[name].empty_table(), *([self.file(file)] if file else [])]
        return pa.concat_tables(tables, promote_options="default")  # format 1 has fewer fields


def _parsed(path: Path, data: Any) -> Any:
    if path.suffix == ".json":
        return json.loads(data.to_pybytes())
    if path.suffix == ".npy":
        return map_array(path, data)
    return pa.ipc.open_file(data).read_all()
