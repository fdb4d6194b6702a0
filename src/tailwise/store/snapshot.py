"""A pool as it stood at one commit."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from tailwise.mapped import map_array, map_file
from tailwise.remote import is_remote
from tailwise.store.checksums import Checker, DamagedFile, checksum_in
from tailwise.store.manifest import Column, Manifest, StepRecord
from tailwise.store.schemas import LOOKUPS, MISSING, SAMPLES
from tailwise.store.stacked import StackedArray

Fields = TypeVar("Fields")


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

    def step(self, name: str) -> StepRecord:
        return self.manifest.steps.get(name, StepRecord())

    def settings(self, step: str, dataclass: type[Fields]) -> Fields:
        """Those that the step last ran with, or else the defaults."""
        return dataclass(**self.step(step).settings)

    def state(self, step: str, dataclass: type[Fields]) -> Fields:
        return dataclass(**self.step(step).state)

    def generation(self, column: str) -> int:
        return self.manifest.generations.get(column, 0)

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

    def parts(self, name: str) -> list[Any]:
        return [self.file(part.file) for part in self.column(name).parts]

    def table(self, name: str, schema: pa.Schema) -> pa.Table:
        if name not in self._tables:
            parts = [part.select(schema.names) for part in self.parts(name)]
            self._tables[name] = pa.concat_tables(parts or [schema.empty_table()])
        return self._tables[name]

    def array(self, name: str) -> StackedArray:
        return StackedArray(self.parts(name))

    @property
    def samples(self) -> pa.Table:
        return self.table("samples", SAMPLES)

    def lookup(self, name: str) -> pa.Table:
        """One of the tables that go with the samples: `sources`, `classes` or `held_out`."""
        if not (file := self.column("samples").files.get(name)):
            return LOOKUPS[name].empty_table()
        if (table := self.file(file)).num_columns == len(LOOKUPS[name]):
            return table
        tables = LOOKUPS[name].empty_table(), table  # format 1 has fewer fields
        return pa.concat_tables(tables, promote_options="default")


def _parsed(path: Path, data: Any) -> Any:
    if path.suffix == ".json":
        return json.loads(data.to_pybytes())
    if path.suffix == ".npy":
        return map_array(path, data)
    return pa.ipc.open_file(data).read_all()
